"""Groups of near-duplicates: vectors that a chain of high cosines connects.

Comparing every two vectors takes time with the square of their number. So many vectors are first
clustered, and each is compared only with the members of its nearest few clusters.
"""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from glotfit.metrics.geometry import unit
from glotfit.progress import track
from glotfit.vectors import neighbors

MOST_EXACT_VECTORS = 20_000
# These are compared with all vectors, to see how many clusters a vector has to visit.
SAMPLE_VECTORS = 1000
WANTED_RECALL = 0.99

_SAMPLE_NEIGHBORS = 6
_FEWEST_VISITS = 4
_FEWEST_PAIRS_TO_REPORT = 20
_TRAINING_VECTORS_FOR_A_CLUSTER = 30
_MOST_WAITING_LINKS = 1 << 22
_ROUNDING = 1e-6  # equal vectors must pass a threshold of 1

# The positions of some vectors, and of those that they are to be compared with.
CandidateBlock = tuple[np.ndarray, np.ndarray]


def groups(vectors: np.ndarray, threshold: float, say: Callable[[str], None]) -> np.ndarray:
    """For each vector, a number that is equal for near-duplicates."""
    threshold -= _ROUNDING
    if len(vectors) <= MOST_EXACT_VECTORS:
        blocks = _all_with_all(len(vectors))
    else:
        blocks = _within_clusters(vectors, threshold, say)

    numbers = np.arange(len(vectors))
    waiting: list[np.ndarray] = []
    waiting_count = 0
    for block in track(blocks, "Comparing", len(blocks), "blocks"):
        for links in _links(vectors, block, threshold):
            waiting.append(links[:, numbers[links[0]] != numbers[links[1]]])
            waiting_count += waiting[-1].shape[1]
            if waiting_count > _MOST_WAITING_LINKS:  # a large group has very many
                numbers = _joined(numbers, waiting)
                waiting, waiting_count = [], 0
    return _joined(numbers, waiting) if waiting else numbers


def _links(vectors: np.ndarray, block: CandidateBlock, threshold: float) -> Iterator[np.ndarray]:
    """[2, links] arrays with the positions of vectors that are near enough."""
    visitors, members = block
    for columns in neighbors.slices(len(members), neighbors.BLOCK_COLUMNS):
        member_vectors = vectors[members[columns]]
        for rows in neighbors.slices(len(visitors), neighbors.BLOCK_ROWS):
            cosines = vectors[visitors[rows]] @ member_vectors.T
            near_rows, near_columns = np.divmod(np.flatnonzero(cosines >= threshold), len(member_vectors))
            yield np.stack([visitors[rows][near_rows], members[columns][near_columns]])


def _joined(numbers: np.ndarray, links: list[np.ndarray]) -> np.ndarray:
    """The groups' numbers once these links have joined some of them."""
    starts, ends = numbers[np.concatenate(links, axis=1)]
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(numbers), len(numbers)))
    _, components = connected_components(graph, directed=False)
    return np.asarray(components[numbers])


def _all_with_all(count: int) -> list[CandidateBlock]:
    positions = np.arange(count)
    return [
        (positions[: part.stop], positions[part]) for part in neighbors.slices(count, neighbors.BLOCK_COLUMNS)
    ]


def _within_clusters(
    vectors: np.ndarray, threshold: float, say: Callable[[str], None]
) -> list[CandidateBlock]:
    centres = _centres(vectors)
    needed = _visits_needed(vectors, centres, threshold)
    visits = _FEWEST_VISITS
    if len(needed):
        visits = max(visits, int(np.quantile(needed, WANTED_RECALL, method="higher")))
    if visits > len(centres) / 2:
        return _all_with_all(len(vectors))

    sample = f"an exact search from {SAMPLE_VECTORS:,} of the texts"
    recall = f"Its recall cannot be measured, as {sample} finds too few duplicates."
    if len(needed) >= _FEWEST_PAIRS_TO_REPORT:
        recall = f"Its recall is {(needed <= visits).mean():.3f}, against {sample}."
    say(f"The search compares each text with the nearest {visits} of {len(centres):,} clusters. {recall}")

    visited = neighbors.exact_search(vectors, centres, visits).positions  # a vector is a member of the first
    visitors = _by_cluster(visited, len(centres))
    members = _by_cluster(visited[:, :1], len(centres))
    return list(zip(visitors, members, strict=True))


def _centres(vectors: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    count = 2 * math.isqrt(len(vectors))
    sample = vectors[neighbors.fixed_positions(len(vectors), _TRAINING_VECTORS_FOR_A_CLUSTER * count)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of empty clusters
        clusters = KMeans(count, init="random", n_init=1, max_iter=5, random_state=0).fit(sample)
    return unit(clusters.cluster_centers_)


def _visits_needed(vectors: np.ndarray, centres: np.ndarray, threshold: float) -> np.ndarray:
    """For a sample of true pairs: how many clusters each vector must visit for the two to meet."""
    sample = neighbors.fixed_positions(len(vectors), SAMPLE_VECTORS)
    found = neighbors.exact_search(vectors[sample], vectors, _SAMPLE_NEIGHBORS)
    rows, columns = np.nonzero((found.cosines >= threshold) & (found.positions != sample[:, None]))
    first = vectors[sample[rows]] @ centres.T  # [pairs, clusters]
    second = vectors[found.positions[rows, columns]] @ centres.T

    def visits(visitor: np.ndarray, member: np.ndarray) -> np.ndarray:
        to_members_cluster = visitor[np.arange(len(member)), member.argmax(1)]
        return np.asarray((visitor >= to_members_cluster[:, None]).sum(1))

    return np.asarray(np.minimum(visits(first, second), visits(second, first)))


def _by_cluster(clusters: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` clusters, the rows of [vectors, clusters] that name it."""
    rows = np.argsort(clusters, axis=None, kind="stable") // clusters.shape[1]
    return np.split(rows, np.cumsum(np.bincount(clusters.ravel(), minlength=count))[:-1])
