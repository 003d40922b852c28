"""Choosing how confident an answer must be, so that at most a given share of the answers is wrong.

Trying every threshold and keeping the lowest that looks good would break the bound too often. So this is
a fixed-sequence test: it begins at one threshold, lowers it while an exact binomial test passes, and stops
at the first failure. Only the first threshold that is too low can then pass by luck.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# How sure the bound is: at most one set of rows in ten gives a threshold that breaks it.
LEVEL = 0.9
# Each step answers this much more of the rows. Smaller steps would give chance more ways to end the walk.
_STEP = 0.05
# A bound that needs more than so many times the rows is no matter of rows: the error lies right at it.
_MOST_GROWTH = 100


def least_rows(max_error: float) -> int:
    """How many answers it takes to show the bound, if none of them is wrong."""
    return math.ceil(math.log(1 - LEVEL) / math.log1p(-max_error))


def design_effect(is_wrong: np.ndarray, groups: np.ndarray) -> float:
    """How many of these rows tell as much as one independent row. Translations tend to be wrong together.

    It is the variance of the error rate with each group as a cluster, over that with each row alone.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) == len(groups):
        return 1.0
    deviations = is_wrong - is_wrong.mean()
    if not deviations.any():  # nothing shows how the rows differ, so a group counts as one row
        return float((sizes**2).sum() / sizes.sum())
    return max(1.0, float((np.bincount(group_of, deviations) ** 2).sum() / (deviations**2).sum()))


@dataclass(frozen=True)
class Answers:
    """A model's answers to rows that it never learned from. Each array is [rows]."""

    confidence: np.ndarray  # a row with 0 is never answered
    probability: np.ndarray  # that the answer is right, as the model has it
    is_wrong: np.ndarray
    groups: np.ndarray | None = None  # a number that is equal for rows that are not independent

    def take(self, positions: np.ndarray) -> "Answers":
        """The rows at these positions."""
        groups = None if self.groups is None else self.groups[positions]
        return Answers(
            self.confidence[positions], self.probability[positions], self.is_wrong[positions], groups
        )

    @cached_property
    def _design_effect(self) -> float:
        return 1.0 if self.groups is None else design_effect(self.is_wrong, self.groups)

    def threshold(self, max_error: float) -> float | None:
        """The lowest confidence that keeps the bound, or None if these rows show it for none."""
        curve = self.curve().divided(self._design_effect).from_size(least_rows(max_error))
        if not len(curve.answered):
            return None
        passes = _shows_bound(curve.wrong, curve.answered, max_error)
        place = _likeliest_to_pass(curve, max_error)
        last = len(passes) - 1
        chosen = None
        while passes[place]:
            chosen = float(curve.thresholds[place])
            if place == last:
                break
            wanted = curve.answered[place] + _STEP * len(self.confidence) / self._design_effect
            place = min(int(np.searchsorted(curve.answered, wanted)), last)
        return chosen

    def rows_needed(self, max_error: float) -> int | None:
        """About how many rows like these would show the bound. None if the best answers err too often."""
        rows = len(self.confidence)
        curve = self.curve()
        # The surest few are often right by luck, so the estimate goes by a fifth of the rows or more.
        curve = curve.from_size(min(rows / 5, curve.answered.max(initial=0)))
        # What is expected counts as much as what was seen, as a few rows may well have no error at all.
        errors = (curve.wrong + curve.expected_wrong) / 2
        needed = max(rows, least_rows(max_error))
        most = _MOST_GROWTH * needed
        while needed < most:
            needed = math.ceil(needed * 1.25)
            growth = needed / rows / self._design_effect
            if _shows_bound(np.ceil(errors * growth), np.floor(curve.answered * growth), max_error).any():
                return int(float(f"{needed:.2g}"))
        return None

    def curve(self) -> "RiskCoverage":
        """What each possible threshold would do, from the highest down."""
        order = np.argsort(-self.confidence, kind="stable")
        confidence = self.confidence[order]
        # Rows of equal confidence are answered together.
        ends = np.flatnonzero(confidence > np.append(confidence[1:], 0))
        return RiskCoverage(
            thresholds=confidence[ends],
            answered=ends + 1,
            wrong=np.cumsum(self.is_wrong[order])[ends],
            expected_wrong=np.cumsum(1 - self.probability[order])[ends],
        )


@dataclass(frozen=True)
class RiskCoverage:
    """The risk-coverage curve: how many rows reach each threshold, and how many of those are wrong."""

    thresholds: np.ndarray
    answered: np.ndarray
    wrong: np.ndarray
    expected_wrong: np.ndarray  # by the model's own probabilities

    def divided(self, design_effect: float) -> "RiskCoverage":
        """In independent rows, rounded to the safe side."""
        return RiskCoverage(
            self.thresholds,
            np.floor(self.answered / design_effect),
            np.ceil(self.wrong / design_effect),
            self.expected_wrong / design_effect,
        )

    def from_size(self, answered: float) -> "RiskCoverage":
        """The thresholds that answer at least so many rows."""
        kept = self.answered >= answered
        return RiskCoverage(
            self.thresholds[kept], self.answered[kept], self.wrong[kept], self.expected_wrong[kept]
        )


def _shows_bound(wrong: np.ndarray, answered: np.ndarray, max_error: float) -> np.ndarray:
    """Whether so few errors would be unlikely at an error rate of `max_error`."""
    from scipy.stats import binom

    return np.asarray(binom.cdf(wrong, answered, max_error) <= 1 - LEVEL)


def _likeliest_to_pass(curve: RiskCoverage, max_error: float) -> int:
    """Where to begin. It goes by the probabilities alone: a look at the errors would void the test."""
    from scipy.stats import binom

    most_wrong = binom.ppf(1 - LEVEL, curve.answered, max_error) - 1
    margins = (most_wrong + 0.5 - curve.expected_wrong) / np.sqrt(curve.expected_wrong + 0.25)
    return int(margins.argmax())
