import numpy as np
import pytest
from scipy.special import expit

from glotfit.tasks.classify.calibration.error_bound import Answers, design_effect, least_rows
from glotfit.tasks.classify.prototypes import Prototypes


def test_45_right_answers_show_5_percent_and_44_do_not():
    assert least_rows(0.05) == 45

    def threshold(rows):
        confidence = np.linspace(0.99, 0.98, rows)
        return Answers(confidence, confidence, np.zeros(rows, bool)).threshold(0.05)

    assert (threshold(45), threshold(44)) == (0.98, None)


def test_rows_of_equal_confidence_are_answered_together():
    confidence = np.repeat([0.99, 0.7, 0], 100)
    is_wrong = (np.arange(300) >= 170) & (np.arange(300) < 200)
    assert Answers(confidence, confidence, is_wrong).threshold(0.05) == 0.99
    assert Answers(confidence, confidence, np.zeros(300, bool)).threshold(0.05) == 0.7


@pytest.mark.parametrize(("ceiling", "least_coverage"), [(1, 0.5), (0.945, 0)])
def test_the_bound_breaks_in_at_most_a_tenth_of_the_draws(ceiling, least_coverage):
    """Under the lower ceiling no threshold keeps the bound, and the model overrates itself."""
    generator = np.random.default_rng(0)
    confidence = np.sort(expit(generator.normal(2.3, 2.3, 20_000)))[::-1]
    is_right = np.minimum(confidence, ceiling)
    broken, coverage = [], []
    for _ in range(300):
        rows = generator.integers(len(confidence), size=1000)
        answers = Answers(confidence[rows], confidence[rows], generator.random(1000) > is_right[rows])
        answered = confidence >= (answers.threshold(0.05) or 2)
        broken.append(answered.any() and 1 - is_right[answered].mean() > 0.05)
        coverage.append(answered.mean())
    assert np.mean(broken) <= 0.1 + 2 * np.sqrt(0.09 / 300)
    assert np.mean(coverage) >= least_coverage


def test_the_bound_holds_for_translations_that_are_wrong_together():
    """No threshold keeps the bound here, so every one that is found breaks it."""
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 8)
    found = {"alone": 0, "in groups": 0}
    for _ in range(200):
        confidence = generator.uniform(0.9, 1, 80)[groups]
        is_wrong = (generator.random(80) < 0.055)[groups]
        found["alone"] += Answers(confidence, confidence, is_wrong).threshold(0.05) is not None
        found["in groups"] += Answers(confidence, confidence, is_wrong, groups).threshold(0.05) is not None
    assert found["in groups"] <= 20 < found["alone"]


def test_groups_whose_errors_are_independent_cost_almost_no_rows():
    is_wrong = np.random.default_rng(0).random(4000) < 0.1
    assert design_effect(is_wrong, np.arange(4000) // 8) < 1.2
    assert design_effect(np.repeat(is_wrong, 8), np.arange(32_000) // 8) == pytest.approx(8)


def test_a_step_in_a_usual_direction_is_shorter_than_one_in_a_new_direction():
    generator = np.random.default_rng(0)
    centre, usual, new = np.linalg.qr(generator.normal(size=(32, 3)))[0].T
    vectors = centre + generator.normal(0, 0.1, (15, 1)) * usual + generator.normal(0, 0.005, (15, 32))
    prototypes = Prototypes.fit(vectors, np.zeros(15))
    at_centre, along, across = prototypes.distances(np.stack([centre, centre + usual / 4, centre + new / 4]))
    assert at_centre < along < across / 2


@pytest.mark.parametrize("others", [0, 30])
def test_no_centre_is_the_vector_of_one_text(others):
    vectors = np.random.default_rng(0).normal(size=(3 + others, 8))
    rare = [0, 1] + [2] * 40
    prototypes = Prototypes.fit(vectors[[*rare, *range(3, 3 + others)]], np.array(rare + [3] * others))
    assert prototypes.distances(vectors).min() > 0.005
