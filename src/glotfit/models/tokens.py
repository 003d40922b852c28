"""Text to token ids within a length limit, with a count of what the limit cut."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np


def encode(
    tokenizer: Any, texts: Sequence[str], limit: int, side: str = "text", special: bool = True
) -> tuple[list[list[int]], list[bool]]:
    """Each text's ids, cut as the library cuts them, and whether it was cut. `side` may be "text_target"."""

    def run(batch: list[str], length: int) -> list[list[int]]:
        if not batch:
            return []
        options = {
            "add_special_tokens": special,
            "return_attention_mask": False,
            "return_token_type_ids": False,
        }
        return list(tokenizer(**{side: batch}, truncation=True, max_length=length, **options)["input_ids"])

    ids = run(list(texts), limit + 1)
    cut = [len(row) > limit for row in ids]
    shortened = iter(run([text for text, long in zip(texts, cut, strict=True) if long], limit))
    return [next(shortened) if long else row for row, long in zip(ids, cut, strict=True)], cut


class Cuts:
    """How many texts of each language were longer than the limit."""

    def __init__(self) -> None:
        self.seen: Counter[str] = Counter()
        self.cut: Counter[str] = Counter()

    @classmethod
    def from_arrays(cls, names: np.ndarray, keys: np.ndarray, flags: np.ndarray) -> Self:
        """`keys` are positions in `names`."""
        cuts = cls()
        for counter, counted in ((cuts.seen, keys), (cuts.cut, keys[flags])):
            counter.update(dict(zip(names.tolist(), np.bincount(counted).tolist(), strict=False)))
        return cuts

    def add(self, keys: Iterable[str], flags: Iterable[bool]) -> None:
        for key, flag in zip(keys, flags, strict=True):
            self.seen[key] += 1
            self.cut[key] += bool(flag)

    def shares(self) -> dict[str, float]:
        return {key: self.cut[key] / count for key, count in sorted(self.seen.items())}

    def messages(self, what: str, limit: int, flag: str = "--max-length") -> list[str]:
        """One line if anything was cut, else none."""
        if not self.cut.total():
            return []
        shares = ", ".join(f"{key} {share:.1%}" for key, share in self.shares().items() if share)
        count = f"{self.cut.total():,} of {self.seen.total():,}"
        several = len(self.seen) > 1
        return [f"{count} {what} are cut to {limit} tokens ({flag})" + (f": {shares}." if several else ".")]
