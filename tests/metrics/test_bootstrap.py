"""Scores from counts against the libraries' on the repeated rows, and the intervals' coverage."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, roc_auc_score

from glotfit.metrics import bootstrap, generation, ranks


@pytest.mark.parametrize("few", [0, 20, 100], ids=["sorted", "both ways", "compared in pairs"])
@pytest.mark.parametrize("seed", range(3))
def test_counts_stand_for_repeated_rows(seed, few, monkeypatch):
    monkeypatch.setattr(ranks, "FEW_POSITIVES", few)
    random = np.random.default_rng(seed)
    probabilities, truth = random.random((60, 3)).round(1), random.random((60, 3)) < 0.4  # with ties
    counts, part = random.integers(0, 4, 50), np.arange(10, 60)
    rows = part.repeat(counts)
    cases = [
        (bootstrap.roc_auc(probabilities, truth), roc_auc_score(truth[rows], probabilities[rows])),
        (
            bootstrap.macro_f1(probabilities > 0.5, truth),
            f1_score(truth[rows], probabilities[rows] > 0.5, average="macro"),
        ),
        (bootstrap.spearman(*probabilities.T[:2]), spearmanr(*probabilities[rows].T[:2]).statistic),
    ]
    for measure, expected in cases:
        assert measure.over(part)(counts[None].astype(float))[0] == pytest.approx(expected)


def test_row_counts_add_up_to_sacrebleus_scores():
    outputs = ["the red cat runs home", "a dog sleeps often here", ""]
    references = [["the red cat runs away", "a red cat runs home"], ["a dog sleeps often"], ["birds sing"]]
    rows = generation.translation_rows(outputs, references, "en")
    for name, expected in generation.translation(outputs, references, "en")[0].items():
        assert generation.from_sums(name, np.sum([[row[name]] for row in rows], 0))[0] == pytest.approx(
            expected
        )


def test_intervals_hold_the_truth_about_95_times_in_100():
    random, held = np.random.default_rng(0), []
    for _ in range(150):
        scores = bootstrap.resampled(bootstrap.of_mean(random.random(150) < 0.7), ["a", "b"] * 75)
        low, high = bootstrap.interval(scores[bootstrap.OVERALL])
        held.append(low <= 0.7 <= high)
    assert 0.89 < np.mean(held) < 0.99


def test_a_language_of_one_class_has_no_interval():
    truth = np.array([[True], [False], [True], [True]])
    scores = bootstrap.resampled(bootstrap.roc_auc(truth * 1.0, truth), ["a", "a", "b", "b"])
    assert bootstrap.interval(scores["a"]) == (1, 1)
    assert bootstrap.interval(scores["b"]) is None
