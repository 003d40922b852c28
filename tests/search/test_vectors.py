"""Neighbours, their index and the cache, against plain calculations."""

import numpy as np
import pytest

from glotfit.metrics.geometry import unit
from glotfit.vectors import neighbors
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


@pytest.fixture
def small_indexes(monkeypatch):
    monkeypatch.setattr(neighbors, "LEAST_INDEXED_VECTORS", 1000)
    monkeypatch.setattr(neighbors, "LEAST_INDEXED_QUERIES", 400)


def test_the_index_reaches_the_recall_that_it_states(small_indexes):
    vectors = clustered(6000)
    queries = clustered(500, seed=1)
    true = np.argsort(-queries @ vectors.T, axis=1)[:, :10]
    said = []
    found = neighbors.search(queries, vectors, 10, said.append)
    assert "an index of 6,000 vectors. Its recall@10 is 0.9" in said[0]
    assert np.mean([len(set(a) & set(b)) for a, b in zip(found.positions, true, strict=True)]) >= 9.5
    np.testing.assert_allclose(
        found.cosines, np.einsum("qw,qcw->qc", queries, vectors[found.positions]), 1e-5
    )
    # More neighbours than the probed lists hold.
    assert len(set(neighbors.InvertedFile(vectors).search(queries[:1], 3000, 2).positions[0])) == 3000


def test_vectors_that_no_index_suits_are_searched_exactly(small_indexes):
    vectors = unit(np.random.default_rng(0).standard_normal((3000, 64), np.float32))
    said = []
    found = neighbors.search(vectors[:400], vectors, 10, said.append)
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
