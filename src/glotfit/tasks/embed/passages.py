"""Dividing a text into the passages that a search compares with a query."""

import math
import re
from collections.abc import Iterator
from typing import Any

from glotfit.data import Row
from glotfit.data.rows.passages import with_title
from glotfit.tasks.passages import Bounds, best_end
from glotfit.tokens import bare_ids
from glotfit.tokens.windows import Template, pieces

# One vector of more than this blurs what a single sentence says, however much the model could read.
MOST_TOKENS = 256
# A paragraph of fewer bytes is a heading or a greeting, and stays with the next.
_LEAST_PARAGRAPH_BYTES = 80
# Hardly a text has fewer. One that does is still read whole, in windows.
_LEAST_BYTES_OF_A_TOKEN = 2
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n|\u2029")


class PassageSplitter:
    """For one model. A passage is read after the model's prompt and its row's title, and fits with them."""

    def __init__(self, tokenizer: Any, max_length: int, prompt: str) -> None:
        self._tokenizer = tokenizer
        around = Template(tokenizer, 1).special_tokens + len(bare_ids(tokenizer, prompt))
        self._limit = max(1, min(max_length, MOST_TOKENS) - around)

    def bounds(self, row: Row) -> list[Bounds]:
        """The passages leave out only white space. A text that fits is one passage."""
        text = row.text
        whole = [(0, len(text))]
        if len(with_title(row).encode()) <= _LEAST_BYTES_OF_A_TOKEN * self._limit:
            return whole
        limit = max(self._limit - self._tokens(row.extra or ""), (self._limit + 1) // 2)
        paragraphs = [(start, end, self._tokens(text[start:end])) for start, end in _paragraphs(text)]
        if sum(tokens for _, _, tokens in paragraphs) <= limit:
            return whole
        parts = (part for paragraph in paragraphs for part in _even_parts(text, *paragraph, limit))
        return [(start, end) for start, end in parts if text[start:end].strip()]

    def _tokens(self, text: str) -> int:
        return sum(len(bare_ids(self._tokenizer, piece)) for _, piece in pieces(text))


def _paragraphs(text: str) -> Iterator[Bounds]:
    start = 0
    for found in _PARAGRAPH_END.finditer(text):
        if len(text[start : found.start()].encode()) >= _LEAST_PARAGRAPH_BYTES:
            yield start, found.start()
            start = found.end()
    yield start, len(text)


def _even_parts(text: str, start: int, end: int, tokens: int, limit: int) -> Iterator[Bounds]:
    """A paragraph's parts end with sentences where they can, and are of like length, so none is a scrap."""
    longest = max(2, (end - start) * limit // max(1, tokens))
    while end - start > longest:
        even = (end - start) // math.ceil((end - start) / longest)
        most = min(longest, even * 5 // 4)
        length = best_end(text[start : start + most + 1], even // 2, most)
        yield start, start + length
        start += length
    yield start, end
