"""Changing some parts of a text, and leaving the rest as it is."""

from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: str  # in the place of the characters from `start` to `end`


def edited(text: str, edits: Iterable[Edit]) -> str:
    """The edits may come in any order, and must not overlap."""
    pieces = []
    position = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, text[position:]])
