"""Exact nearest neighbours, a block of the matrix of cosines at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glotfit.progress import phase

# A block of cosines is then 8 MB: large enough for the matrix product to run at full speed.
BLOCK_ROWS = 512
BLOCK_COLUMNS = 4096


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


def nearest(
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
                best = _merged(best, cosines, columns.start)
            found.positions[rows], found.cosines[rows] = best
            progress.advance(rows.stop - rows.start)
    return found


def _merged(best: Neighbors, cosines: np.ndarray, first_position: int) -> Neighbors:
    """The best among those so far and a block of further ones, [queries, vectors]."""
    queries, count = best.cosines.shape
    # Only a few cells beat a query's worst neighbour so far, and only those are sorted.
    floors = best.cosines[:, -1:]
    if first_position == 0 and cosines.shape[1] > count:
        floors = np.nextafter(np.partition(cosines, -count, axis=1)[:, [-count]], -np.inf)
    new_rows, new_columns = np.divmod(np.flatnonzero(cosines > floors), cosines.shape[1])

    rows = np.concatenate([np.arange(queries).repeat(count), new_rows])
    positions = np.concatenate([best.positions.ravel(), first_position + new_columns])
    values = np.concatenate([best.cosines.ravel(), cosines[new_rows, new_columns]])
    order = np.lexsort((-values, rows))  # it is stable
    starts = np.searchsorted(rows[order], np.arange(queries))
    kept = order[starts[:, None] + np.arange(count)]
    return Neighbors(positions[kept], values[kept])
