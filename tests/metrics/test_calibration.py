import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score

from glotfit.metrics import calibration, thresholds


@pytest.mark.parametrize(("labels", "multilabel"), [(2, False), (5, False), (3, True)])
def test_it_finds_the_scale_and_the_bias_that_made_the_labels(labels, multilabel):
    random = np.random.default_rng(0)
    true = random.normal(size=(8000, labels)) * 1.5
    chances = expit(true) if multilabel else softmax(true, 1)
    targets = 1.0 * (random.random(true.shape) < chances if multilabel else random.multinomial(1, chances))
    logits = true * 3 + np.linspace(-4, 2, labels)
    fitted = calibration.fit(logits, targets, multilabel, np.zeros(labels))
    assert np.abs(fitted.probabilities(logits, multilabel) - chances).mean() < 0.01
    before, after = (
        calibration.calibration_error(own.probabilities(logits, multilabel), targets, multilabel)
        for own in (calibration.Calibration(), fitted)
    )
    assert after < 0.02 < 0.1 < before


@pytest.mark.parametrize("sign", [1, -1], ids=["all right", "all wrong"])
def test_a_few_rows_neither_make_it_certain_nor_turn_it_round(sign):
    targets = np.eye(2)[[0, 1, 0, 1]]
    assert 0.1 < calibration.fit(sign * targets, targets, False, np.zeros(2)).scale[0] < 3


@pytest.mark.parametrize("seed", range(10))
def test_thresholds_against_trying_them_all(seed):
    random = np.random.default_rng(seed)
    chances = random.random(120).round(2)
    truth = random.random(120) < chances
    best, _ = thresholds.choose(chances, truth, None)
    assert f1_score(truth, chances >= best) == pytest.approx(
        max(f1_score(truth, chances >= t) for t in set(chances))
    )
    precise = [t for t in chances if truth[chances >= t].mean() >= 0.7 and (chances >= t).sum() >= 10]
    chosen, reached = thresholds.choose(chances, truth, 0.7)
    assert reached
    assert truth[chances >= chosen].mean() >= 0.7
    assert truth[chances >= chosen].sum() == truth[chances >= min(precise)].sum()


def test_one_lucky_row_does_not_reach_a_precision():
    assert not thresholds.choose(np.linspace(1, 0, 100), np.arange(100) % 4 == 0, 0.9)[1]
