"""Tables whose spans are spread over columns or rows. Each text gets one row, with one cell of spans.

A span may have a row of its own, with its start, its end and its type, or with its words and its type.
Those columns may hold lists instead. Or each type has a column, with its mentions.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.formats.span_values import is_offset, squeezed
from glotfit.data.formats.table import Problem, Record, Table, as_text, written_list

# Words in the names of fields. They say which reading to try first.
STARTS = names.words("start starts begin beg from offset")
ENDS = names.words("end ends stop to length len")
TYPE_NAMES = (
    *("label", "labels", "type", "types", "entity_type", "entity", "entity_group", "tag", "category"),
    *("class", "slot"),
)

_JUDGED_ROWS = 200
_NEARLY_ALL = 0.9
_SEVERAL_MENTIONS = re.compile(r"\s*[;|,\n]\s*")


def names_one_of(name: str, words: names.Names) -> bool:
    """Whether a name such as `startPos` has one of these words. `end_offset` is no start."""
    own = set(names.leaf(name).split("_"))
    return not own.isdisjoint(words) and not (words == STARTS and own & ENDS)


def with_spans_gathered(table: Table, label: Sequence[str]) -> Table:
    """Any other table stays as it is. `label` is what --label says."""
    columns = [Column(table, index) for index in range(len(table.columns))]
    if (
        table.roles
        or table.bookkeeping
        or len(columns) < 2
        or any(column.label_structure for column in columns)
    ):
        return table
    text = max(columns, key=lambda column: column.mean_length * (not column.lists))
    others = [column for column in columns if column is not text and column.values]
    mentions = [column for column in others if _holds_mentions(column, text)]
    if any(_covers(column, text) for column in mentions):
        return table  # those are its tokens
    offsets = _offset_columns([column for column in others if column not in mentions], text, bool(mentions))
    kind = _type_column([column for column in others if column not in (*mentions, *offsets)], label)
    if kind and (offsets or len(mentions) == 1):
        return _gathered(table, text, kind, [*offsets, *mentions[:1]])
    types = [column for column in mentions if not names.is_known(column.name)]
    return _by_type(table, text, types) if types and table.named and not label else table


def _items(cell: Any) -> list[Any]:
    items = cell if isinstance(cell, list) else written_list(as_text(cell).strip())
    if items is not None:
        return items
    return [cell] if as_text(cell).strip() else []


def _mentions(cell: Any, text: str) -> list[str]:
    """A cell may list several, as in `Mira; Ivo`."""
    items = list(map(as_text, _items(cell)))
    if len(items) == 1 and squeezed(items[0]) not in squeezed(text):
        return list(filter(None, _SEVERAL_MENTIONS.split(items[0])))
    return items


def _judged(*columns: Column) -> list[tuple[Any, ...]]:
    """The first rows in which the first column is filled."""
    rows = zip(*(column.cells for column in columns), strict=True)
    return [cells for cells in rows if _items(cells[0])][:_JUDGED_ROWS]


def _mostly(fitting: list[bool]) -> bool:
    return bool(fitting) and sum(fitting) >= _NEARLY_ALL * len(fitting)


def _holds_mentions(column: Column, text: Column) -> bool:
    rows = [(cell, as_text(own)) for cell, own in _judged(column, text)]
    found = [mention.casefold() in own.casefold() for cell, own in rows for mention in _mentions(cell, own)]
    return not column.is_numeric and not column.is_language_codes and _mostly(found)


def _covers(column: Column, text: Column) -> bool:
    rows = _judged(column, text)
    return _mostly([squeezed(as_text(_items(cell))) == squeezed(as_text(own)) for cell, own in rows])


def _offset(value: Any) -> Any:
    """pandas writes `4.0` into a column that has gaps."""
    return value.strip().removesuffix(".0") if isinstance(value, str) else value


def _offset_columns(columns: Sequence[Column], text: Column, has_mentions: bool) -> list[Column]:
    """Those that are named as a start and an end, or else all that may be if mentions can show it."""
    numbers = [
        column
        for column in columns
        if _mostly([is_offset(_offset(item)) for (cell,) in _judged(column) for item in _items(cell)])
    ]
    for start, end in permutations(numbers, 2):
        if names_one_of(start.name, STARTS) and names_one_of(end.name, ENDS):
            return [start, end]
    unnamed = [column for column in numbers if not names.is_among(column.key, names.ID)]
    return unnamed if len(unnamed) > 1 and (has_mentions or not text.table.named) else []


def _type_column(columns: Sequence[Column], label: Sequence[str]) -> Column | None:
    for name in label or TYPE_NAMES:
        for column in columns:
            if name in (column.name, column.key, str(column.index + 1)):
                return column
    words = [column for column in columns if not column.is_numeric and not column.is_language_codes]
    return words[0] if len(words) == 1 and not label and not names.is_known(words[0].name) else None


def _gathered(table: Table, text: Column, kind: Column, parts: list[Column]) -> Table:
    """The spans take the place of their types. The rows of one text are joined, wherever they stand."""

    def records() -> Iterator[Record]:
        by_text: dict[str, tuple[int, list[Any]]] = {}
        for line, cells in table.records:
            if isinstance(cells, Problem):
                yield line, cells
                continue
            blank = [[] if index == kind.index else cell for index, cell in enumerate(cells)]
            _, row = by_text.setdefault(as_text(cells[text.index]), (line, blank))
            fields = {column.name: list(map(_offset, _items(cells[column.index]))) for column in parts}
            fields["label"] = _items(cells[kind.index])
            for position in range(max(map(len, fields.values()))):
                span = {name: own[position] for name, own in fields.items() if position < len(own)}
                row[kind.index].append(span)
        yield from by_text.values()

    return _with_spans(table, table.columns, records(), text, kind.index, parts)


def _by_type(table: Table, text: Column, types: list[Column]) -> Table:
    def records() -> Iterator[Record]:
        for line, cells in table.records:
            if isinstance(cells, Problem):
                yield line, cells
                continue
            own = as_text(cells[text.index])
            spans = {column.name.rpartition(".")[2]: _mentions(cells[column.index], own) for column in types}
            yield line, [*cells, spans]

    return _with_spans(table, [*table.columns, "spans"], records(), text, len(table.columns), types)


def _with_spans(
    table: Table, columns: list[str], records: Iterator[Record], text: Column, spans: int, used: list[Column]
) -> Table:
    return Table(
        table.name,
        f"{table.format}, with spans from {', '.join(column.name for column in used)}",
        columns,
        records,
        table.named,
        findings=table.findings,
        roles={"text": [text.index], "label": [spans]},
        bookkeeping={column.index for column in used},
    )
