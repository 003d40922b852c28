"""Nearest neighbours among very many vectors: an inverted file from FAISS, tuned to a measured recall."""

import math
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from glotfit.data.rows.cache import CACHE_FIX
from glotfit.progress import phase
from glotfit.storage import disk
from glotfit.vectors import exact
from glotfit.vectors.cache import Stored
from glotfit.vectors.exact import Neighbors

LEAST_INDEXED_VECTORS = 100_000
# These queries are searched exactly too, to measure the recall. So an index gains nothing for a few.
SAMPLE_QUERIES = 200
LEAST_INDEXED_QUERIES = 2 * SAMPLE_QUERIES
# Above the 0.95 that all queries should reach, as it is measured on a sample.
WANTED_RECALL = 0.98

_FILE = "index.faiss"
_TRAINING_VECTORS_FOR_A_LIST = 50
_FEWEST_PROBES = 4
_ADDED_AT_ONCE = 1 << 15
_RESCORED_AT_ONCE = 1 << 14
_TIE = 1e-5


def neighbors(
    queries: np.ndarray, stored: Stored, count: int, threads: int, say: Callable[[str], None]
) -> Neighbors:
    """As `exact.nearest`, but through an index where that is faster. It then says what the recall is."""
    vectors = stored.vectors
    if len(vectors) < LEAST_INDEXED_VECTORS or len(queries) < LEAST_INDEXED_QUERIES:
        return exact.nearest(queries, vectors, count)
    if find_spec("faiss") is None:
        say("Searching exactly. An index would be faster: pip install 'glotfit[index]'")
        return exact.nearest(queries, vectors, count)

    count = min(count, len(vectors))
    index = Index(stored, threads)
    recall = index.tune(queries[exact.fixed_positions(len(queries), SAMPLE_QUERIES)], count)
    if recall < WANTED_RECALL:
        say("Searching exactly, as the index would miss too many of these queries' neighbours.")
        return exact.nearest(queries, vectors, count)
    say(
        f"Searching an index of {len(vectors):,} vectors. Its recall@{count} is {recall:.3f}, "
        f"against an exact search of {SAMPLE_QUERIES} of the queries."
    )
    return index.nearest(queries, count)


def recall_of(found: Neighbors, true: Neighbors) -> float:
    """The share of the true neighbours that were found. One that is just as near counts too."""
    return float((found.cosines >= true.cosines[:, -1:] - _TIE).mean())


class Index:
    """The vectors at 8 bits, in lists of similar ones. It is built once, and kept beside the vectors."""

    def __init__(self, stored: Stored, threads: int) -> None:
        import faiss

        faiss.omp_set_num_threads(threads)
        self._vectors = stored.vectors
        self._index: Any = None
        path = stored.folder / _FILE
        with suppress(RuntimeError):  # it is missing or damaged
            self._index = faiss.read_index(str(path))
        if self._index is None or self._index.ntotal != len(self._vectors):
            self._index = _built(self._vectors)
            with disk.writing(path, CACHE_FIX), disk.new_file(path, binary=True) as file:
                file.write(faiss.serialize_index(self._index).data)

    def tune(self, queries: np.ndarray, count: int) -> float:
        """Probe as few lists as give these queries the wanted recall. Returns the recall that was reached."""
        true = exact.nearest(queries, self._vectors, count)
        self._index.nprobe = _FEWEST_PROBES
        while True:
            recall = recall_of(self.nearest(queries, count), true)
            # Beyond a quarter of the lists, the matrix product of an exact search is faster.
            if recall >= WANTED_RECALL or 2 * self._index.nprobe > self._index.nlist / 4:
                return recall
            self._index.nprobe *= 2

    def nearest(self, queries: np.ndarray, count: int) -> Neighbors:
        """The index proposes candidates, and the stored vectors give their exact cosines."""
        found = Neighbors.none(len(queries), count)
        candidate_count = 2 * count + 10
        with phase("Searching", len(queries), "queries") as progress:
            for rows in exact.slices(len(queries), max(1, _RESCORED_AT_ONCE // candidate_count)):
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
        found.positions[short], found.cosines[short] = exact.nearest(queries[short], self._vectors, count)
        return found


def _built(vectors: np.ndarray) -> Any:
    import faiss

    count, width = vectors.shape
    lists = math.isqrt(count)
    index: Any = faiss.index_factory(width, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    with phase("Building the index", count, "vectors") as progress:
        index.train(vectors[exact.fixed_positions(count, _TRAINING_VECTORS_FOR_A_LIST * lists)])
        for rows in exact.slices(count, _ADDED_AT_ONCE):
            index.add(vectors[rows])
            progress.advance(rows.stop - rows.start)
    return index
