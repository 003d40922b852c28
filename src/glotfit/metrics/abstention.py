"""When a classifier answers, and when it abstains. `predict`, `evaluate` and the server all come here.

The code on the cards repeats this rule, for use without glotfit: see `tasks/classify/snippets.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from glotfit.metrics.groups import Scores

EVERY_LANGUAGE = "*"
# No threshold is lower. It is also the familiarity at the far distance, so a text beyond gets no answer.
LEAST_CONFIDENCE = 0.05

# The rows that a bound rests on: held out from training, scored out of fold, or named by the user.
Source = Literal["validation", "folds", "data"]


@dataclass(frozen=True)
class Familiarity:
    """What a text's distance from the training texts does to its confidence."""

    near: float  # up to here, nothing
    far: float

    def of(self, distances: np.ndarray) -> np.ndarray:
        """A factor for each distance. It falls smoothly from 1, so that even far texts keep their order."""
        excess = np.maximum(distances - self.near, 0) / (self.far - self.near)
        return np.asarray(LEAST_CONFIDENCE ** (excess**2))


@dataclass(frozen=True)
class Abstention:
    """What `calibrate --max-error` chose."""

    max_error: float
    rows: int
    source: Source
    # The least confidence of an answer, by language. None means that no answer is given.
    thresholds: dict[str, float | None]
    familiarity: Familiarity | None = None  # None for a model that has no prototypes

    def confidence(self, probability: np.ndarray, distances: np.ndarray | None) -> np.ndarray:
        """[rows], from the probability of each answer."""
        if self.familiarity is None or distances is None:
            return probability
        return np.nan_to_num(probability * self.familiarity.of(distances))

    def abstains(self, confidence: np.ndarray, langs: Sequence[str]) -> np.ndarray:
        """[rows], true where the confidence is too low for the row's language."""
        thresholds = [self.thresholds.get(lang, self.thresholds[EVERY_LANGUAGE]) for lang in langs]
        return confidence < np.array([np.inf if value is None else value for value in thresholds])


def answer_probability(probabilities: np.ndarray, chosen: np.ndarray, multilabel: bool) -> np.ndarray:
    """[rows]: how probable it is that the `chosen` labels are right. With several, that all of them are."""
    if multilabel:
        probability = np.where(chosen, probabilities, 1 - probabilities).prod(1)
    else:
        is_open = ~chosen.any(1, keepdims=True)  # the likeliest class missed its threshold
        probability = np.where(chosen | is_open, probabilities, 0).max(1)
    return np.nan_to_num(probability)


def answer_scores(abstained: np.ndarray, is_right: np.ndarray) -> Scores:
    """The share of rows that get an answer, and the share of those answers that is wrong."""
    answered = ~abstained
    return {
        "coverage": float(answered.mean()),
        "answered_error": float((~is_right[answered]).mean()) if answered.any() else None,
    }
