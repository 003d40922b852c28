"""Turning a classifier's logits into probabilities that mean what they say, and those into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax

from glotfit.metrics import classification
from glotfit.metrics.groups import members

EVERY_LANGUAGE = "*"
BINS = 10
# Standard deviations of the priors, which keep a fit to few rows near the model's own answer.
_SCALE_SPREAD, _BIAS_SPREAD = 0.7, 0.7


@dataclass(frozen=True)
class Calibration:
    """Probabilities are of `logits * scale + bias`. Thresholds are by language, one for each label."""

    scale: list[float] = field(default_factory=lambda: [1.0])
    bias: list[float] = field(default_factory=lambda: [0.0])
    thresholds: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, notes: dict[str, Any]) -> "Calibration":
        """From a model's notes. Without one there, it changes nothing."""
        return cls(**notes.get("calibration", {}))

    def probabilities(self, logits: np.ndarray, multilabel: bool) -> np.ndarray:
        return classification.probabilities(logits * np.array(self.scale) + self.bias, multilabel)

    def decisions(self, chances: np.ndarray, langs: Sequence[str], multilabel: bool) -> np.ndarray:
        """Among several classes, a likeliest one that misses its threshold leaves the row without a label."""
        likeliest = classification.decisions(chances, multilabel)
        if not self.thresholds:
            return likeliest
        passes = np.empty(chances.shape, bool)
        for lang, rows in members(langs).items():
            passes[rows] = chances[rows] >= self.thresholds.get(lang, self.thresholds[EVERY_LANGUAGE])
        if not multilabel and chances.shape[1] == 2:
            return np.column_stack([~passes[:, 1], passes[:, 1]])
        return passes if multilabel else passes & likeliest


def fit(logits: np.ndarray, targets: np.ndarray, multilabel: bool, shift: np.ndarray) -> Calibration:
    """The most probable scale and bias. `shift` is the bias that is expected to undo any balancing."""
    from scipy.optimize import minimize

    logits, count = logits.astype(np.float64), logits.shape[1]
    scales = count if multilabel else 1
    spreads = np.repeat([_SCALE_SPREAD, _BIAS_SPREAD], [scales, count])

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(values[:scales])  # positive, so the order of the rows stays
        moved = logits * scale + values[scales:] + shift
        logs = log_expit(moved) if multilabel else log_softmax(moved, axis=1)
        loss = -(targets * logs).sum() - (((1 - targets) * log_expit(-moved)).sum() if multilabel else 0)
        errors = np.exp(logs) - targets
        for_scale = (errors * logits).sum(0).reshape(scales, -1).sum(1) * scale
        gradient = np.concatenate([for_scale, errors.sum(0)]) + values / spreads**2
        return loss + ((values / spreads) ** 2).sum() / 2, gradient

    bounds = [(-12, 6)] * scales + [(-30, 30)] * count
    best = minimize(cost, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(np.exp(best[:scales]).tolist(), (best[scales:] + shift).tolist())


def reliability(chances: np.ndarray, targets: np.ndarray, multilabel: bool) -> np.ndarray:
    """[bins that have cases, 3]: the mean probability, how often it came true, and the number of cases.

    A case is a row's positive label, each of its labels, or among several classes its likeliest one.
    """
    if multilabel:
        said, true = chances.ravel(), targets.ravel()
    else:
        labels = np.ones(len(chances), int) if chances.shape[1] == 2 else chances.argmax(1)
        said, true = (values[np.arange(len(labels)), labels] for values in (chances, targets))
    bins = np.minimum(np.nan_to_num(said) * BINS, BINS - 1).astype(int)
    sums = np.column_stack([np.bincount(bins, weights) for weights in (said, true, None)])
    sums = sums[sums[:, 2] > 0]
    return np.column_stack([sums[:, :2] / sums[:, 2:], sums[:, 2]])


def calibration_error(chances: np.ndarray, targets: np.ndarray, multilabel: bool) -> float:
    """The mean gap between a bin's probability and how often it came true."""
    said, true, cases = reliability(chances, targets, multilabel).T
    return float(np.average(np.abs(said - true), weights=cases))
