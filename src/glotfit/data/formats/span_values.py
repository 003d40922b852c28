"""What readers have to know of the values that spans are written with."""

from collections.abc import Sequence
from typing import Any

from glotfit.data.formats.table import as_text

_JUDGED_ROWS = 200


def is_offset(value: Any) -> bool:
    """Parquet makes text of every item of `[4, 10, "PER"]`, and pandas makes floats."""
    if isinstance(value, str):
        return value.isascii() and value.isdigit() and len(value) < 12
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def is_text(cell: Any) -> bool:
    """A string, or a list of tokens."""
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(own, str) for own in cell))


def squeezed(text: str) -> str:
    """A mention in a form that does not depend on its tool. Label Studio writes a line break as `\\n`."""
    return "".join(text.replace("\\n", "").casefold().split())


def holds_spans_by_key(records: Sequence[dict[str, Any]], key: str) -> bool:
    """Whether the objects under a key have types or mentions as their own keys, and so are no columns."""
    fitting = []
    for record in records[:_JUDGED_ROWS]:
        value = record.get(key)
        if isinstance(value, dict) and (leaves := _leaves(value)):
            text = squeezed(" ".join(as_text(own) for own in record.values() if is_text(own)))
            has_lists = all(isinstance(own, list | dict) for own in value.values() if own is not None)
            are_mentions = (
                all(isinstance(own, str) and squeezed(own) in text for own in strings)
                for strings in (leaves, value)
            )
            fitting.append(bool(text) and ((has_lists and any(map(is_offset, leaves))) or any(are_mentions)))
    return 2 * sum(fitting) > len(fitting)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [] if value in (None, "") else [value]
