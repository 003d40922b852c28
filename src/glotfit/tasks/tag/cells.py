"""Tokens, tags and spans, as the cells of a table hold them."""

import ast
import json
from contextlib import suppress
from typing import Any

from glotfit.data.formats.table import as_text
from glotfit.data.rows.labels import clean_label, written_list

_STARTS = ("start", "start_offset", "start_char", "begin")
_ENDS = ("end", "end_offset", "end_char")
_LABELS = ("label", "labels", "type", "entity", "entity_group", "tag")
_LISTS_OF_SPANS = ("entities", "ents", "spans")

# A start, an end, a type, and the span's own text if the tool wrote it.
WrittenSpan = tuple[int, int, str, str | None]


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


def as_items(cell: Any) -> list[str] | None:
    """A list of tokens or tags, or None if the cell is no flat list."""
    items = parsed(cell)
    if not isinstance(items, list) or any(isinstance(item, list | dict | tuple) for item in items):
        return None
    return [as_text(item) for item in items]


def as_spans(cell: Any) -> list[WrittenSpan] | None:
    """The spans in a cell, of which an empty one has none. None if it holds anything else."""
    items = parsed(cell)
    if isinstance(items, dict):
        items = next((items[key] for key in _LISTS_OF_SPANS if key in items), [items] if items else [])
    if not isinstance(items, list):
        return None if as_text(items).strip() else []
    spans = []
    for item in items:
        found = _spans_in(item)
        if not found:
            return None
        spans += found
    return spans


def _spans_in(item: Any) -> list[WrittenSpan]:
    """Label Studio may give one region several labels."""
    text = None
    if isinstance(item, dict):
        start, end, labels = (_first_of(item, keys) for keys in (_STARTS, _ENDS, _LABELS))
        text = item.get("text") if isinstance(item.get("text"), str) else None
    elif isinstance(item, list | tuple) and len(item) >= 3:
        start, end, labels = item[:3]
        if not _is_offset(start):
            labels, start, end = item[:3]
    else:
        return []
    if not _is_offset(start) or not _is_offset(end):
        return []
    names = [clean_label(label) for label in (labels if isinstance(labels, list) else [labels])]
    return [(int(start), int(end), name, text) for name in names if name]


def _first_of(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _is_offset(value: Any) -> bool:
    """Parquet makes text of every item of `[4, 10, "PER"]`, and pandas makes floats."""
    if isinstance(value, str):
        return value.isascii() and value.isdigit() and len(value) < 12
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())
