"""Changing some parts of a text, and leaving the rest as it is."""

from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: str  # in the place of the characters from `start` to `end`


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """The text from `start` to `end`. The edits may come in any order, and must not overlap."""
    pieces = []
    position = start
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, text[position:end]])


def space_before(text: str, position: int) -> str:
    """The white space that ends at `position`."""
    start = position
    while start and text[start - 1].isspace():
        start -= 1
    return text[start:position]


def deletion(text: str, start: int, end: int) -> Edit:
    """With the white space before it, so that no empty line is left."""
    return Edit(start - len(space_before(text, start)), end, "")
