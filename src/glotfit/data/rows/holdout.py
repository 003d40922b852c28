"""Chooses validation rows: a seeded, stratified tenth, with related rows kept on one side."""

import numpy as np

from glotfit.data.rows.tally import Integers, Tally

_MAX_ROWS = 10_000
_RUNS = 4
_MIN_RUN = 100


def quota(rows: int) -> int:
    return 0 if rows < 10 else min((rows + 5) // 10, _MAX_ROWS)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed % 2**64)


def held_runs(rows: int, seed: int) -> list[int]:
    """For running text: a few unbroken runs of documents, one in each stretch of the corpus."""
    wanted, generator = quota(rows), _generator(seed)
    runs = max(1, min(_RUNS, wanted // _MIN_RUN))
    held: list[int] = []
    for run in range(runs):
        size = (wanted + run) // runs
        start = rows * run // runs + int(generator.integers(rows // runs - size + 1))
        held += range(start, start + size)
    return held


def held_rows(tally: Tally, labels: Integers, languages: Integers, seed: int, *, grouped: bool) -> list[int]:
    """Indexes of the validation rows. `grouped` says that the user named the groups."""
    wanted = quota(tally.size)
    if not wanted:
        return []
    clusters = _clusters(tally, labels, grouped)
    _, first, sizes = np.unique(clusters, return_index=True, return_counts=True)
    strata = labels[first].astype(np.int64) << 32 | languages[first]
    # Combinations of many labels are mostly unique, and strata of one row would all stay in training.
    for coarser in (labels[first], languages[first]):
        if len(np.unique(strata)) > len(first) / 4:
            strata = coarser.astype(np.int64)
    order = _generator(seed).permutation(len(first))
    order = order[np.argsort(strata[order], kind="stable")]
    turn = _turns(strata[order], sizes[order])
    # A label keeps at least one cluster to be learnt from.
    _, kept = np.unique(labels[first][order][::-1], return_index=True)
    if len(kept) <= len(first) / 2:
        turn[len(order) - 1 - kept] = np.inf
    queue = order[np.argsort(turn, kind="stable")][: np.isfinite(turn).sum()]
    return np.flatnonzero(np.isin(clusters, _fill(queue, sizes, wanted, tally.size))).tolist()


def _turns(strata: Integers, sizes: Integers) -> Integers:
    """How far through its stratum each cluster lies. Taking them in this order keeps every share even."""
    _, starts, inverse = np.unique(strata, return_index=True, return_inverse=True)
    before = np.cumsum(sizes) - sizes
    return (before - before[starts][inverse] + sizes / 2) / np.add.reduceat(sizes, starts)[inverse]


def _fill(queue: Integers, sizes: Integers, wanted: int, rows: int) -> Integers:
    """The first clusters of the queue that come nearest to the wanted number of rows."""
    fitting = queue[sizes[queue] <= min(1.5 * wanted, _MAX_ROWS)]
    if not len(fitting):
        smallest = queue[np.argsort(sizes[queue], kind="stable")[:1]]
        return smallest[sizes[smallest] <= min(rows / 2, _MAX_ROWS)]
    total = np.cumsum(sizes[fitting])
    return fitting[(total - sizes[fitting] / 2 <= wanted) & (total <= _MAX_ROWS)]


def _clusters(tally: Tally, labels: Integers, grouped: bool) -> Integers:
    """Numbers from 0, equal for rows that a text or a group links, directly or through other rows."""
    rows = np.arange(tally.size, dtype=np.int32)
    texts = np.concatenate([tally.hashes("text"), tally.hashes("target")])
    links = [_links(texts, np.resize(rows, len(texts)))]
    groups = tally.hashes("group")
    group_links = _links(groups[groups != 0], rows[groups != 0])
    # Translations have the same label. If these do not, their equal ids or places are a coincidence.
    if grouped or (labels[group_links[0]] == labels[group_links[1]]).sum() >= 0.9 * group_links.shape[1]:
        links.append(group_links)
    edges = np.concatenate(links, axis=1)
    if not edges.shape[1]:
        return rows
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(tally.size, tally.size))
    return np.asarray(connected_components(graph, directed=False)[1])


def _links(keys: Integers, rows: Integers) -> Integers:
    """Pairs of rows that chain together all rows with an equal key; shape (2, links)."""
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], rows[order]
    same = keys[1:] == keys[:-1]
    return np.stack([rows[:-1][same], rows[1:][same]])
