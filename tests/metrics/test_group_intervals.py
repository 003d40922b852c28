"""Intervals where rows come in groups, such as the translations of one text."""

import numpy as np
import pytest
from scipy import stats

from glotfit.metrics.bootstrap import OVERALL, interval, of_mean, resampled

LANGS = ["ar", "de", "en", "es", "sw", "zh"]


def test_translations_give_the_interval_of_their_texts():
    random = np.random.default_rng(0)
    is_right = random.random((40, 6)) < random.beta(0.6, 0.2, (40, 1))  # [texts, languages]
    measure = of_mean(is_right.ravel())
    low, high = interval(resampled(measure, LANGS * 40, np.arange(40).repeat(6))[OVERALL])
    expected = stats.bootstrap([is_right.mean(1)], np.mean, method="percentile", rng=0).confidence_interval
    assert (low, high) == pytest.approx(expected, abs=0.015)
    assert high - low > 1.7 * np.ptp(interval(resampled(measure, LANGS * 40)[OVERALL]))


def test_intervals_cover_the_truth_with_groups_of_any_size():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(100):
        groups = np.arange(60).repeat(random.integers(1, 9, 60))
        is_right = (random.random(60) < 0.7)[groups]
        langs = random.choice(LANGS[:3], len(groups)).tolist()
        low, high = interval(resampled(of_mean(is_right), langs, groups)[OVERALL])
        covered += low <= 0.7 <= high
    assert covered >= 88


def test_rows_that_are_each_a_group_are_resampled_as_rows():
    measure = of_mean(np.arange(60) % 7)
    alone = resampled(measure, LANGS * 10)
    numbered = resampled(measure, LANGS * 10, 3 * np.arange(60))
    assert all(np.array_equal(alone[lang], numbered[lang]) for lang in alone)


def test_one_group_has_no_interval():
    scores = resampled(of_mean([1, 0, 1, 1, 1, 1]), ["de"] * 3 + ["en"] * 3, np.array([0, 0, 0, 1, 1, 1]))
    assert interval(scores["de"]) is None
    assert interval(scores[OVERALL]) == pytest.approx((2 / 3, 1))
    assert interval(resampled(of_mean([1, 0]), ["de", "en"], np.array([0, 0]))[OVERALL]) is None
