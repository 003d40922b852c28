"""Each vector's nearest among the others, in a time that grows with their number and not with its square.

Many vectors are halved again and again along random directions, and compared only within the parts: a random
projection forest. The halves are equal, so the time is the same even if all vectors form one cluster.
"""

from collections.abc import Iterator

import numpy as np

from glotfit.progress import track
from glotfit.vectors.neighbors import Neighbors, exact_search

MOST_EXACT_VECTORS = 16_000
LEAF_VECTORS = 512
TREES = 8


def nearest_others(vectors: np.ndarray, count: int, kinds: np.ndarray) -> Neighbors:
    """The `count` nearest of each vector's own kind. A place that none fills has a cosine of -inf."""
    found = Neighbors.none(len(vectors), count)
    order = np.argsort(kinds, kind="stable")
    order = order[np.bincount(kinds)[kinds[order]] > 1]
    for members in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        if len(members) > MOST_EXACT_VECTORS:
            _search_forest(vectors, members, found)
        elif len(members) > LEAF_VECTORS:
            own = without_selves(exact_search(vectors[members], vectors[members], count + 1))
            found.positions[members], found.cosines[members] = members[own.positions], own.cosines
        elif len(members):
            _search_leaf(vectors, members, found)
    return found


def without_selves(found: Neighbors) -> Neighbors:
    """Of a search of some vectors among themselves, with one neighbour fewer."""
    is_self = found.positions == np.arange(len(found.positions))[:, None]
    columns = np.argsort(is_self, axis=1, kind="stable")[:, :-1]
    return Neighbors(*(np.take_along_axis(array, columns, 1) for array in found))


def _search_forest(vectors: np.ndarray, members: np.ndarray, found: Neighbors) -> None:
    random = np.random.default_rng(0)
    for _ in track(range(TREES), "Comparing", TREES, "rounds"):
        for leaf in _leaves(vectors, members, random):
            _search_leaf(vectors, leaf, found)


def _leaves(vectors: np.ndarray, members: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    if len(members) <= LEAF_VECTORS:
        yield members
        return
    # A line through two of them follows the directions in which they differ most.
    one, other = random.choice(members, 2, replace=False)
    direction = vectors[one] - vectors[other]
    blocks = np.array_split(members, len(members) // LEAF_VECTORS)
    heights = np.concatenate([vectors[block] @ direction for block in blocks])
    # Shuffled, so that each tree divides equal vectors in another way.
    shuffled = random.permutation(len(members))
    order = shuffled[np.argpartition(heights[shuffled], len(members) // 2)]
    for half in np.array_split(members[order], 2):
        yield from _leaves(vectors, half, random)


def _search_leaf(vectors: np.ndarray, members: np.ndarray, found: Neighbors) -> None:
    """Compare the members with each other, and keep in `found` whichever are nearer."""
    count = found.positions.shape[1]
    own = vectors[members]
    cosines = own @ own.T
    np.fill_diagonal(cosines, -np.inf)
    known = Neighbors(found.positions[members], found.cosines[members])
    known.cosines[np.isin(known.positions, members, kind="sort")] = -np.inf  # or they would count twice

    cosines = np.hstack([known.cosines, cosines])
    best = np.argpartition(cosines, -count, axis=1)[:, -count:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(cosines, best, 1), axis=1), 1)
    old = np.take_along_axis(known.positions, best.clip(max=count - 1), 1)
    found.positions[members] = np.where(best < count, old, members[(best - count).clip(0)])
    found.cosines[members] = np.take_along_axis(cosines, best, 1)
