"""Finding the items of a list again after some were changed, added, moved or removed, in linear time."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Sign(NamedTuple):
    """What an item is known by."""

    content: str  # Empty if it has none, which makes it the last choice for a changed item.
    frame: str  # What often stays when the content changes.


def matched(old: Sequence[Sign], new: Sequence[Sign], *, needs_frame: bool = False) -> dict[int, int]:
    """The position in `old` of each of `new` that is there, perhaps changed.

    This is Heckel's diff: items that occur once are matched first, and then their neighbours. What is left
    between two matches counts as changed, with `needs_frame` only where the frames agree.
    """
    if len(old) == len(new) == 1 and not needs_frame:
        return {0: 0}
    matching = _Matching(old, new)
    matching.match_unique(lambda sign: sign)
    matching.match_unique(lambda sign: sign.content)
    matching.match_neighbours()
    everything = range(len(old)), range(len(new))
    matching.match_in_order(*everything, lambda sign: sign)
    matching.match_in_order(*everything, lambda sign: sign.content)
    for step in (1, -1):
        matching.match_gaps(step, lambda sign: sign.frame)
    for step in () if needs_frame else (1, -1):
        matching.match_gaps(step, lambda sign: None)
    return matching.pairs


class _Matching:
    def __init__(self, old: Sequence[Sign], new: Sequence[Sign]) -> None:
        self._old = old
        self._new = new
        self.pairs: dict[int, int] = {}
        self._free = set(range(len(old)))
        self._ends = {-1: -1, len(new): len(old)}  # The two lists begin and end together.

    def _pair(self, new_at: int, old_at: int) -> None:
        self.pairs[new_at] = old_at
        self._free.remove(old_at)

    def _partner(self, new_at: int) -> int | None:
        return self.pairs.get(new_at, self._ends.get(new_at))

    def match_unique(self, key: Callable[[Sign], Hashable]) -> None:
        old_counts, new_counts = Counter(map(key, self._old)), Counter(map(key, self._new))
        olds = [at for at, sign in enumerate(self._old) if old_counts[key(sign)] == 1]
        news = [at for at, sign in enumerate(self._new) if new_counts[key(sign)] == 1]
        self.match_in_order(olds, news, key)

    def match_neighbours(self) -> None:
        for step in (1, -1):
            for at in range(len(self._new))[::step]:
                partner = self._partner(at - step)
                if at in self.pairs or partner is None or partner + step not in self._free:
                    continue
                if self._old[partner + step].content == self._new[at].content:
                    self._pair(at, partner + step)

    def match_in_order(
        self, olds: Iterable[int], news: Iterable[int], key: Callable[[Sign], Hashable]
    ) -> None:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for at in olds:
            if at in self._free:
                waiting[key(self._old[at])].append(at)
        for at in news:
            if at not in self.pairs and (queue := waiting.get(key(self._new[at]))):
                self._pair(at, queue.popleft())

    def match_gaps(self, step: int, key: Callable[[Sign], Hashable]) -> None:
        """Each run of new items with the old ones after the match before it, or before the one after it."""
        positions = range(len(self._new))[::step]
        runs = [list(run) for is_paired, run in groupby(positions, self.pairs.__contains__) if not is_paired]
        for run in runs:
            olds = []
            at = self._partner(run[0] - step)
            while at is not None and (at := at + step) in self._free:
                olds.append(at)
            self.match_in_order(sorted(olds, key=lambda at: not self._old[at].content), run, key)


def interleaved(base: Sequence[Item], other: Iterable[Item]) -> list[Item]:
    """`base`, with each item that only `other` has after the one that it follows there."""
    known = set(base)
    followers: dict[Item | None, list[Item]] = defaultdict(list)
    last = None
    for item in other:
        if item in known:
            last = item
        else:
            followers[last].append(item)
    return followers[None] + [each for item in base for each in (item, *followers.get(item, ()))]
