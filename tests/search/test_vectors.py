"""Neighbours, the index, the cache, margins and groups, against plain calculations."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from glotfit.metrics.geometry import unit
from glotfit.vectors import duplicates, margin, neighbors
from glotfit.vectors.cache import cached_vectors


def clustered(count, seed=0, width=16):
    centres = np.random.default_rng(0).normal(size=(40, width))
    rng = np.random.default_rng(seed)
    vectors = centres[rng.integers(40, size=count)] + 0.4 * rng.normal(size=(count, width))
    return unit(vectors).astype(np.float32)


@pytest.mark.parametrize("seed", range(30))
def test_blocks_give_what_one_stable_sort_gives(seed, monkeypatch):
    monkeypatch.setattr(neighbors, "BLOCK_ROWS", 3)
    monkeypatch.setattr(neighbors, "BLOCK_COLUMNS", 7)
    rng = np.random.default_rng(seed)
    queries, vectors = (rng.integers(-2, 3, (rng.integers(1, 30), 3)).astype(np.float32) for _ in range(2))
    count = rng.integers(1, 12)
    ceilings = rng.integers(-3, 5, len(queries)) if seed % 2 else None
    products = queries @ vectors.T  # whole numbers, with many ties
    if seed % 2:
        products[products >= ceilings[:, None]] = -np.inf
    expected = np.argsort(-products, axis=1, kind="stable")[:, :count]

    found = neighbors.exact_search(queries, vectors, count, ceilings)
    np.testing.assert_array_equal(found.cosines, np.take_along_axis(products, expected, 1))
    filled = np.isfinite(found.cosines)
    np.testing.assert_array_equal(found.positions[filled], expected[filled])


def test_the_index_reaches_its_recall_and_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbors, "LEAST_INDEXED_VECTORS", 1000)
    vectors = clustered(6000)
    queries = clustered(500, seed=1)
    true = np.argsort(-queries @ vectors.T, axis=1)[:, :10]

    def search():
        said = []
        found = neighbors.search(queries, vectors, 10, tmp_path, 1, said.append)
        assert "an index of 6,000 vectors. Its recall@10 is" in said[0]
        assert np.mean([len(set(a) & set(b)) for a, b in zip(found.positions, true, strict=True)]) >= 9.5
        return found

    first = search()
    stored = (tmp_path / "index.faiss").read_bytes()
    # FAISS refuses the first, and would read the second as other vectors.
    for damaged in (stored[:999], stored[:-9000] + bytes(40) + stored[-8960:]):
        (tmp_path / "index.faiss").write_bytes(damaged)
        np.testing.assert_array_equal(search().positions, first.positions)
        assert (tmp_path / "index.faiss").read_bytes() == stored
    monkeypatch.setattr(neighbors, "_build_index", pytest.fail)
    np.testing.assert_array_equal(search().positions, first.positions)
    # More neighbours than the probed lists hold.
    assert len(set(neighbors.Index(vectors, tmp_path, 1).search(queries[:1], 3000).positions[0])) == 3000


def test_vectors_that_no_index_suits_are_searched_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbors, "LEAST_INDEXED_VECTORS", 1000)
    vectors = unit(np.random.default_rng(0).standard_normal((3000, 64), np.float32))
    said = []
    found = neighbors.search(vectors[:400], vectors, 10, tmp_path, 1, said.append)
    assert said[0].startswith("Searching exactly")
    np.testing.assert_array_equal(
        found.positions, neighbors.exact_search(vectors[:400], vectors, 10).positions
    )


def test_the_cache_embeds_only_new_texts_and_drops_an_earlier_state(tmp_path):
    def embedded(numbers, key="model"):
        asked = []

        def embed(positions):
            asked.extend(numbers[position] for position in positions)
            return (np.full(2, numbers[position]) for position in positions)

        stored = cached_vectors(key, [str(number) for number in numbers], 2, embed)
        assert stored.vectors[:, 0].tolist() == numbers
        return asked

    first = list(range(5000))
    assert embedded(first) == first
    assert embedded(first) == []
    assert embedded([-1, *first[::-1], -2]) == [-1, -2]
    (entry,) = (tmp_path / "cache/vectors").iterdir()
    assert embedded([7, -3, 7]) == [-3]
    assert embedded([7], key="another model") == [7]
    (entry / "vectors").write_bytes(bytes((entry / "vectors").stat().st_size))
    assert embedded([8, 7]) == [8]


def test_margins_follow_their_definition_and_no_text_is_paired_twice():
    sources, targets = clustered(60, seed=1), clustered(50, seed=2)
    cosines = sources @ targets.T
    means = np.sort(cosines, 1)[:, -4:].mean(1)[:, None] + np.sort(cosines, 0)[-4:].mean(0)
    found = margin.matches(
        neighbors.exact_search(sources, targets, 4), neighbors.exact_search(targets, sources, 4), 1.02
    )
    paired_sources, paired_targets, margins = map(list, zip(*found, strict=True))
    np.testing.assert_allclose(margins, (2 * cosines / means)[paired_sources, paired_targets], rtol=1e-5)
    assert margins == sorted(margins, reverse=True) and margins[-1] >= 1.02
    assert len(set(paired_sources)) == len(set(paired_targets)) == len(found) > 10


@pytest.mark.parametrize("most_exact", [10**6, 100])
def test_groups_are_the_connected_vectors(most_exact, monkeypatch):
    monkeypatch.setattr(duplicates, "MOST_EXACT_VECTORS", most_exact)
    monkeypatch.setattr(duplicates, "_MOST_WAITING_LINKS", 50)
    monkeypatch.setattr(neighbors, "BLOCK_COLUMNS", 700)
    vectors = clustered(2000)
    said = []
    groups = duplicates.groups(vectors, 0.96, said.append)
    near = vectors @ vectors.T >= 0.96 - 1e-6
    _, expected = connected_components(near)
    assert 500 < len(set(expected)) < 1800
    together = groups[:, None] == groups
    assert not (together & (expected[:, None] != expected)).any()
    np.fill_diagonal(near, False)
    assert together[near].mean() >= (0.98 if said else 1)
    assert ("Its recall is" in "".join(said)) == (most_exact == 100)
