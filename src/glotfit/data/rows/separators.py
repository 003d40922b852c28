"""Tells labels that are joined in one cell, `price#quality`, from class names such as `Yes, somewhat`.

A label lives a life of its own: it also stands alone, or turns up at different places in the cells that
join it. The words of a class name do neither.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

# Hardly anything but a list is written with these.
_LIST_MARKS = (",", "|", ";")
# These join the words of a name more often than they join labels.
WORD_JOINERS = (" ", "-", "_", " and ")
_CANDIDATE = re.compile(r"[^\w\s.'’\"()\[\]{}]+|_+|[\t\n]| and ")
_MAX_CANDIDATES = 12
_BRACKETS = ("[]", "{}", "()")


@dataclass(frozen=True)
class Splitter:
    """Splits a cell at a separator, but not inside one of the `whole` names."""

    separator: str
    whole: frozenset[tuple[str, ...]] = frozenset()  # Each name as its parts.
    brackets: str = ""  # Around the whole list, as in `{a,b}`.

    @classmethod
    def for_values(cls, separator: str, values: Collection[str], names: Collection[str] = ()) -> Self:
        """A splitter for a column with these `values`. `names` are known to be labels."""
        whole = {tuple(_parts(name, separator)) for name in names}
        return cls(separator, frozenset(parts for parts in whole if len(parts) > 1), _brackets_around(values))

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.whole), default=1)

    def split(self, cell: str) -> list[str]:
        if self.brackets and cell[:1] + cell[-1:] == self.brackets:
            return [part.strip("'\"") for part in _parts(cell[1:-1], self.separator)]
        if not self.whole:
            return _parts(cell, self.separator)
        pieces = [piece for piece in cell.split(self.separator) if piece.strip()]
        labels = []
        start = 0
        while start < len(pieces):
            count = self._name_length(pieces[start : start + self._longest])
            labels.append(self.separator.join(pieces[start : start + count]).strip())
            start += count
        return labels

    def _name_length(self, pieces: list[str]) -> int:
        """How many of the first pieces make the longest whole name; 1 if none do."""
        parts = tuple(piece.strip() for piece in pieces)
        return next((count for count in range(len(parts), 1, -1) if parts[:count] in self.whole), 1)


@dataclass(frozen=True)
class Guess:
    separator: str
    sure: bool  # If not, the values may as well be class names.


def guess_separator(values: Mapping[str, int], known_labels: Collection[str] = ()) -> Guess | None:
    """What most likely joins labels in a column, if anything does. `values` counts each distinct cell."""
    if _brackets_around(values):
        return Guess(",", sure=True)
    verdicts = {}
    for separator in _candidates(values):
        lists = _Lists(values, separator, known_labels)
        if lists.joined and (sure := lists.verdict()) is not None:
            # Of `Arts, crafts|Sport` the bar is the separator, though the comma splits it too.
            verdicts[Guess(separator, sure)] = (
                sure,
                lists.share_free,
                separator not in (",", " "),
                len(separator),
            )
    return max(verdicts, key=verdicts.__getitem__, default=None)


def list_mark_in(values: Collection[str]) -> str | None:
    """The commonest of the usual separators, for when it is known that the cells are lists."""
    counts = {mark: sum(mark in value for value in values) for mark in (*_LIST_MARKS, "#")}
    commonest = max(counts, key=counts.__getitem__)
    return commonest if counts[commonest] else None


def names_with_commas(values: Collection[str]) -> list[str]:
    """Names such as `Arts, crafts` in lists that are joined by commas, as survey tools export them.

    Such a name stands alone somewhere and in a longer list elsewhere, and its parts never occur apart.
    """
    lists = [_parts(value, ",") for value in values]
    uses = Counter(part for parts in lists for part in parts)
    neighbours = Counter(pair for parts in lists for pair in pairwise(parts))
    names = []
    for value, parts in zip(values, lists, strict=True):
        pairs = list(pairwise(parts))
        if ", " in value and pairs and all(1 < neighbours[a, b] == uses[a] == uses[b] for a, b in pairs):
            names.append(value)
    return names


def _parts_recur(joined: Sequence[str], mark: str, labels: Collection[str]) -> bool:
    if all(re.fullmatch(r"0,\d+|1,0+", value) for value in joined):
        return False  # Shares, with a decimal comma.
    if all(re.fullmatch(r"\d,[05]", value) for value in joined):
        return False  # Half stars.
    uses = Counter(part.strip() for value in joined for part in value.split(mark))
    if uses.total() >= 5000 or all(part.isdigit() for part in uses):
        return True
    recurring = sum(count > 1 or part in labels for part, count in uses.items())
    return recurring >= 0.75 * len(uses)


class _Lists:
    """The values of a column, split at one candidate separator."""

    def __init__(self, values: Mapping[str, int], separator: str, known_labels: Collection[str]) -> None:
        self.separator = separator
        self.values = values
        self.alone = set(known_labels)
        self.joined: dict[str, list[str]] = {}
        splitter = Splitter.for_values(separator, (), names_with_commas(values) if separator == "," else ())
        for value in values:
            parts = splitter.split(value)
            if len(parts) > 1:
                self.joined[value] = parts
            else:
                self.alone.update(parts)
        self.uses = Counter(part for parts in self.joined.values() for part in parts)
        places = defaultdict(set)
        for parts in self.joined.values():
            for place, part in enumerate(parts):
                places[part].add(place)
        self.moving = {part for part in places if len(places[part]) > 1}

    def _share(self, parts: Collection[str]) -> float:
        return sum(count for part, count in self.uses.items() if part in parts) / self.uses.total()

    @cached_property
    def share_alone(self) -> float:
        """Of the parts of the joined values, the share that also stands alone."""
        return self._share(self.alone)

    @cached_property
    def share_free(self) -> float:
        """The share that stands alone or moves from place to place."""
        return self._share(self.alone | self.moving)

    def verdict(self) -> bool | None:
        """True for joined labels, False if they may be, and None if nothing suggests it."""
        if self.separator in _LIST_MARKS:
            return self._verdict_on_list_mark()
        if self._is_numbers() and self.separator not in (" ", "#", "+", "\t", "\n"):
            return None  # Ranges, fractions and dates.
        repeating = sum(len(set(parts)) < len(parts) for parts in self.joined.values())
        if repeating > 0.1 * len(self.joined):
            return None  # A list names a label once.
        joins_words = self.separator in WORD_JOINERS
        if self.share_alone >= (0.9 if joins_words else 0.75):
            # One value such as `positive/negative` may be a class of its own.
            return len(self.joined) > 1
        if self._has_long_tail():
            return True
        # Labels make more combinations than there are labels. Names have more words than there are names.
        if len(self.joined) >= max(8, len(self.uses)) and self.share_free >= 0.6:
            return not joins_words or self.share_free >= 0.85
        return None

    def _verdict_on_list_mark(self) -> bool | None:
        written = [value for value in self.values if self.separator in value]
        if _parts_recur(written, self.separator, self.alone | {""}):
            return not self._is_qualified()
        if self._is_numbers():
            return None
        if self._has_long_tail() or (self.share_free >= 0.75 and len(self.joined) > 1):
            return True
        return None

    def _has_long_tail(self) -> bool:
        """Short lists from hundreds of tags. As classes, most rows would have one of their own."""
        are_short = self.uses.total() <= 6 * len(self.joined)
        mostly_unique = len(self.values) * 2 > sum(self.values.values())
        return len(self.joined) >= 100 and are_short and mostly_unique and self.share_free >= 0.6

    def _is_numbers(self) -> bool:
        return all(re.fullmatch(r"[\d.]+", part) for part in self.uses)

    def _is_qualified(self) -> bool:
        """`Yes, somewhat` and `No, somewhat`: written as prose, and what follows is only ever an addition."""
        is_prose = all(f"{self.separator} " in value for value in self.joined) and self.separator == ","
        additions = {part for parts in self.joined.values() for part in parts[1:]}
        return is_prose and not self._is_numbers() and not additions & (self.alone | self.moving)


def _parts(cell: str, separator: str) -> list[str]:
    return [part for piece in cell.split(separator) if (part := piece.strip())]


def _candidates(values: Collection[str]) -> list[str]:
    found = Counter(mark for value in values for mark in set(_CANDIDATE.findall(value)))
    return list(dict.fromkeys([*_LIST_MARKS, *(mark for mark, _ in found.most_common(_MAX_CANDIDATES)), " "]))


def _brackets_around(values: Collection[str]) -> str:
    """The brackets of lists such as `{a,b}`, `(a, b)` or `[a, b]`, if the column is written like that."""
    for brackets in _BRACKETS:
        enclosed = [value for value in values if value[:1] + value[-1:] == brackets]
        if len(enclosed) == len(values) and any("," in value for value in enclosed):
            # `(0, 5]` and `[5, 10]` are ranges of a measurement, in which no number stands alone.
            is_ranges = all(re.fullmatch(r".[-\d.]+, ?[-\d.]+.", value) for value in enclosed)
            return "" if is_ranges else brackets
    return ""
