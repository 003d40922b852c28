"""Text to token ids within a length limit, with a count of what the limit cut."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from glotfit.tokens.memo import remembered
from glotfit.tokens.shortening import shorten

# A tokenizer stores each call's length limit and mode in itself, so calls must not overlap.
_TOKENIZING = threading.Lock()


def call_tokenizer(tokenizer: Any, max_length: int | None, **arguments: Any) -> Any:
    """The library's call, with no padding. Any thread may make it."""
    with _TOKENIZING:
        return tokenizer(
            truncation=max_length is not None,
            max_length=max_length,
            return_attention_mask=False,
            verbose=False,
            **arguments,
        )


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Without the limit of its latest call, or a resumed run would not save the bytes of an unbroken one."""
    with _TOKENIZING:
        if hasattr(tokenizer, "backend_tokenizer"):
            tokenizer.backend_tokenizer.no_truncation()
            tokenizer.backend_tokenizer.no_padding()
        tokenizer.save_pretrained(folder)


def bare_ids(tokenizer: Any, text: str) -> list[int]:
    """All of a text's ids, without special tokens."""
    return list(call_tokenizer(tokenizer, None, text=text, add_special_tokens=False)["input_ids"])


@remembered
def encode(
    tokenizer: Any, texts: Sequence[str], limit: int, side: str = "text", special: bool = True
) -> tuple[list[list[int]], list[bool]]:
    """Each text's ids, truncated as the library truncates them, and whether it was truncated.

    `side` is the tokenizer's argument for the texts, "text" or "text_target". `special` adds the special
    tokens. Of a very long text, only the part that decides the ids is tokenized.
    """

    def tokenize(batch: list[str], max_length: int | None, special: bool) -> list[list[int]]:
        if not batch:
            return []
        encoded = call_tokenizer(
            tokenizer, max_length, **{side: batch}, add_special_tokens=special, return_token_type_ids=False
        )
        return list(encoded["input_ids"])

    def all_ids(text: str) -> list[int]:
        return tokenize([text], None, special=False)[0]

    keep_end = tokenizer.truncation_side == "left"
    texts = [shorten(text, all_ids, limit + 1, keep_end) for text in texts]

    # One token more than the limit shows which texts are too long.
    ids = tokenize(texts, limit + 1, special)
    is_cut = [len(row) > limit for row in ids]
    if any(is_cut):
        # The token too many is the text's last, or its first, and lies inside any special tokens.
        framed = tokenize(["a"], None, special)[0]
        before, after = special_tokens_around(framed, all_ids("a"))
        for row in compress(ids, is_cut):
            del row[len(before) if keep_end else -1 - len(after)]
    return ids, is_cut


def special_tokens_around(framed: list[int], bare: list[int]) -> tuple[list[int], list[int]]:
    """Those before a text and those after it, given its ids with them and without."""
    start = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]


class Cuts:
    """How many texts of each language were longer than the limit."""

    def __init__(self) -> None:
        self.seen: Counter[str] = Counter()
        self.cut: Counter[str] = Counter()

    @classmethod
    def from_arrays(cls, names: np.ndarray, keys: np.ndarray, is_cut: np.ndarray) -> Self:
        """`keys` gives each text's language as a position in `names`."""
        seen = np.bincount(keys, minlength=len(names))
        cut = np.bincount(keys[is_cut], minlength=len(names))
        cuts = cls()
        cuts.seen.update(dict(zip(names.tolist(), seen.tolist(), strict=True)))
        cuts.cut.update(dict(zip(names.tolist(), cut.tolist(), strict=True)))
        return cuts

    def add(self, keys: Iterable[str], is_cut: Iterable[bool]) -> None:
        """Count texts, given each one's language and whether it was cut."""
        for key, cut in zip(keys, is_cut, strict=True):
            self.seen[key] += 1
            if cut:
                self.cut[key] += 1

    def shares(self) -> dict[str, float]:
        """The share of each language's texts that were cut."""
        return {key: self.cut[key] / count for key, count in sorted(self.seen.items())}

    def messages(self, what: str, limit: int, flag: str = "--max-length", advice: str = "") -> list[str]:
        """One line if anything was cut, else none. `advice` ends it."""
        if not self.cut.total():
            return []
        message = f"{self.cut.total():,} of {self.seen.total():,} {what} are cut to {limit} tokens ({flag})"
        if len(self.seen) > 1:
            shares = ", ".join(f"{key} {share:.1%}" for key, share in self.shares().items() if share)
            message += f": {shares}"
        return [f"{message}. {advice}".rstrip()]
