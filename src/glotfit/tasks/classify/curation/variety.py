"""Choosing a few vectors that stand for many, and sharing places among groups."""

import heapq
import math

import numpy as np

from glotfit.metrics.geometry import unit

# The similarities of all pairs among this many take 64 MB.
MOST_COMPARED = 4096


def ranks_in_groups(groups: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Each item's place in its own group, from 0 for the highest priority."""
    order = np.lexsort((-priorities, groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def in_turns(groups: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """The items' positions in the order in which they are taken if each group in turn takes its best."""
    return np.lexsort((-priorities, ranks_in_groups(groups, priorities)))


def representatives(
    vectors: np.ndarray, weights: np.ndarray, groups: np.ndarray, counts: dict[int, int]
) -> np.ndarray:
    """The positions of `counts[group]` items of each group, such that the weighty items have one near them.

    `vectors` is [items, width]. A group avoids what earlier groups have covered, such as translations.
    The groups take turns in the result, and each begins with the item that stands for most.
    """
    centred = vectors - vectors.mean(0)
    units = unit(centred)
    chosen: list[int] = []
    turns: list[float] = []
    for group, count in counts.items():
        members = np.flatnonzero(groups == group)
        parts = math.ceil(len(members) / MOST_COMPARED)
        for part in range(parts):
            items = members[part::parts]
            wanted = len(range(part, count, parts))
            covered = (units[items] @ units[chosen].T).max(1, initial=0)
            chosen += items[_cover(units[items], weights[items], covered, wanted)].tolist()
            turns += [(turn + 0.5) / wanted for turn in range(wanted)]
    return np.array(chosen, np.int64)[np.argsort(turns, kind="stable")]


def _cover(units: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> list[int]:
    """Greedy facility location: raise the weighted sum of each item's cosine to its nearest chosen one."""
    cosines = units @ units.T
    weights = weights.astype(cosines.dtype)

    def gain(item: int) -> float:
        return float((cosines[item] - covered).clip(0) @ weights)

    # A gain only shrinks as more is covered, so only the best one has to be kept up to date.
    queue = [(-gain(item), item) for item in range(len(units))]
    heapq.heapify(queue)
    chosen: list[int] = []
    while len(chosen) < count:
        _, item = heapq.heappop(queue)
        best = heapq.heappushpop(queue, (-gain(item), item))
        if best[1] == item:
            chosen.append(item)
            covered = np.maximum(covered, cosines[item])
        else:
            heapq.heappush(queue, best)
    return chosen
