"""Dividing a very long text, so that no step of a task needs time or memory for all of it at once."""

from collections.abc import Callable, Iterable, Iterator

import regex

from glotfit.progress import pause

PASSAGE_CHARACTERS = 10_000
# Where a passage ends, the best place first: with a paragraph, a sentence, a line, a word, or a character.
_ENDS = [
    regex.compile(end, regex.REVERSE)
    for end in (r"\n[^\S\n]*\n", r"[.!?]\r?\n", r"\w{4}[.!?؟।]\s|[。！？]", r"\n", r"\s", r".(?=\P{M})")
]

# Where a part of a text starts and ends.
Bounds = tuple[int, int]


def is_long(text: str) -> bool:
    """Whether it has more than one passage."""
    return len(text) > PASSAGE_CHARACTERS


def passage_bounds(text: str, unbroken: Callable[[str], Iterable[Bounds]] | None = None) -> Iterator[Bounds]:
    """Passages that cover the text. `unbroken` finds the parts of a text that no passage may end in."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        ahead = text[start : start + 2 * PASSAGE_CHARACTERS]
        length = best_end(ahead, PASSAGE_CHARACTERS // 2, PASSAGE_CHARACTERS)
        for first, last in unbroken(ahead) if unbroken else ():
            if first < length < last:
                length = first or last
        yield start, start + length
        start += length
        pause()
    if start < len(text) or not text:
        yield start, len(text)


def best_end(text: str, least: int, most: int) -> int:
    """The best position from `least` to `most` at which to divide the text."""
    for end in _ENDS:
        if found := end.search(text, least, most):
            return int(found.end())
    return most
