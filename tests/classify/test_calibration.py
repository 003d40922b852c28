from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import f1_score

from glotfit.data import LabelSpace
from glotfit.metrics import blocks
from glotfit.tasks.classify.calibration import scaling, thresholds
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.classify.settings import ClassifySettings


def reliability(calibration, logits, targets, multilabel):
    rows, labels = logits.shape
    space = LabelSpace("multilabel" if multilabel else "multiclass", tuple(map(str, range(labels))))
    scored = ScoredRows(space, ["en"] * rows, logits, targets, np.ones(rows, bool), calibration=calibration)
    return scored.reliability(calibration)


@pytest.mark.parametrize(("labels", "multilabel"), [(2, False), (5, False), (3, True)])
def test_it_finds_the_scale_and_the_bias_that_made_the_labels(labels, multilabel):
    random = np.random.default_rng(0)
    true = random.normal(size=(8000, labels)) * 1.5
    probabilities = expit(true) if multilabel else softmax(true, 1)
    targets = 1.0 * (
        random.random(true.shape) < probabilities if multilabel else random.multinomial(1, probabilities)
    )
    logits = true * 3 + np.linspace(-4, 2, labels)
    fitted = scaling.fit_scaling(logits, targets, multilabel, np.zeros(labels))
    assert np.abs(fitted.probabilities(logits, multilabel) - probabilities).mean() < 0.01
    before, after = (reliability(each, logits, targets, multilabel).error for each in (Calibration(), fitted))
    assert after < 0.02 < 0.1 < before


@pytest.mark.parametrize("sign", [1, -1], ids=["all right", "all wrong"])
def test_a_few_rows_neither_make_it_certain_nor_turn_it_round(sign):
    targets = np.eye(2)[[0, 1, 0, 1]]
    assert 0.1 < scaling.fit_scaling(sign * targets, targets, False, np.zeros(2)).scale[0] < 3


@pytest.mark.parametrize("seed", range(10))
def test_thresholds_against_trying_them_all(seed):
    random = np.random.default_rng(seed)
    probabilities = random.random(120).round(2)
    truth = random.random(120) < probabilities
    best, _ = thresholds.best_threshold(probabilities, truth, None)
    assert f1_score(truth, probabilities >= best) == pytest.approx(
        max(f1_score(truth, probabilities >= t) for t in set(probabilities))
    )
    precise = [
        t
        for t in probabilities
        if truth[probabilities >= t].mean() >= 0.7 and (probabilities >= t).sum() >= 10
    ]
    chosen, reached = thresholds.best_threshold(probabilities, truth, 0.7)
    assert reached
    assert truth[probabilities >= chosen].mean() >= 0.7
    assert truth[probabilities >= chosen].sum() == truth[probabilities >= min(precise)].sum()


def test_one_lucky_row_does_not_reach_a_precision():
    assert not thresholds.best_threshold(np.linspace(1, 0, 100), np.arange(100) % 4 == 0, 0.9)[1]


def test_a_precision_counts_only_over_ten_rows_however_few_have_the_label():
    probabilities = np.linspace(1, 0, 50)
    for wanted, expected in [(1, False), (8, False), (9, True)]:
        truth = np.arange(50) < wanted
        threshold, reached = thresholds.best_threshold(probabilities, truth, 0.9)
        assert reached == expected
        # Short of ten, the most precise threshold still takes no false row.
        assert (probabilities >= threshold).sum() == (10 if reached else wanted)


@pytest.mark.parametrize("seed", range(10))
def test_a_missed_target_takes_the_most_precise_threshold(seed):
    random = np.random.default_rng(seed)
    probabilities = random.random(80).round(1)
    truth = random.random(80) < 0.3
    threshold, reached = thresholds.best_threshold(probabilities, truth, 1.0)
    precisions = [truth[probabilities >= t].mean() for t in probabilities if (probabilities >= t).sum() >= 10]
    assert not reached
    assert truth[probabilities >= threshold].mean() == max(precisions)


@pytest.mark.parametrize("multilabel", [False, True])
def test_blocks_and_histograms_give_the_fit_to_the_whole_matrix(monkeypatch, multilabel):
    random = np.random.default_rng(0)
    targets = np.eye(6, dtype=bool)[random.integers(6, size=900)]
    logits = (random.normal(size=targets.shape) * 2 + targets * 3).astype(np.float32)
    whole = scaling.fit_scaling(logits, targets, multilabel, np.zeros(6))
    error = reliability(whole, logits, targets, multilabel).error
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 500)
    monkeypatch.setattr(scaling, "MOST_EXACT_LOGITS", 100)
    in_parts = scaling.fit_scaling(logits, targets, multilabel, np.zeros(6))
    np.testing.assert_allclose(
        in_parts.probabilities(logits, multilabel),
        whole.probabilities(logits, multilabel),
        atol=0.005 if multilabel else 1e-9,
    )
    bins = reliability(whole, logits, targets, multilabel)
    assert bins.error == pytest.approx(error)


def calibrated_rows(count, prior, separation, seed):
    """Of two classes, whose probabilities are the true ones."""
    random = np.random.default_rng(seed)
    truth = random.random(count) < prior
    evidence = separation * (random.normal(size=count) + separation * (truth - 0.5))
    logits = np.column_stack([np.zeros(count), evidence + logit(prior)])
    targets = np.column_stack([~truth, truth])
    space = LabelSpace("binary", ("0", "1"))
    return ScoredRows(space, ["en"] * count, logits, targets, np.ones(count, bool), calibration=Calibration())


def f1_threshold(rows, groups=None):
    groups = np.arange(len(rows.langs)) if groups is None else groups
    return thresholds.choose_thresholds(rows, groups, None).individual[0].value


@pytest.mark.parametrize(("count", "prior"), [(50, 0.15), (100, 0.5), (300, 0.15)])
def test_a_threshold_seldom_moves_where_there_is_nothing_to_gain(count, prior):
    moved = [f1_threshold(calibrated_rows(count, prior, 3, seed)) != 0.5 for seed in range(100)]
    assert np.mean(moved) <= 0.03


def test_a_threshold_moves_where_many_rows_show_a_gain():
    new = calibrated_rows(20_000, 0.1, 1.5, 99)
    truth, probabilities = new.truth[:, 1], new.probabilities[:, 1]
    for seed in range(5):
        threshold = f1_threshold(calibrated_rows(2000, 0.1, 1.5, seed))
        assert f1_score(truth, probabilities >= threshold) > f1_score(truth, probabilities >= 0.5) + 0.05


def test_copies_of_a_few_rows_show_no_more_gain_than_those_rows():
    rows = calibrated_rows(60, 0.3, 2, 1)
    groups = np.repeat(np.arange(60), 30)
    assert f1_threshold(rows) == f1_threshold(rows.take(groups), groups) == 0.5
    assert f1_threshold(rows.take(groups)) != 0.5


@pytest.mark.parametrize("kind", ["multiclass", "multilabel"])
def test_named_class_weights_are_undone_even_where_no_row_shows_them(kind):
    space = LabelSpace(kind, ("a", "b", "c"))
    unknown = ScoredRows(
        space, ["en"], np.zeros((1, 3)), np.zeros((1, 3)), np.zeros(1, bool), calibration=Calibration()
    )
    settings = ClassifySettings.parse({"class_weights": "b=5"})
    fitted = scaling.fit_calibration(unknown, [0.5, 0.3, 0.2], settings)
    # A weight multiplies the odds that training leads to.
    true = np.array([[0.2, 0.5, 0.3]])
    learned = (logit(true) if kind == "multilabel" else np.log(true)) + np.log([1, 5, 1])
    np.testing.assert_allclose(fitted.probabilities(learned, kind == "multilabel"), true, atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_the_languages_thresholds_never_spoil_a_precision_that_all_rows_reach(seed):
    good, poor = calibrated_rows(200, 0.4, 2, seed), calibrated_rows(200, 0.4, 0.3, seed + 10)
    logits, targets = np.vstack([good.logits, poor.logits]), np.vstack([good.targets, poor.targets])
    rows = replace(
        good, langs=["en"] * 200 + ["sw"] * 200, logits=logits, targets=targets, known=np.ones(400, bool)
    )
    table = thresholds.choose_thresholds(rows, np.arange(400), 0.85).by_language(rows.labels)
    chosen = replace(rows, calibration=Calibration(thresholds=table)).chosen[:, 1]
    assert rows.truth[chosen, 1].mean() >= 0.85
