"""A table with a token in each row. It becomes a row for each sentence, with lists of tokens and of tags.

A sentence ends where a column of ids changes, or one of positions begins again. Without those it ends at an
empty row, and without that at a full stop.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, pairwise
from typing import Any

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.formats.conll import SPAN_TAG
from glotfit.data.formats.table import BLANK, Problem, Record, Table, as_number, as_text, take_sample

TOKEN_NAMES = names.words("tokens token words word form forms orth")

_FULL_STOPS = frozenset(".!?。！？।؟")
_LONGEST_MEAN_TOKEN = 15
_LONGEST_MEAN_SENTENCE = 100  # longer ones are documents, or a whole language
_SHORTEST_MEAN_SENTENCE = 1.5
_NEARLY_ALL = 0.9

Cells = Sequence[Any]


@dataclass
class _Sentence:
    line: int
    rows: list[Cells] = field(default_factory=list)
    problem: Record | None = None


@dataclass
class _Signs:
    """What ends a sentence. All are indexes of columns."""

    ids: list[int]
    positions: list[int]
    blank_rows: bool = False
    full_stops_in: int | None = None

    def sentences(self, records: Iterable[Record]) -> Iterator[_Sentence]:
        sentence = _Sentence(0)
        ids = [""] * len(self.ids)
        last_line = 0
        for line, cells in records:
            follows_gap = line > last_line + 1
            if cells is BLANK:
                continue
            last_line = line
            if isinstance(cells, Problem):
                sentence.problem = sentence.problem or (line, cells)
                continue
            # An id may stand in the first row of its sentence alone.
            own_ids = [_id(cells[index]) or old for index, old in zip(self.ids, ids, strict=True)]
            is_new = (any(ids) and own_ids != ids) or (self.blank_rows and follows_gap)
            if sentence.rows and (is_new or self._begins(sentence.rows[-1], cells)):
                yield sentence
                sentence = _Sentence(0)
            ids = own_ids
            sentence.line = sentence.line or line
            sentence.rows.append(cells)
        if sentence.rows or sentence.problem:
            yield sentence

    def _begins(self, before: Cells, cells: Cells) -> bool:
        if any((as_number(cells[at]) or 0) <= (as_number(before[at]) or 0) for at in self.positions):
            return True
        at = self.full_stops_in
        return at is not None and before[at] in _FULL_STOPS and cells[at] not in _FULL_STOPS


def as_sentences(table: Table, labelled: bool) -> Table:
    """Any other table stays as it is."""
    columns = [Column(table, index) for index in range(len(table.columns))]
    if table.roles or table.bookkeeping or len(table.sample) < 2 or any(map(_is_lists, columns)):
        return table
    tags = [column for column in columns if _holds_span_tags(column)]
    ids = _id_columns([column for column in columns if column not in tags])
    positions = [column for column in columns if _holds_positions(column)]
    words = [column for column in columns if column not in (*tags, *ids) and _holds_words(column)]
    if not words:
        return table
    tokens = _token_column(words)
    # Texts to predict from may be single words, which must not be joined on a mere guess.
    if not tags and not (len(words) > 1 if labelled else tokens.key in TOKEN_NAMES and (ids or positions)):
        return table

    head, _ = take_sample(table.records)
    table.records = chain(head, table.records)
    signs = _Signs([column.index for column in ids], [column.index for column in positions])
    sentences = _settle(signs, head, tokens, may_guess=labelled or bool(tags))
    whole = {
        column.index for column in columns if column not in (tokens, *tags) and _is_whole(column, sentences)
    }
    has_texts = any(_holds_phrases(column) for column in columns if column.index not in whole)
    if has_texts or len(table.sample) < _SHORTEST_MEAN_SENTENCE * len(sentences):
        return table

    def records() -> Iterator[Record]:
        for sentence in signs.sentences(table.records):
            by_column = enumerate(zip(*sentence.rows, strict=True))
            cells = [_first(own) if at in whole else list(map(_token, own)) for at, own in by_column]
            yield sentence.problem or (sentence.line, cells)

    kind = f"{table.format}, a token in each row"
    return Table(
        table.name,
        kind if signs.full_stops_in is None else f"{kind}, divided at full stops",
        table.columns,
        records(),
        table.named,
        findings=table.findings,
        roles={"text": [tokens.index]},
        class_names=table.class_names,
        bookkeeping={
            column.index for column in columns if _counts_tokens(column) and column.index not in whole
        },
    )


def _settle(signs: _Signs, head: list[Record], tokens: Column, may_guess: bool) -> list[_Sentence]:
    """Add weaker signs until the first records are in sentences, and return those."""

    def are_sentences() -> bool:
        count = sum(1 for _ in signs.sentences(head))
        return count > 1 and len(head) <= _LONGEST_MEAN_SENTENCE * count

    if not are_sentences():
        gaps = sum(line > before + 1 or cells is BLANK for (before, _), (line, cells) in pairwise(head))
        signs.blank_rows = 2 * gaps < len(head)  # else a record takes several lines
    if not are_sentences() and may_guess:
        signs.full_stops_in = tokens.index
    return list(signs.sentences(head))


def _share(test: Callable[[str], Any], values: Sequence[str]) -> float:
    return sum(bool(test(value)) for value in values) / max(1, len(values))


def _is_lists(column: Column) -> bool:
    """A token may be `[1]`, but not most of them."""
    return 2 * len(column.lists) > len(column.values[:200])


def _holds_span_tags(column: Column) -> bool:
    if column.index in column.table.class_names:
        return True
    marked = {value: count for value, count in column.counts.items() if SPAN_TAG.fullmatch(value)}
    # Ids such as s_1 have the form of a tag, and so has 0.
    is_telling = any(value[0].upper() in "OBI" or value[-1].upper() in "BI" for value in marked)
    return is_telling and 2 * sum(marked.values()) > len(column.values)


def _holds_phrases(column: Column) -> bool:
    return column.mean_length > _LONGEST_MEAN_TOKEN and _share(re.compile(r"\s").search, column.values) > 0.5


def _holds_words(column: Column) -> bool:
    is_short = 0 < column.mean_length <= _LONGEST_MEAN_TOKEN
    return is_short and not column.is_numeric and _share(re.compile(r"\s").search, column.values) < 0.1


def _token_column(words: list[Column]) -> Column:
    """The words are the most varied, but for a lemma or a stem, which come after them."""
    named = [column for column in words if column.key in TOKEN_NAMES]
    most = max(len(column.counts) for column in words)
    return (named or [column for column in words if 2 * len(column.counts) > most])[0]


def _runs(columns: Sequence[Column]) -> list[tuple[str, ...]]:
    """The values in their order, without those that repeat the row before."""
    rows = zip(*(_filled_down(column) for column in columns), strict=True)
    return [values for values, _ in groupby(rows)]


def _id(cell: Any) -> str:
    return unicodedata.normalize("NFKC", as_text(cell)).strip()


def _filled_down(column: Column) -> Iterator[str]:
    value = ""
    for cell in column.cells:
        value = _id(cell) or value
        yield value


def _id_columns(columns: Sequence[Column]) -> list[Column]:
    """Their values stay for some rows and never come back, though a number may in the next document."""

    def are_ids(*own: Column) -> bool:
        runs = _runs(own)
        return len(set(runs)) >= _NEARLY_ALL * len(runs) <= len(own[0].cells) / _SHORTEST_MEAN_SENTENCE

    filled = [
        column for column in columns if _id(column.cells[0]) or (column.is_numeric and not column.is_sparse)
    ]
    ids = [column for column in filled if are_ids(column) and column.key not in TOKEN_NAMES]
    numbers = [column for column in filled if column.is_numeric and column not in ids]
    return ids + [column for column in numbers if ids and are_ids(column, *ids)]


def _steps(column: Column) -> list[tuple[float, float]]:
    numbers = [as_number(cell) or 0 for cell in column.cells] if column.is_numeric else []
    return list(pairwise(numbers))


def _counts_tokens(column: Column) -> bool:
    """Such as a row's number, or a token's offset."""
    steps = _steps(column)
    return 2 * sum(after > before for before, after in steps) > len(steps)


def _holds_positions(column: Column) -> bool:
    """Each is one more than the last, or the first again."""
    steps = _steps(column)
    restarts = {after for before, after in steps if after != before + 1}
    return bool(steps) and restarts == {steps[0][0]} and _counts_tokens(column)


def _is_whole(column: Column, sentences: list[_Sentence]) -> bool:
    """Whether it has one value for a whole sentence."""
    return all(len({as_text(row[column.index]) for row in own.rows} - {""}) < 2 for own in sentences)


def _token(cell: Any) -> str:
    """A space may be a token of its own."""
    return as_text(cell).strip() or as_text(cell)


def _first(cells: Cells) -> Any:
    return next((cell for cell in cells if as_text(cell)), None)
