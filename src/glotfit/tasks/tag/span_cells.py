"""Spans as a cell writes them. Every layout becomes flat records, whose values show which field is which.

A record has a type, with two offsets or the span's own text, which is its mention, or with both.
"""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.span_tables import ENDS, STARTS, TYPE_NAMES, names_one_of
from glotfit.data.formats.span_values import is_offset, is_text, squeezed
from glotfit.data.formats.table import as_text, written_list
from glotfit.data.rows.labels import clean_label

Fields = dict[str, Any]
OffsetKeys = tuple[str, str]

JUDGED_ROWS = 500
_LISTS_OF_SPANS = ("entities", "ents", "spans")
_MOST_NUMBER_FIELDS = 5


class WrittenSpan(NamedTuple):
    offsets: tuple[int, int] | None
    label: str
    mention: str | None


def parsed(cell: Any) -> Any:
    """A list or an object that JSON, pandas or numpy wrote into a cell. Any other cell stays as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if (items := written_list(cell.strip())) is not None:
        return items
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(cell.strip())
    return cell


def records_in(cell: Any) -> list[Fields] | None:
    """An empty cell has none. None if it holds something else than objects or lists."""
    value = parsed(cell)
    if isinstance(value, dict):
        if key := next((key for key in _LISTS_OF_SPANS if key in value), None):
            return records_in(value[key])
        is_one_span = any(names_one_of(str(key), STARTS) and is_offset(own) for key, own in value.items())
        is_columns = sum(map(_is_numbers, value.values())) > 1 and any(map(_is_words, value.values()))
        return list(_flat(value) if is_one_span or is_columns else _keyed(value, 1))
    if not isinstance(value, list):
        return None if as_text(value).strip() else []
    if not all(isinstance(item, dict | list | tuple) for item in value):
        return None
    return [record for item in value for record in _flat(item)]


def _keyed(mapping: dict[Any, Any], depth: int) -> Iterator[Fields]:
    """The keys are values themselves, as in `{"PER": ["Mira"]}` or `{"PER": {"Mira": [[0, 3]]}}`."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            records = list(_keyed(value, depth + 1))
        else:
            items = value if isinstance(value, list | tuple) and not _is_pair(value) else [value]
            records = [record for item in items if item not in (None, "") for record in _flat(item)]
        yield from (record | {f"key {depth}": key} for record in records)


def _flat(item: Any) -> Iterator[Fields]:
    """One record, or one for each item of the lists in it, as where a region has several labels."""
    if isinstance(item, list | tuple):
        is_usual = len(item) == 3 and is_offset(item[0]) and is_offset(item[1])
        item = dict(zip(("start", "end", "label"), item, strict=True) if is_usual else enumerate(item))
    elif not isinstance(item, dict):
        item = {"value": item}
    fields = dict(_leaves(item))
    lists = {key: own for key, own in fields.items() if isinstance(own, list | tuple)}
    sizes = {len(own) for own in lists.values() if _is_words(own)}
    in_step = [key for key, own in lists.items() if _is_numbers(own) and len(own) in sizes]
    for key, own in list(lists.items()):
        # A lone list of numbers is a range: its two ends, or each of its positions.
        if _is_numbers(own) and not (key in in_step and len(in_step) > 1):
            fields |= {f"{key} start": own[0], f"{key} end": own[-1]}
            del lists[key]
    scalars = {key: own for key, own in fields.items() if not isinstance(own, list | tuple)}
    for position in range(max([1, *map(len, lists.values())])):
        record = dict(scalars)
        for key, own in lists.items():
            value = own[min(position, len(own) - 1)] if own else None
            record |= {f"{key} start": value[0], f"{key} end": value[1]} if _is_pair(value) else {key: value}
        yield record


def _leaves(item: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", own) for inner, own in _leaves(value))
        else:
            yield str(key), value


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(is_offset, value))


def _is_pair(value: Any) -> bool:
    return _is_numbers(value) and len(value) == 2 and not isinstance(value[0], str)


def _is_words(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(own, str) and not is_offset(own) for own in value
    )


@dataclass(frozen=True)
class SpanFields:
    """Which fields of a column's records hold what."""

    label: str
    mention: str | None
    offsets: list[OffsetKeys]  # each pair that could be the start and the end, the likeliest first
    is_sure: bool  # false if nothing shows that the numbers are offsets

    def spans(self, cell: Any, offsets: OffsetKeys | None) -> list[WrittenSpan] | None:
        """None if the cell holds anything else."""
        records = records_in(cell)
        spans = [self._span(record, offsets) for record in records or ()]
        return None if records is None or None in spans else list(filter(None, spans))

    def _span(self, record: Fields, offsets: OffsetKeys | None) -> WrittenSpan | None:
        label = clean_label(record.get(self.label))
        mention = as_text(record.get(self.mention or "")) or None
        if offsets is None:
            return WrittenSpan(None, label, mention) if label and mention else None
        start, end = map(record.get, offsets)
        if not (label and is_offset(start) and is_offset(end)):
            return None
        return WrittenSpan((int(start), int(end)), label, mention)  # type: ignore[arg-type]


USUAL_FIELDS = SpanFields("label", "text", [("start", "end")], is_sure=True)


def find_fields(column: Column) -> SpanFields | None:
    """None unless most of the column's filled cells hold spans."""
    values: dict[str, list[Any]] = defaultdict(list)
    in_text: dict[str, int] = defaultdict(int)  # how many of a field's values occur elsewhere in their row
    count = 0
    balance = 0
    for row in column.table.sample:
        records = records_in(row[column.index])
        balance += -1 if records is None else bool(records)
        if count > JUDGED_ROWS or balance < -JUDGED_ROWS:
            break
        if not records:
            continue
        count += len(records)
        others = (cell for at, cell in enumerate(row) if at != column.index and is_text(cell))
        text = squeezed(" ".join(as_text(parsed(cell)) for cell in others))
        for key, value in (item for record in records for item in record.items()):
            if isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
                values[key].append(value)
                in_text[key] += isinstance(value, str) and squeezed(value) in text
    if balance < 0 or {"start", "startOffset"} <= values.keys():  # those count in a node of HTML
        return None

    usual = [key for key, own in values.items() if 2 * len(own) > count]
    numbers = [key for key in usual if 2 * sum(map(is_offset, values[key])) > len(values[key])]
    words = [key for key in usual if key not in numbers and isinstance(values[key][0], str)]
    mention = _mention_field(words, values, in_text, has_offsets=len(numbers) > 1)
    label = _label_field([key for key in words if key != mention], numbers, values)
    offsets = _offset_fields([key for key in numbers if key != label])
    if label is None or not (offsets or mention):
        return None
    is_sure = bool(mention) or offsets[0][0].isdigit() or names_one_of(offsets[0][0], STARTS)
    return SpanFields(label, mention, offsets, is_sure)


def _mention_field(
    words: Sequence[str], values: dict[str, list[Any]], in_text: dict[str, int], has_offsets: bool
) -> str | None:
    if has_offsets and "text" in values:
        return "text"  # even if it is not there, which shows that the offsets are of another text
    found = [key for key in words if 2 * in_text[key] > len(values[key]) and len(words) > 1]
    return max(found, key=lambda key: (in_text[key], len(set(values[key]))), default=None)


def _label_field(words: Sequence[str], numbers: Sequence[str], values: dict[str, list[Any]]) -> str | None:
    for name in TYPE_NAMES:
        if named := [key for key in (*words, *numbers) if names.leaf(key) == name]:
            return named[0]
    if not words:
        return None
    # Ids differ in every span, and a remark such as the annotator's name in none.
    variety = {key: len(set(values[key])) for key in words}
    varied = [key for key in words if 1 < variety[key] < len(values[key])]
    return min(varied or words, key=variety.__getitem__)


def _offset_fields(numbers: Sequence[str]) -> list[OffsetKeys]:
    def unlikeliness(pair: OffsetKeys) -> tuple[int, bool, bool]:
        named = names_one_of(pair[0], STARTS) + names_one_of(pair[1], ENDS)
        is_reversed = numbers.index(pair[0]) > numbers.index(pair[1])
        return -named, "token" in "".join(pair).lower(), is_reversed and not named

    likeliest = sorted(numbers, key=lambda key: not names_one_of(key, STARTS | ENDS))[:_MOST_NUMBER_FIELDS]
    pairs = sorted(((start, end) for start, end in permutations(likeliest, 2)), key=unlikeliness)
    return [pair for pair in pairs if unlikeliness(pair)[0] == unlikeliness(pairs[0])[0]]
