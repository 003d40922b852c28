"""Where written spans lie in their text. A file's way of counting is the one under which they fit best."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from glotfit.data.formats.span_values import squeezed
from glotfit.tasks.tag.span_cells import OffsetKeys, SpanFields, WrittenSpan
from glotfit.tasks.tag.spans import Span
from glotfit.tasks.tag.words import Bounds, split_words

CHARACTERS = "characters"
TOKENS = "tokens"
UTF_16 = "UTF-16 units"
WITHOUT_CR = "characters, with CRLF as one"
UTF_16_WITHOUT_CR = "UTF-16 units, with CRLF as one"
# A browser counts in these, so they may differ from row to row where spans were also imported.
BROWSER_UNITS = (CHARACTERS, UTF_16, WITHOUT_CR, UTF_16_WITHOUT_CR)

_WIDTHS: dict[str, Callable[[str], int]] = {
    UTF_16: lambda character: 1 + (character > "\uffff"),
    WITHOUT_CR: lambda character: character != "\r",
    UTF_16_WITHOUT_CR: lambda character: (character != "\r") + (character > "\uffff"),
    "UTF-8 bytes": lambda character: len(character.encode()),
}
# From the two numbers to a start that is counted from 0, and the first position after the span.
_ENDINGS: dict[str, Callable[[int, int], Bounds]] = {
    "": lambda start, end: (start, end),
    "ends included": lambda start, last: (start, last + 1),
    "with lengths": lambda start, length: (start, start + length),
    "from 1, ends included": lambda start, last: (start - 1, last),
    "from 1": lambda start, end: (start - 1, end - 1),
}
_CERTAIN_ERROR = 4  # as against 1 for a bound within a word
# Fewer errors for each span than this are slips, and no sign of another way of counting.
_SLIPS = 0.08
_JUDGED_TEXTS = 100


class Counting(NamedTuple):
    keys: OffsetKeys
    unit: str = CHARACTERS
    ending: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (f"offsets in {self.unit}", self.ending)))


class Ruler:
    """A text, with what it takes to find positions in it."""

    def __init__(self, text: str, tokens: Sequence[Bounds] | None) -> None:
        self.text = text
        self._given_tokens = tokens
        self._positions: dict[str, dict[int, int]] = {}

    @cached_property
    def tokens(self) -> Sequence[Bounds]:
        return self._given_tokens or [match.span() for match in re.finditer(r"\S+", self.text)]

    @cached_property
    def word_bounds(self) -> set[int]:
        return {bound for word in (*split_words(self.text), *(self._given_tokens or ())) for bound in word}

    def bounds(self, span: WrittenSpan, counting: Counting) -> Bounds | None:
        """In characters. None if it is empty, or lies outside the text."""
        assert span.offsets is not None
        start, end = _ENDINGS[counting.ending](*span.offsets)
        if not 0 <= start < end:
            return None
        if counting.unit == CHARACTERS:
            return (start, end) if end <= len(self.text) else None
        if counting.unit == TOKENS:
            return (self.tokens[start][0], self.tokens[end - 1][1]) if end <= len(self.tokens) else None
        positions = self._positions_in(counting.unit)
        if start not in positions or end not in positions:
            return None
        # A span neither begins nor ends with the CR that was not counted.
        return positions[start], len(self.text[: positions[end]].removesuffix("\r"))

    def _positions_in(self, unit: str) -> dict[int, int]:
        if unit not in self._positions:
            counts = accumulate(map(_WIDTHS[unit], self.text), initial=0)
            self._positions[unit] = {count: position for position, count in enumerate(counts)}
        return self._positions[unit]

    def errors(self, spans: Iterable[WrittenSpan], counting: Counting) -> int:
        """How many signs there are that the offsets are not counted in this way."""
        errors = 0
        for span in spans:
            bounds = self.bounds(span, counting)
            if bounds is None:
                errors += _CERTAIN_ERROR
                continue
            found = self.text[slice(*bounds)]
            errors += len(set(bounds) - self.word_bounds) + (found != found.strip())
            errors += _CERTAIN_ERROR * self.contradicts(span.mention, bounds)
        return errors

    def contradicts(self, mention: str | None, bounds: Bounds) -> bool:
        """Whether the mention is not what stands there. One that stands nowhere may be a synonym."""
        if mention is None or squeezed(mention) == squeezed(self.text[slice(*bounds)]):
            return False
        return not self.word_bounds.issuperset(bounds) or squeezed(mention) in self._squeezed

    @cached_property
    def _squeezed(self) -> str:
        return squeezed(self.text)

    def best_unit(self, spans: Sequence[WrittenSpan], counting: Counting) -> Counting:
        """The file's way of counting, or one that this text's spans fit better."""
        has_differences = "\r" in self.text or (not self.text.isascii() and max(self.text) > "\uffff")
        if counting.unit not in BROWSER_UNITS or not has_differences:
            return counting
        others = [counting._replace(unit=unit) for unit in BROWSER_UNITS]
        return min([counting, *others], key=lambda own: self.errors(spans, own))

    def mentioned(self, spans: Iterable[WrittenSpan]) -> list[Span] | None:
        """Every place of each mention, apart from those within a longer one. None if one has no place."""
        found = []
        is_taken = np.zeros(len(self.text), bool)
        for span in sorted(set(spans), key=lambda span: (-len(span.mention or ""), span.label)):
            places = self._places(span.mention or "")
            if not places:
                return None
            for start, end in [own for own in places if not is_taken[slice(*own)].any()] or places[:1]:
                is_taken[start:end] = True
                found.append(Span(start, end, span.label))
        return found

    def _places(self, mention: str) -> list[Bounds]:
        """As whole words if there are such, and in its own case if it can be."""
        pattern = r"\s+".join(map(re.escape, mention.split()))
        exact, loose = (
            [match.span() for match in re.finditer(pattern, self.text, flags) if match[0]]
            for flags in (0, re.I)
        )
        whole = [[own for own in places if self.word_bounds.issuperset(own)] for places in (exact, loose)]
        return next(filter(None, [*whole, exact, loose]), [])


def find_counting(fields: SpanFields, rows: Iterable[tuple[Ruler, Any]], usual_unit: str) -> Counting | None:
    """From texts with their cells. None if the spans are mentions without offsets."""
    if not fields.offsets:
        return None
    usual = Counting(fields.offsets[0], usual_unit)
    sample = []
    for ruler, cell in rows:
        if len(sample) == _JUDGED_TEXTS:
            break
        if fields.spans(cell, usual.keys):
            sample.append((ruler, {keys: fields.spans(cell, keys) for keys in fields.offsets}))
    count = sum(len(spans[usual.keys] or ()) for _, spans in sample)

    def errors(counting: Counting) -> int:
        return sum(
            ruler.errors(own, counting) if (own := spans[counting.keys]) else _CERTAIN_ERROR
            for ruler, spans in sample
        )

    usual_errors = errors(usual)
    if usual_errors <= _SLIPS * count:
        return usual
    units = dict.fromkeys([usual_unit, CHARACTERS, *_WIDTHS, TOKENS])
    ways = (Counting(keys, unit, ending) for unit in units for keys in fields.offsets for ending in _ENDINGS)
    best = min(ways, key=errors)
    return best if 2 * errors(best) < usual_errors else usual
