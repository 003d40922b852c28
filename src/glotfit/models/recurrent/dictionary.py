"""The tokens of a language model: characters, or words."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

UNKNOWN = "<unk>"
UNKNOWN_ID = 0


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def token_counts(texts: Iterable[str], level: str) -> dict[str, int]:
    """How often each token occurs. `level` is "char" or "word"."""
    if level == "word":
        return Counter(" ".join(texts).split())
    counts = np.bincount(_code_points("".join(texts)))
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}


def closing(delimiter: str, level: str) -> list[str]:
    """The tokens that end each document."""
    return list(delimiter) if level == "char" else [delimiter]


class Dictionary:
    """Numbers the tokens in `items`. `delimiter` ends each document."""

    def __init__(self, items: Iterable[str], level: str, delimiter: str) -> None:
        self.items = list(items)
        self.level = level
        self.delimiter = delimiter
        self.ids = {item: position for position, item in enumerate(self.items)}

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def _by_code_point(self) -> np.ndarray:
        """Each character's id, so that a whole text is looked up at once."""
        table = np.full(sys.maxunicode + 1, UNKNOWN_ID, np.int32)
        for item, position in self.ids.items():
            if len(item) == 1:
                table[ord(item)] = position
        return table

    def encode(self, text: str) -> np.ndarray:
        """The ids of a text's tokens."""
        if self.level == "char":
            return self._by_code_point[_code_points(text)]
        return np.array([self.ids.get(word, UNKNOWN_ID) for word in text.split()], np.int32)

    @cached_property
    def closing(self) -> np.ndarray:
        """The ids that end each document."""
        tokens = closing(self.delimiter, self.level)
        return np.array([self.ids.get(token, UNKNOWN_ID) for token in tokens], np.int32)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these ids. Words are joined by spaces, but none stands beside a delimiter."""
        tokens = [self.items[position] for position in ids]
        if self.level == "char":
            return "".join(tokens)
        text = " ".join(tokens)
        text = text.replace(f" {self.delimiter}", self.delimiter)
        return text.replace(f"{self.delimiter} ", self.delimiter)

    def case_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each id, that of its lower-case and of its upper-case form, where the dictionary has one."""
        return self._case_map(str.lower), self._case_map(str.upper)

    def _case_map(self, change_case: Callable[[str], str]) -> np.ndarray:
        changed = [self.ids.get(change_case(item), own_id) for own_id, item in enumerate(self.items)]
        case_map = np.array(changed, np.int32)
        case_map[self.closing] = self.closing  # the delimiter stays as it is
        return case_map
