"""Texts and pairs of texts as token ids within a length limit, with a count of what the limit cut."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from glotfit.progress import pause
from glotfit.tokens.memo import remembered
from glotfit.tokens.shortening import MARGIN_TOKENS, SHORT_TEXT_FACTOR, shorten
from glotfit.tokens.standalone import StandaloneTokenizer
from glotfit.tokens.words import word_memo

Pair = tuple[str, ...]

# A tokenizer stores each call's length limit and mode in itself, so calls must not overlap.
_TOKENIZING = threading.Lock()
# In truncating, the tokenizer builds every combination of what it cuts off the two texts.
_PAIRS_AT_ONCE = 16


def call_tokenizer(tokenizer: Any, max_length: int | None, **arguments: Any) -> Any:
    """The library's call, with no padding. Any thread may make it."""
    pause()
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


def fast_tokenizer(tokenizer: Any) -> Any:
    """The `tokenizers.Tokenizer` inside. None for a tokenizer that is written in Python."""
    if isinstance(tokenizer, StandaloneTokenizer):
        return tokenizer.backend
    return getattr(tokenizer, "backend_tokenizer", None)


def bare_encoding(tokenizer: Any, text: str) -> Any:
    """The same `ids` as `bare_ids`, with their `offsets`. It needs a `fast_tokenizer`."""
    pause()
    fast = fast_tokenizer(tokenizer)
    with _TOKENIZING:
        fast.no_truncation()
        fast.no_padding()
        return fast.encode(text, add_special_tokens=False)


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

    def frame() -> tuple[list[int], list[int]]:
        return special_tokens_around(tokenize(["a"], None, special)[0], all_ids("a"))

    if not keep_end and (memo := word_memo(tokenizer)):
        before, after = frame()
        room = limit - len(before) - len(after)
        bare = memo.bare_ids(texts, partial(tokenize, max_length=None, special=False))
        return [before + row[:room] + after for row in bare], [len(row) > room for row in bare]

    # One token more than the limit shows which texts are too long.
    ids = tokenize(texts, limit + 1, special)
    is_cut = [len(row) > limit for row in ids]
    if any(is_cut):
        # The token too many is the text's last, or its first, and lies inside any special tokens.
        before, after = frame()
        for row in compress(ids, is_cut):
            del row[len(before) if keep_end else -1 - len(after)]
    return ids, is_cut


def special_tokens_around(framed: list[int], bare: list[int]) -> tuple[list[int], list[int]]:
    """Those before a text and those after it, given its ids with them and without."""
    start = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]


class SegmentedIds(list[int]):
    """A pair's token ids, with the library's `token_type_ids`. Plain ids are all of segment 0."""

    def __init__(self, ids: Iterable[int], segments: Iterable[int]) -> None:
        super().__init__(ids)
        self.segments = list(segments)


def segments_of(ids: Any) -> list[int]:
    """Empty for plain ids."""
    return ids.segments if isinstance(ids, SegmentedIds) else []


def with_segments(ids: list[int], segments: Sequence[int] | None) -> list[int]:
    """Plain ids if the tokenizer gave no segments, as RoBERTa's does not."""
    return SegmentedIds(ids, segments) if segments and any(segments) else ids


def encode_inputs(
    tokenizer: Any, inputs: Sequence[tuple[str, ...]], limit: int
) -> tuple[list[list[int]], list[bool]]:
    """Like `encode`, for inputs of one text or of two. A pair is one sequence, as the library makes it."""
    encoded = encode(tokenizer, [texts[0] for texts in inputs if len(texts) == 1], limit)
    pairs: list[Pair] = [texts for texts in inputs if len(texts) == 2]
    if not pairs:
        return encoded
    lone = zip(*encoded, strict=True)
    paired = (
        result
        for start in range(0, len(pairs), _PAIRS_AT_ONCE)
        for result in _encode_pairs(tokenizer, pairs[start : start + _PAIRS_AT_ONCE], limit)
    )
    results = [next(lone) if len(texts) == 1 else next(paired) for texts in inputs]
    return [ids for ids, _ in results], [is_cut for _, is_cut in results]


@remembered
def _encode_pairs(tokenizer: Any, pairs: list[Pair], limit: int) -> list[tuple[list[int], bool]]:
    pairs = [_shorten_pair(tokenizer, pair, limit) for pair in pairs]
    whole = _tokenize_pairs(tokenizer, pairs, None)
    too_long = [pair for pair, ids in zip(pairs, whole, strict=True) if len(ids) > limit]
    truncated = iter(_tokenize_pairs(tokenizer, too_long, limit))
    return [(next(truncated), True) if len(ids) > limit else (ids, False) for ids in whole]


def _tokenize_pairs(tokenizer: Any, pairs: list[Pair], limit: int | None) -> list[list[int]]:
    if not pairs:
        return []
    firsts, seconds = zip(*pairs, strict=True)
    encoded = call_tokenizer(tokenizer, limit, text=list(firsts), text_pair=list(seconds))
    segments = encoded.get("token_type_ids") or [None] * len(pairs)
    return list(map(with_segments, encoded["input_ids"], segments))


def _shorten_pair(tokenizer: Any, pair: Pair, limit: int) -> Pair:
    """Very long texts without their ends. The longer stays so, as truncation favours it by a token."""
    first, second = pair
    if max(len(first), len(second)) <= SHORT_TEXT_FACTOR * (limit + MARGIN_TOKENS):
        return pair
    if len(first) > len(second):
        return _shorten_pair(tokenizer, (second, first), limit)[::-1]
    tokenize = partial(bare_ids, tokenizer)
    keep_end = tokenizer.truncation_side == "left"
    first = shorten(first, tokenize, limit + 1, keep_end)
    return first, shorten(second, tokenize, max(limit, len(tokenize(first))) + 1, keep_end)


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
