"""The tokens of a language model: characters, or words."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

UNKNOWN = "<unk>"
UNKNOWN_ID = 0


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def token_counts(texts: Iterable[str], level: str) -> dict[str, int]:
    if level == "word":
        return Counter(" ".join(texts).split())
    counts = np.bincount(_code_points("".join(texts)))
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}


def closing(delimiter: str, level: str) -> list[str]:
    """The tokens that end each document."""
    return list(delimiter) if level == "char" else [delimiter]


class Dictionary:
    def __init__(self, items: Iterable[str], level: str, delimiter: str) -> None:
        self.items, self.level, self.delimiter = list(items), level, delimiter
        self.ids = {item: position for position, item in enumerate(self.items)}

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def _by_code_point(self) -> np.ndarray:
        table = np.full(0x110000, UNKNOWN_ID, np.int32)
        for item, position in self.ids.items():
            if len(item) == 1:
                table[ord(item)] = position
        return table

    def encode(self, text: str) -> np.ndarray:
        if self.level == "char":
            return self._by_code_point[_code_points(text)]
        return np.array([self.ids.get(word, UNKNOWN_ID) for word in text.split()], np.int32)

    @cached_property
    def closing(self) -> np.ndarray:
        return np.array(
            [self.ids.get(token, UNKNOWN_ID) for token in closing(self.delimiter, self.level)], np.int32
        )

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.items[position] for position in ids]
        if self.level == "char":
            return "".join(tokens)
        return (
            " ".join(tokens)
            .replace(f" {self.delimiter}", self.delimiter)
            .replace(f"{self.delimiter} ", self.delimiter)
        )

    def case_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each id, that of its lower-case and of its upper-case form, where the dictionary has one."""
        lower, upper = (
            np.array([self.ids.get(change(item), own) for own, item in enumerate(self.items)], np.int32)
            for change in (str.lower, str.upper)
        )
        lower[self.closing] = upper[self.closing] = self.closing
        return lower, upper
