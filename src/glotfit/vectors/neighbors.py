"""Nearest neighbours by cosine: exactly, or among very many vectors through an index of known recall."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from glotfit.metrics.geometry import unit
from glotfit.progress import phase

# A block of cosines is then 8 MB: large enough for the matrix product to run at full speed.
BLOCK_ROWS = 512
BLOCK_COLUMNS = 4096

LEAST_INDEXED_VECTORS = 100_000
# Building an index costs as much as searching exactly for a few thousand queries.
LEAST_INDEXED_QUERIES = 4000
# These are searched exactly too, to measure the recall.
SAMPLE_QUERIES = 200
# Above the 0.95 that all queries should reach, as it is measured on a sample.
WANTED_RECALL = 0.98

_TRAINING_VECTORS_FOR_A_LIST = 50
_K_MEANS_ROUNDS = 8
_QUERIES_AT_ONCE = 1 << 14
_TIE = 1e-5


class Neighbors(NamedTuple):
    """Both are [queries, count], the nearest first. A place that no vector fills has a cosine of -inf."""

    positions: np.ndarray
    cosines: np.ndarray

    @classmethod
    def none(cls, queries: int, count: int) -> "Neighbors":
        return cls(np.zeros((queries, count), np.int64), np.full((queries, count), -np.inf, np.float32))


def slices(count: int, size: int) -> Iterator[slice]:
    """Slices of `size` that cover `range(count)`."""
    for first in range(0, count, size):
        yield slice(first, min(first + size, count))


def fixed_positions(count: int, size: int) -> np.ndarray:
    """A sorted sample of `range(count)` that is the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(size, count), replace=False))


def exact_search(
    queries: np.ndarray, vectors: np.ndarray, count: int, ceilings: np.ndarray | None = None
) -> Neighbors:
    """The `count` nearest vectors of each query, or all if there are fewer. The earlier one wins a tie.

    With `ceilings`, a vector counts only if its cosine is below the query's ceiling.
    """
    count = min(count, len(vectors))
    found = Neighbors.none(len(queries), count)
    with phase("Searching", len(queries), "queries") as progress:
        for rows in slices(len(queries), BLOCK_ROWS):
            best = Neighbors.none(rows.stop - rows.start, count)
            for columns in slices(len(vectors), BLOCK_COLUMNS):
                cosines = queries[rows] @ vectors[columns].T
                if ceilings is not None:
                    cosines[cosines >= ceilings[rows, None]] = -np.inf
                best = _merged(best, cosines, np.arange(columns.start, columns.stop))
            found.positions[rows], found.cosines[rows] = best
            progress.advance(rows.stop - rows.start)
    return found


def _merged(best: Neighbors, cosines: np.ndarray, further: np.ndarray) -> Neighbors:
    """The best among those so far and a block of `further` ones, whose cosines are [queries, further]."""
    queries, count = best.cosines.shape
    # Only a few cells beat a query's worst neighbour so far, and only those are sorted.
    floors = best.cosines[:, -1:]
    if cosines.shape[1] > count and np.isneginf(floors).all():
        floors = np.nextafter(np.partition(cosines, -count, axis=1)[:, [-count]], -np.inf)
    new_rows, new_columns = np.divmod(np.flatnonzero(cosines > floors), cosines.shape[1])

    rows = np.concatenate([np.arange(queries).repeat(count), new_rows])
    positions = np.concatenate([best.positions.ravel(), further[new_columns]])
    values = np.concatenate([best.cosines.ravel(), cosines[new_rows, new_columns]])
    order = np.lexsort((-values, rows))  # it is stable
    starts = np.searchsorted(rows[order], np.arange(queries))
    kept = order[starts[:, None] + np.arange(count)]
    return Neighbors(positions[kept], values[kept])


def search(queries: np.ndarray, vectors: np.ndarray, count: int, say: Callable[[str], None]) -> Neighbors:
    """As `exact_search`, but through an inverted file where that is faster. It then says its recall."""
    if len(vectors) < LEAST_INDEXED_VECTORS or len(queries) < LEAST_INDEXED_QUERIES:
        return exact_search(queries, vectors, count)

    count = min(count, len(vectors))
    index = InvertedFile(vectors)
    probes, recall = index.probes_for(queries[fixed_positions(len(queries), SAMPLE_QUERIES)], count)
    # Beyond a quarter of the lists, the one matrix product of an exact search is faster.
    if probes > len(index.centres) / 4:
        say("Searching exactly, as an index would miss too many of these queries' neighbours.")
        return exact_search(queries, vectors, count)
    say(
        f"Searching an index of {len(vectors):,} vectors. Its recall@{count} is {recall:.3f}, "
        f"against an exact search of {SAMPLE_QUERIES} of the queries."
    )
    return index.search(queries, count, probes)


def recall_of(found: Neighbors, true: Neighbors) -> float:
    """The share of the true neighbours that were found. One that is just as near counts too."""
    return float((found.cosines >= true.cosines[:, -1:] - _TIE).mean())


class InvertedFile:
    """The vectors in lists of similar ones. All the queries that probe a list meet it in one product."""

    def __init__(self, vectors: np.ndarray) -> None:
        lists = math.isqrt(len(vectors))
        self._vectors = vectors
        with phase("Building the index"):
            sample = vectors[fixed_positions(len(vectors), _TRAINING_VECTORS_FOR_A_LIST * lists)]
            self.centres = _spherical_k_means(sample, lists)
            self._list_of = _nearest_centres(vectors, self.centres)

    def probes_for(self, queries: np.ndarray, count: int) -> tuple[int, float]:
        """The fewest lists to probe that give these queries the wanted recall, and the recall with those."""
        true = exact_search(queries, self._vectors, count)
        rank_of_list = np.argsort(np.argsort(-queries @ self.centres.T, axis=1), axis=1)
        needed = 1 + np.take_along_axis(rank_of_list, self._list_of[true.positions], 1)
        probes = int(np.quantile(needed, WANTED_RECALL, method="higher"))
        return probes, float((needed <= probes).mean())

    def search(self, queries: np.ndarray, count: int, probes: int) -> Neighbors:
        found = Neighbors.none(len(queries), count)
        members = _members(self._list_of, len(self.centres))
        with phase("Searching", len(queries), "queries") as progress:
            for rows in slices(len(queries), _QUERIES_AT_ONCE):
                probed = np.argpartition(-queries[rows] @ self.centres.T, probes - 1, axis=1)[:, :probes]
                for own, visits in zip(members, _members(probed.ravel(), len(self.centres)), strict=True):
                    self._compare(queries, rows.start + visits // probes, own, found)
                progress.advance(len(probed))
        # The lists that a query probed may hold fewer vectors than it asks for.
        short = np.flatnonzero(found.cosines[:, -1] == -np.inf)
        found.positions[short], found.cosines[short] = exact_search(queries[short], self._vectors, count)
        return found

    def _compare(
        self, queries: np.ndarray, asking: np.ndarray, members: np.ndarray, found: Neighbors
    ) -> None:
        for columns in slices(len(members), BLOCK_COLUMNS):
            vectors = self._vectors[members[columns]]
            for part in slices(len(asking), BLOCK_ROWS):
                rows = asking[part]
                best = Neighbors(found.positions[rows], found.cosines[rows])
                best = _merged(best, queries[rows] @ vectors.T, members[columns])
                found.positions[rows], found.cosines[rows] = best


def _members(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below `count`, the positions that have it."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=count))[:-1])


def _nearest_centres(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [(vectors[rows] @ centres.T).argmax(1) for rows in slices(len(vectors), BLOCK_COLUMNS)]
    )


def _spherical_k_means(vectors: np.ndarray, count: int) -> np.ndarray:
    centres = vectors[fixed_positions(len(vectors), count)]
    for _ in range(_K_MEANS_ROUNDS):
        centres = unit(
            np.stack([vectors[own].sum(0) for own in _members(_nearest_centres(vectors, centres), count)])
        )
    return centres
