"""Where a text's tokens and words lie in it, by the characters of the text as it was given."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import regex

from glotfit.progress import pause
from glotfit.tokens import bare_encoding
from glotfit.tokens.windows import pieces

# An emoji or a currency's sign counts as a word. Punctuation does not.
_PART_OF_A_WORD = regex.compile(r"[\p{L}\p{N}\p{So}\p{Sc}]")


class PlacedToken(int):
    """An id that knows its characters. It passes through the making of windows as any id does."""

    start: int
    end: int
    side: int  # 1 in the second text of a pair


def placed_tokens(tokenizer: Any, text: str, side: int = 0) -> Iterator[PlacedToken]:
    """The ids that windows are made of."""
    for offset, piece in pieces(text):
        encoding = bare_encoding(tokenizer, piece)
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            token = PlacedToken(token_id)
            token.start = offset + end - len(piece[start:end].lstrip())  # some begin with their space
            token.end = offset + end
            token.side = side
            yield token


def word_bounds(text: str) -> list[tuple[int, int]]:
    """Each word's start and end. ICU finds them, by dictionaries where a script has no spaces."""
    from icu4py.breakers import WordBreaker

    bounds = []
    for offset, piece in pieces(text):
        pause()
        parts = list(WordBreaker(piece, "und"))  # its own offsets count UTF-16 units
        for part, start in zip(parts, accumulate(map(len, parts), initial=offset), strict=False):
            if part.isalnum() or _PART_OF_A_WORD.search(part):
                bounds.append((start + len(part) - len(part.lstrip()), start + len(part)))
    return bounds
