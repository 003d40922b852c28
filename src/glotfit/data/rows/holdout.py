"""Chooses validation rows: a seeded, stratified tenth, or folds. Related rows stay on one side."""

from collections.abc import Callable, Sequence

import numpy as np

from glotfit.data.rows.tally import Integers, Tally

MAX_ROWS = 10_000
_SEVERAL_ROWS = 3

# Given each cluster's turn and label, it gives their positions in the order of the turns.
TieBreaker = Callable[[Integers, Integers, np.random.Generator], Integers]


def quota(rows: int) -> int:
    """How many of so many rows are held out."""
    if rows < 10:
        return 0
    return min((rows + 5) // 10, MAX_ROWS)


def seeded_generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(seed % 2**64)


def held_rows(
    tally: Tally,
    labels: Integers,
    languages: Integers,
    seed: int,
    *,
    grouped: bool,
    break_ties: TieBreaker | None = None,
) -> list[int]:
    """Indexes of the validation rows. `grouped` says that the user named the groups.

    Where strata have an equal claim to the last places, the seed decides, or else `break_ties`.
    """
    wanted = quota(tally.size)
    if not wanted:
        return []
    clusters = _clusters(tally, labels, grouped)  # [rows]
    _, first_rows, sizes = np.unique(clusters, return_index=True, return_counts=True)  # [clusters]
    cluster_labels = labels[first_rows]
    strata = _strata(cluster_labels, languages[first_rows])

    # The clusters, stratum by stratum, and shuffled within each.
    generator = seeded_generator(seed)
    order = generator.permutation(len(first_rows))
    order = order[np.argsort(strata[order], kind="stable")]
    turns = _turns(strata[order], sizes[order])

    # A label keeps at least one cluster to be learnt from.
    _, last_of_label = np.unique(cluster_labels[order][::-1], return_index=True)
    if len(last_of_label) <= len(order) / 2:
        turns[len(order) - 1 - last_of_label] = np.inf

    by_turn = (break_ties or _with_seeded_ties)(turns, cluster_labels[order], generator)
    queue = order[by_turn][: np.isfinite(turns).sum()]
    held_clusters = _fill(queue, sizes, wanted, tally.size)
    if tally.hashes("found").any():
        held_clusters = _with_every_common_label(held_clusters, queue, sizes, cluster_labels, wanted)
    return np.flatnonzero(np.isin(clusters, held_clusters)).tolist()


def fold_of_rows(
    tally: Tally, labels: Integers, languages: Integers, seed: int, folds: int, *, grouped: bool
) -> Integers:
    """Each row's fold, from 0. With fewer unrelated rows than folds, the last folds stay empty."""
    clusters = _clusters(tally, labels, grouped)  # [rows]
    _, first_rows, sizes = np.unique(clusters, return_index=True, return_counts=True)  # [clusters]
    strata = _strata(labels[first_rows], languages[first_rows])
    lots = seeded_generator(seed).permutation(len(sizes))
    # Stratum by stratum, and the large clusters first, so that the small ones can even out the folds.
    order = np.lexsort((lots, -sizes, strata))

    fold_of_cluster = np.empty(len(sizes), np.int32)
    rows_in_fold = [0] * folds
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        rows_of_stratum = [0] * folds
        for cluster, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            _, _, emptiest = min(zip(rows_of_stratum, rows_in_fold, range(folds), strict=True))
            fold_of_cluster[cluster] = emptiest
            rows_of_stratum[emptiest] += size
            rows_in_fold[emptiest] += size
    return fold_of_cluster[clusters]


def _strata(labels: Integers, languages: Integers) -> Integers:
    strata = labels.astype(np.int64) << 32 | languages
    # Combinations of many labels are mostly unique, and strata of one row would all stay in training.
    for coarser in (labels, languages):
        if len(np.unique(strata)) > len(strata) / 4:
            strata = coarser.astype(np.int64)
    return strata


def _turns(strata: Integers, sizes: Integers) -> Integers:
    """How far through its stratum each cluster lies. Taking them in this order keeps every share even."""
    _, starts, stratum_of = np.unique(strata, return_index=True, return_inverse=True)
    rows_before = np.cumsum(sizes) - sizes
    rows_before_in_stratum = rows_before - rows_before[starts][stratum_of]
    stratum_rows = np.add.reduceat(sizes, starts)[stratum_of]
    return (rows_before_in_stratum + sizes / 2) / stratum_rows


def _with_seeded_ties(turns: Integers, labels: Integers, generator: np.random.Generator) -> Integers:
    """Positions in the order of `turns`. A tie goes to the label with fewest turns, and then by lot."""
    lots = generator.permutation(len(turns))
    by_label = np.lexsort((lots, turns, labels))
    sorted_labels = labels[by_label]
    earlier_turns = np.empty(len(turns), np.int64)
    earlier_turns[by_label] = np.arange(len(turns)) - np.searchsorted(sorted_labels, sorted_labels)
    return np.lexsort((lots, earlier_turns, turns))


def _fill(queue: Integers, sizes: Integers, wanted: int, rows: int) -> Integers:
    """The first clusters of the queue that come nearest to the wanted number of rows."""
    fitting = queue[sizes[queue] <= min(1.5 * wanted, MAX_ROWS)]
    if not len(fitting):
        smallest = queue[np.argsort(sizes[queue], kind="stable")[:1]]
        return smallest[sizes[smallest] <= min(rows / 2, MAX_ROWS)]
    total = np.cumsum(sizes[fitting])
    return fitting[(total - sizes[fitting] / 2 <= wanted) & (total <= MAX_ROWS)]


def _with_every_common_label(
    held: Integers, queue: Integers, sizes: Integers, labels: Integers, wanted: int
) -> Integers:
    """A few groups can fill a small quota. A label whose share of it is several rows still gets one."""
    shares = np.bincount(labels, sizes) * wanted / sizes.sum()
    fitting = queue[sizes[queue] <= 1.5 * wanted]
    lacking = fitting[(shares[labels[fitting]] >= _SEVERAL_ROWS) & ~np.isin(labels[fitting], labels[held])]
    _, first_of_label = np.unique(labels[lacking], return_index=True)
    return np.concatenate([held, lacking[first_of_label]])


def _clusters(tally: Tally, labels: Integers, grouped: bool) -> Integers:
    """Numbers from 0, equal for rows that a text or a group links, directly or through other rows."""
    rows = np.arange(tally.size, dtype=np.int32)
    texts = np.concatenate([tally.hashes("text"), tally.hashes("target")])
    links = [_links(texts, np.resize(rows, len(texts))), group_links(tally.hashes("found"))]
    own_links = group_links(tally.hashes("group"))
    if grouped or are_translations(own_links, labels):
        links.append(own_links)
    if not grouped and _share_first_texts(tally):
        links.append(_links(tally.hashes("first"), rows))
    return components(links, tally.size)


def group_links(groups: Integers) -> Integers:
    """[2, links] that chain together the rows of each group. 0 stands for no group."""
    return _links(groups[groups != 0], np.flatnonzero(groups))


def are_translations(links: Integers, labels: Integers) -> bool:
    """Translations have the same label. If these rows do not, their equal ids or places are a coincidence."""
    return bool((labels[links[0]] == labels[links[1]]).sum() >= 0.9 * links.shape[1])


def components(all_links: Sequence[Integers], rows: int) -> Integers:
    """Numbers from 0, equal for rows that these [2, links] arrays connect."""
    links = np.concatenate(all_links, axis=1)
    if not links.shape[1]:
        return np.arange(rows, dtype=np.int32)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def _share_first_texts(tally: Tally) -> bool:
    """Whether the rows are pairs, and those of one premise or query are few enough to be held out together.

    Split up, a premise's training rows would have exactly the labels that its validation row lacks.
    """
    firsts = tally.hashes("first")
    if len(firsts) < tally.size:
        return False
    _, counts = np.unique(firsts, return_counts=True)
    return bool(counts.max() <= quota(tally.size) / 2)


def _links(keys: Integers, rows: Integers) -> Integers:
    """Pairs of rows that chain together all rows with an equal key: [2, links]."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    rows = rows[order]
    same = keys[1:] == keys[:-1]
    return np.stack([rows[:-1][same], rows[1:][same]])
