"""Bodies in and out, in ways that hold up no other request, however large they are."""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from glotfit.data.output.values import as_json

# A string, even one that never ends; the start of a list or an object; or a number and the like.
_JSON_VALUE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]|[\w.+-]++')
_IDS_OR_VALUE = re.compile(rf"(?P<ids>\[[0-9,\s]++\])|{_JSON_VALUE.pattern}")
_FIRST_SLICE_SECONDS = 0.05  # nearly every answer is written within it
_SLICE_SECONDS = 0.005


def has_more_values(body: bytes, content_type: str, most: int, most_ids: int = 0) -> bool:
    """Whether parsing it would give more than so many values. This takes far less time than parsing.

    With `most_ids`, a list of whole numbers is one value, and all such lists may hold that many numbers.
    """
    if len(body) <= most:
        return False
    content_type = content_type.lower()
    if "json" not in content_type:
        return "urlencoded" in content_type and body.count(b"&") > most
    text = body.decode(json.detect_encoding(body), "replace")
    ids = 0
    for values, match in enumerate((_IDS_OR_VALUE if most_ids else _JSON_VALUE).finditer(text), 1):
        if match.lastgroup:
            ids += text.count(",", *match.span()) + 1
        if values > most or ids > most_ids:
            return True
    return False


async def json_in_slices(content: Any) -> bytes:
    """`as_json`, with rests in which the model and other requests get the interpreter."""
    body = bytearray()
    slice_end = time.monotonic() + _FIRST_SLICE_SECONDS
    for piece in _json_pieces(content):
        body += piece.encode()
        if time.monotonic() > slice_end:
            await asyncio.sleep(_SLICE_SECONDS)
            slice_end = time.monotonic() + _SLICE_SECONDS
    return bytes(body)


def _json_pieces(value: Any) -> Iterator[str]:
    """Each list of rows, spans or vectors goes item by item."""
    if isinstance(value, dict) and any(map(_is_nested, value.values())):
        for position, (key, item) in enumerate(value.items()):
            yield f"{', ' if position else '{'}{as_json(key)}: "
            yield from _json_pieces(item)
        yield "}"
    elif _is_nested(value):
        for position, item in enumerate(value):
            yield ", " if position else "["
            yield from _json_pieces(item)
        yield "]"
    else:
        yield as_json(value)


def _is_nested(value: Any) -> bool:
    is_list = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 1)
    return is_list and len(value) > 0 and isinstance(value[0], dict | list | np.ndarray)
