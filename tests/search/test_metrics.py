"""Scores of sentence vectors against their definitions over the whole matrix."""

import numpy as np
import pytest
from scipy.special import logsumexp

from glotfit.tasks.embed import metrics


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("temperature", [0.05, 0.01, 0.001])
@pytest.mark.parametrize("cells", [130, 1 << 22])
@pytest.mark.parametrize("distinct", [25, 10_000], ids=["repeated texts", "distinct texts"])
def test_blocks_give_the_scores_of_the_whole_matrix(monkeypatch, temperature, cells, distinct):
    monkeypatch.setattr(metrics, "BLOCK_CELLS", cells)
    random = np.random.default_rng(0)
    meanings = random.normal(size=(distinct, 6))
    source_ids = random.integers(distinct, size=40)
    target_ids = np.where(random.random(40) < 0.9, source_ids, np.roll(source_ids, 1))
    sources = unit(meanings + 1)[source_ids]
    targets = unit(meanings + 1 + 0.5 * random.normal(size=meanings.shape))[target_ids]
    texts = [(f"s{source}", f"t{target}") for source, target in zip(source_ids, target_ids, strict=True)]
    done = []
    scores, matches = metrics.pair_scores(sources, targets, texts, temperature, done.append)

    cosines = sources.astype(float) @ targets.T
    is_false = (source_ids[:, None] != source_ids) & (target_ids[:, None] != target_ids)
    forward = [(texts[row][0], texts[found][1]) in texts for row, found in enumerate(cosines.argmax(1))]
    backward = [(texts[found][0], texts[row][1]) in texts for row, found in enumerate(cosines.argmax(0))]
    logits = np.where(is_false | np.eye(40, dtype=bool), cosines / temperature, -np.inf)
    loss = np.mean([logsumexp(logits, axis) - logits.diagonal() for axis in (0, 1)])
    assert (matches.source_found.tolist(), matches.target_found.tolist()) == (forward, backward)
    assert 0 < scores["retrieval_accuracy"] == pytest.approx(np.mean([forward, backward])) != 1
    assert scores["loss"] == pytest.approx(loss, rel=1e-5)
    assert scores["positive_cosine"] == pytest.approx(cosines.diagonal().mean())
    assert scores["negative_cosine"] == pytest.approx(cosines[is_false].mean())
    assert matches.rival_cosine == pytest.approx(np.where(is_false, cosines, -1).max(1), abs=1e-6)
    assert sum(done) == 40


def test_equal_vectors_find_one_pair_by_chance_and_not_all(monkeypatch):
    monkeypatch.setattr(metrics, "BLOCK_CELLS", 30)
    vectors = np.eye(4, dtype=np.float32)[[0] * 10]
    scores, _ = metrics.pair_scores(vectors, vectors, [(f"s{n}", f"t{n}") for n in range(10)], 0.05)
    assert scores["retrieval_accuracy"] == 0.1


def test_one_pair_has_no_false_pair():
    vectors = unit(np.ones((1, 4)))
    scores, _ = metrics.pair_scores(vectors, vectors, [("a", "x")], 0.05)
    assert (scores["retrieval_accuracy"], scores["loss"], scores["negative_cosine"]) == (1, 0, None)


def test_the_loss_of_rated_pairs_sums_over_all_misordered_rows():
    random = np.random.default_rng(0)
    cosines, ratings = random.uniform(-1, 1, 50), random.integers(5, size=50)
    gaps = (cosines - cosines[:, None])[ratings[:, None] > ratings] / 0.05
    assert metrics.similarity_scores(cosines, ratings, 0.05)["loss"] == pytest.approx(logsumexp([0, *gaps]))
