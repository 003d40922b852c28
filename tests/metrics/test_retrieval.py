import numpy as np
import pytest

from glotfit.metrics import retrieval


def unit(rows, seed):
    vectors = np.random.default_rng(seed).normal(size=(rows, 6))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("cells", [40, 1 << 22])
def test_blocks_give_the_scores_of_the_whole_matrix(monkeypatch, cells):
    monkeypatch.setattr(retrieval, "BLOCK_CELLS", cells)
    sources = unit(17, 0)
    targets = sources + 0.8 * unit(17, 1)
    targets /= np.linalg.norm(targets, axis=1, keepdims=True)
    scores, _ = retrieval.retrieval(sources, targets, [(f"s{n}", f"t{n}") for n in range(17)], 0.05)
    cosines = sources @ targets.T
    right = [(cosines.argmax(axis) == np.arange(17)).mean() for axis in (0, 1)]
    assert 0 < scores["retrieval_accuracy"] == pytest.approx(np.mean(right))
    assert scores["positive_cosine"] == pytest.approx(np.trace(cosines) / 17)
    assert scores["negative_cosine"] == pytest.approx(cosines[~np.eye(17, dtype=bool)].mean())


def test_a_repeated_text_is_a_right_answer():
    vectors = unit(2, 0)[[0, 0, 1]]
    scores, _ = retrieval.retrieval(vectors, vectors, [("a", "x"), ("a", "x"), ("b", "y")], 0.05)
    assert scores["retrieval_accuracy"] == 1
