"""A gazetteer of the names in tagged rows, for the checks of consistency and for the baseline."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from glotfit.data import Row
from glotfit.tasks.tag.spans import Span, SpanTypes, scorable, spans_of, tokens_or_words

_LONGEST_NAME = 24  # tokens


class Gazetteer:
    """How often each text was a span of each type."""

    def __init__(self, rows: Iterable[Row], span_types: SpanTypes) -> None:
        self.types: dict[str, Counter[str]] = defaultdict(Counter)
        for row in rows:
            for span in span_types.respelt(spans_of(row)):
                self.types[row.text[span.start : span.end]][span.label] += 1
        # Most words begin no name, which their first characters show at once.
        self._beginnings = {name[:size] for name in self.types for size in (1, 2, 3)}

    def usual_type(self, name: str) -> str:
        return self.types[name].most_common(1)[0][0]

    def found_in(self, row: Row, longest: int = _LONGEST_NAME) -> Iterator[Span]:
        """From the left, the longest name at each token, with its usual type."""
        tokens = tokens_or_words(row)
        done = 0
        for position, (start, first_end) in enumerate(tokens):
            if start < done or row.text[start:first_end][:3] not in self._beginnings:
                continue
            for _, end in reversed(tokens[position : position + longest]):
                if row.text[start:end] in self.types:
                    yield Span(start, end, self.usual_type(row.text[start:end]))
                    done = end
                    break

    def untagged_in(self, row: Row) -> Iterator[str]:
        """The names in a row that none of its spans touches."""
        covered = {position for span in spans_of(row) for position in range(span.start, span.end)}
        for span in scorable(self.found_in(row), row):
            if covered.isdisjoint(range(span.start, span.end)):
                yield row.text[span.start : span.end]


class GazetteerBaseline:
    """It tags each name of the training rows as they did, unless they mostly left it out."""

    def __init__(self, rows: Iterable[Row], span_types: SpanTypes) -> None:
        """The rows can be read more than once."""
        self.gazetteer = Gazetteer(rows, span_types)
        self.plain = span_types.plain
        types = self.gazetteer.types
        if self.plain:
            # A word that was never seen is most like those that were seen once.
            rare = Counter(next(iter(counts)) for counts in types.values() if counts.total() == 1)
            self.unseen_type = (rare or next(iter(types.values()))).most_common(1)[0][0]
            return
        untagged = Counter(name for row in rows for name in self.gazetteer.untagged_in(row))
        for name, count in untagged.items():
            if count > types[name].total():
                del types[name]

    def spans(self, row: Row) -> list[Span]:
        if not self.plain:
            return list(self.gazetteer.found_in(row))
        known = {span.start: span.label for span in self.gazetteer.found_in(row, longest=1)}
        tokens = tokens_or_words(row)
        return [Span(start, end, known.get(start, self.unseen_type)) for start, end in tokens]
