"""Nearest neighbours by cosine: exactly, or among very many vectors through a FAISS index of known recall."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from glotfit.data.rows.cache import CACHE_FIX
from glotfit.progress import phase
from glotfit.storage import disk

# A block of cosines is then 8 MB: large enough for the matrix product to run at full speed.
BLOCK_ROWS = 512
BLOCK_COLUMNS = 4096

LEAST_INDEXED_VECTORS = 100_000
# These queries are searched exactly too, to measure the recall. So an index gains nothing for a few.
SAMPLE_QUERIES = 200
LEAST_INDEXED_QUERIES = 2 * SAMPLE_QUERIES
# Above the 0.95 that all queries should reach, as it is measured on a sample.
WANTED_RECALL = 0.98

_INDEX_FILE = "index.faiss"
_INDEX_CHECKSUM = "index.faiss.checksum"
_TRAINING_VECTORS_FOR_A_LIST = 50
_FEWEST_PROBES = 4
_ADDED_AT_ONCE = 1 << 15
_RESCORED_AT_ONCE = 1 << 14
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


def search(
    queries: np.ndarray,
    vectors: np.ndarray,
    count: int,
    folder: Path,
    threads: int,
    say: Callable[[str], None],
) -> Neighbors:
    """As `exact_search`, but through an index where that is faster. It then says what the recall is.

    The index is kept in `folder`, which must serve no other vectors.
    """
    if len(vectors) < LEAST_INDEXED_VECTORS or len(queries) < LEAST_INDEXED_QUERIES:
        return exact_search(queries, vectors, count)
    if find_spec("faiss") is None:
        say("Searching exactly. An index would be faster: pip install 'glotfit[index]'")
        return exact_search(queries, vectors, count)

    count = min(count, len(vectors))
    index = Index(vectors, folder, threads)
    recall = index.tune(queries[fixed_positions(len(queries), SAMPLE_QUERIES)], count)
    if recall < WANTED_RECALL:
        say("Searching exactly, as the index would miss too many of these queries' neighbours.")
        return exact_search(queries, vectors, count)
    say(
        f"Searching an index of {len(vectors):,} vectors. Its recall@{count} is {recall:.3f}, "
        f"against an exact search of {SAMPLE_QUERIES} of the queries."
    )
    return index.search(queries, count)


def recall_of(found: Neighbors, true: Neighbors) -> float:
    """The share of the true neighbours that were found. One that is just as near counts too."""
    return float((found.cosines >= true.cosines[:, -1:] - _TIE).mean())


class Index:
    """An inverted file: the vectors at 8 bits, in lists of similar ones. It is built once, and then read."""

    def __init__(self, vectors: np.ndarray, folder: Path, threads: int) -> None:
        import faiss

        faiss.omp_set_num_threads(threads)
        self._vectors = vectors
        self._index = _stored_index(folder) or _store_index(_build_index(vectors), folder)

    def tune(self, queries: np.ndarray, count: int) -> float:
        """Probe as few lists as give these queries the wanted recall. Returns the recall that was reached."""
        true = exact_search(queries, self._vectors, count)
        self._index.nprobe = _FEWEST_PROBES
        while True:
            recall = recall_of(self.search(queries, count), true)
            # Beyond a quarter of the lists, the matrix product of an exact search is faster.
            if recall >= WANTED_RECALL or 2 * self._index.nprobe > self._index.nlist / 4:
                return recall
            self._index.nprobe *= 2

    def search(self, queries: np.ndarray, count: int) -> Neighbors:
        """The index proposes candidates, and the stored vectors give their exact cosines."""
        found = Neighbors.none(len(queries), count)
        candidate_count = 2 * count + 10
        with phase("Searching", len(queries), "queries") as progress:
            for rows in slices(len(queries), max(1, _RESCORED_AT_ONCE // candidate_count)):
                _, candidates = self._index.search(queries[rows], candidate_count)
                candidates.sort(axis=1)  # so that the earlier one wins a tie
                cosines = np.einsum("qw,qcw->qc", queries[rows], self._vectors[candidates])
                cosines[candidates < 0] = -np.inf
                order = np.argsort(-cosines, axis=1, kind="stable")[:, :count]
                found.positions[rows] = np.take_along_axis(candidates, order, 1)
                found.cosines[rows] = np.take_along_axis(cosines, order, 1)
                progress.advance(len(candidates))
        # The lists that a query probed may hold fewer vectors than it asks for.
        short = np.flatnonzero(found.cosines[:, -1] == -np.inf)
        found.positions[short], found.cosines[short] = exact_search(queries[short], self._vectors, count)
        return found


def _stored_index(folder: Path) -> Any:
    """None if it is missing or damaged. FAISS itself would read most damage as other vectors."""
    import faiss

    path = folder / _INDEX_FILE
    with suppress(OSError, ValueError, RuntimeError):  # the last if another version of FAISS wrote it
        if int((folder / _INDEX_CHECKSUM).read_text()) == disk.checksum(path):
            return faiss.read_index(str(path))
    return None


def _store_index(index: Any, folder: Path) -> Any:
    import faiss

    content = faiss.serialize_index(index).data
    for name, stored in {_INDEX_FILE: content, _INDEX_CHECKSUM: b"%d" % zlib.crc32(content)}.items():
        with disk.writing(folder, CACHE_FIX), disk.new_file(folder / name, binary=True) as file:
            file.write(stored)
    return index


def _build_index(vectors: np.ndarray) -> Any:
    import faiss

    count, width = vectors.shape
    lists = math.isqrt(count)
    index: Any = faiss.index_factory(width, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    with phase("Building the index", count, "vectors") as progress:
        index.train(vectors[fixed_positions(count, _TRAINING_VECTORS_FOR_A_LIST * lists)])
        for rows in slices(count, _ADDED_AT_ONCE):
            index.add(vectors[rows])
            progress.advance(rows.stop - rows.start)
    return index
