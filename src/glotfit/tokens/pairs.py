"""Pairs of texts as one sequence of ids, exactly as the library's tokenizer makes it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from glotfit.tokens import bare_ids, call_tokenizer, encode
from glotfit.tokens.memo import remembered
from glotfit.tokens.shortening import MARGIN_TOKENS, SHORT_TEXT_FACTOR, shorten

Pair = tuple[str, ...]

# In truncating, the tokenizer builds every combination of what it cuts off the two texts.
_PAIRS_AT_ONCE = 16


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
    """Like `encode`, for inputs of one text or of two."""
    lone = zip(*encode(tokenizer, [texts[0] for texts in inputs if len(texts) == 1], limit), strict=True)
    pairs: list[Pair] = [texts for texts in inputs if len(texts) == 2]
    paired = (
        result
        for start in range(0, len(pairs), _PAIRS_AT_ONCE)
        for result in _encode_pairs(tokenizer, pairs[start : start + _PAIRS_AT_ONCE], limit)
    )
    results = [next(lone) if len(texts) == 1 else next(paired) for texts in inputs]
    return [ids for ids, _ in results], [is_cut for _, is_cut in results]


@remembered
def _encode_pairs(tokenizer: Any, pairs: list[Pair], limit: int) -> list[tuple[list[int], bool]]:
    pairs = [_shortened(tokenizer, pair, limit) for pair in pairs]
    whole = _tokenize(tokenizer, pairs, None)
    too_long = [pair for pair, ids in zip(pairs, whole, strict=True) if len(ids) > limit]
    truncated = iter(_tokenize(tokenizer, too_long, limit))
    return [(next(truncated), True) if len(ids) > limit else (ids, False) for ids in whole]


def _tokenize(tokenizer: Any, pairs: list[Pair], limit: int | None) -> list[list[int]]:
    if not pairs:
        return []
    firsts, seconds = zip(*pairs, strict=True)
    encoded = call_tokenizer(tokenizer, limit, text=list(firsts), text_pair=list(seconds))
    segments = encoded.get("token_type_ids") or [None] * len(pairs)
    return list(map(with_segments, encoded["input_ids"], segments))


def _shortened(tokenizer: Any, pair: Pair, limit: int) -> Pair:
    """Very long texts without their ends. The longer stays so, as truncation favours it by a token."""
    first, second = pair
    if max(len(first), len(second)) <= SHORT_TEXT_FACTOR * (limit + MARGIN_TOKENS):
        return pair
    if len(first) > len(second):
        return _shortened(tokenizer, (second, first), limit)[::-1]
    tokenize = partial(bare_ids, tokenizer)
    keep_end = tokenizer.truncation_side == "left"
    first = shorten(first, tokenize, limit + 1, keep_end)
    return first, shorten(second, tokenize, max(limit, len(tokenize(first))) + 1, keep_end)
