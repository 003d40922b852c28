"""Recognises cells that hold a structure, which would be nonsense as a label or a text."""

import ast
import re
from typing import Any

SPANS = "spans"
OBJECTS = "objects"
NESTED_LISTS = "lists of lists"
NUMBER_LISTS = "lists of numbers"
TOKEN_TAGS = "tags for each token"
MARKUP = "markup"
TIME_CODES = "time codes"

OFFSET_KEYS = frozenset({"start", "end", "begin", "start_offset", "end_offset", "start_char", "end_char"})
_MAX_CHARACTERS = 100_000
# How JSON or Python writes a dict, or a list of dicts, lists or tuples, into a cell.
_WRITTEN = re.compile(r"""(\[\s*)?\{\s*["'][^"'\n]*["']\s*:|\[\s*[\[(]\s*["'\d\]]""")
_ELEMENT = re.compile(r"(?s)<([A-Za-z][\w:.-]*)(\s[^<>]*)?>.*</\1>|<[A-Za-z][\w:.-]*(\s[^<>]*)?/>")
_TAG_LINE = re.compile(r"(?s)</?[A-Za-z?!][^<>]*>(.*<[^<>]+>)?")
_TIME = r"(\d+:)?\d\d:\d\d[.,]\d{3}"
_TIME_CODE = re.compile(rf"{_TIME}( *--?> *{_TIME}.*)?")
_IOB_TAGS = re.compile(r"(O|[BIESLU]-\S+)(,?\s+(O|[BIESLU]-\S+)){2,}")


def in_label(cell: Any) -> str | None:
    """What a label cell holds, if that is neither a label nor a list of labels."""
    if isinstance(cell, dict | list):
        return _of_value(cell)
    if not isinstance(cell, str):
        return None
    text = cell.strip()[:_MAX_CHARACTERS]
    if _WRITTEN.match(text):
        return _of_written(text)
    if len(text) < 2000 and _ELEMENT.search(text):
        return MARKUP
    if _TIME_CODE.fullmatch(text):
        return TIME_CODES
    if _IOB_TAGS.fullmatch(text):
        return TOKEN_TAGS
    return None


def in_text(cell: Any) -> str | None:
    """What a text cell holds, if that is neither a text nor a list of sentences or words."""
    if isinstance(cell, dict):
        return _of_value(cell)
    if not isinstance(cell, list) or not cell:
        return None
    if all(isinstance(item, int | float) for item in cell):
        return NUMBER_LISTS
    inner = [item for item in cell if isinstance(item, dict | list)]
    if any(_is_span(item) or in_text(item) for item in inner):
        return _of_value(cell)
    return None


def written_in_text(text: str) -> str | None:
    """What a string looks like, if that is a part of a structured file rather than language."""
    text = text[:2000]
    if _WRITTEN.match(text):
        return OBJECTS
    if _TAG_LINE.fullmatch(text):
        return MARKUP
    if _TIME_CODE.fullmatch(text):
        return TIME_CODES
    return None


def passage_text(item: Any) -> Any:
    """The text of a passage such as `{"title": …, "text": …}`. Anything else is returned as it is."""
    if isinstance(item, dict) and isinstance(item.get("text"), str):
        return item["text"]
    return item


def _of_value(value: dict[Any, Any] | list[Any]) -> str | None:
    items = value if isinstance(value, list) else [value]
    inner = [item for item in items if isinstance(item, dict | list | tuple)]
    if not inner:
        return None
    if any(map(_is_span, inner)):
        return SPANS
    return OBJECTS if isinstance(inner[0], dict) else NESTED_LISTS


def _of_written(text: str) -> str | None:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        # JSON's true, false and null are not Python.
        return SPANS if '"start' in text and '"end' in text else OBJECTS
    return _of_value(value) if isinstance(value, dict | list) else OBJECTS


def _is_span(item: Any) -> bool:
    """`[4, 10, "ITEM"]` in any order, or an object with a start and an end."""
    if isinstance(item, dict):
        return len(OFFSET_KEYS & item.keys()) >= 2 or _is_span(item.get("value"))
    if not isinstance(item, list | tuple) or len(item) > 5:
        return False
    numbers = sum(isinstance(part, int) for part in item)
    return numbers >= 2 and any(isinstance(part, str) for part in item)
