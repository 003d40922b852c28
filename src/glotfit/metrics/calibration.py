"""Turning a classifier's logits into probabilities that mean what they say, and those into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from glotfit.metrics import classification
from glotfit.metrics.abstention import EVERY_LANGUAGE, Abstention
from glotfit.metrics.blocks import row_blocks
from glotfit.metrics.groups import members

RELIABILITY_BINS = 10
# Standard deviations of the priors, which keep a fit to few rows near the model's own answer.
_SCALE_SPREAD = 0.7
_BIAS_SPREAD = 0.7
# A multi-label fit to more logits than this works on a histogram of each label's logits.
MOST_EXACT_LOGITS = 1 << 21
_LOGIT_BINS = 64


@dataclass(frozen=True)
class Calibration:
    """Probabilities are of `logits * scale + bias`. Thresholds are by language, one for each label."""

    scale: list[float] = field(default_factory=lambda: [1.0])
    bias: list[float] = field(default_factory=lambda: [0.0])
    thresholds: dict[str, list[float]] = field(default_factory=dict)
    abstention: Abstention | None = None  # it holds only for this scale and bias

    def probabilities(self, logits: np.ndarray, multilabel: bool) -> np.ndarray:
        """[rows, labels], like the logits."""
        scale = np.array(self.scale)
        bias = np.array(self.bias)
        result = np.empty(logits.shape)
        for block in row_blocks(*logits.shape):
            result[block] = classification.probabilities(logits[block] * scale + bias, multilabel)
        return result

    def decisions(self, probabilities: np.ndarray, langs: Sequence[str], multilabel: bool) -> np.ndarray:
        """True where a label is chosen. A likeliest class that misses its threshold leaves its row none."""
        if not self.thresholds:
            return classification.decisions(probabilities, multilabel)
        passes = np.empty(probabilities.shape, bool)
        for lang, rows in members(langs).items():
            thresholds = np.array(self.thresholds.get(lang, self.thresholds[EVERY_LANGUAGE]))
            for block in row_blocks(len(rows), probabilities.shape[1]):
                passes[rows[block]] = probabilities[rows[block]] >= thresholds
        if multilabel:
            return passes
        if probabilities.shape[1] == 2:
            return np.column_stack([~passes[:, 1], passes[:, 1]])
        return passes & classification.decisions(probabilities, multilabel)


def fit(
    logits: np.ndarray, targets: np.ndarray, multilabel: bool, shift: np.ndarray, may_sharpen: bool = True
) -> Calibration:
    """The most probable scale and bias. `shift` is the bias that is expected to undo any balancing.

    Without `may_sharpen`, the scale is at most 1.
    """
    from scipy.optimize import minimize

    labels = logits.shape[1]
    scales = labels if multilabel else 1
    spreads = np.repeat([_SCALE_SPREAD, _BIAS_SPREAD], [scales, labels])
    weights = np.broadcast_to(1.0, logits.shape)
    if multilabel and logits.size > MOST_EXACT_LOGITS:
        logits, targets, weights = _histograms(logits, targets)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(parameters[:scales])  # positive, so the order of the rows stays
        bias = parameters[scales:]
        loss = 0.0
        scale_gradient = np.zeros(labels)
        bias_gradient = np.zeros(labels)
        for block in row_blocks(*logits.shape):
            raw = logits[block].astype(np.float64)
            calibrated = raw * scale + bias + shift
            if multilabel:
                block_loss, errors = _sigmoid_loss(calibrated, targets[block], weights[block])
            else:
                block_loss, errors = _softmax_loss(calibrated, targets[block])
            loss += block_loss
            scale_gradient += (errors * raw).sum(0)
            bias_gradient += errors.sum(0)
        log_scale_gradient = scale_gradient.reshape(scales, -1).sum(1) * scale
        gradient = np.concatenate([log_scale_gradient, bias_gradient])
        prior_loss = ((parameters / spreads) ** 2).sum() / 2
        return loss + prior_loss, gradient + parameters / spreads**2

    bounds = [(-12, 6 if may_sharpen else 0)] * scales + [(-30, 30)] * labels
    best = minimize(loss_and_gradient, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(np.exp(best[:scales]).tolist(), (best[scales:] + shift).tolist())


def _softmax_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed cross-entropy, and its gradient for the logits."""
    from scipy.special import log_softmax

    log_probabilities = log_softmax(logits, axis=1)
    return -(targets * log_probabilities).sum(), np.exp(log_probabilities) - targets


def _sigmoid_loss(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed binary cross-entropy, and its gradient for the logits."""
    from scipy.special import log_expit

    log_probabilities = log_expit(logits)
    of_positives = -(weights * targets * log_probabilities).sum()
    of_negatives = -(weights * (1 - targets) * log_expit(-logits)).sum()
    return of_positives + of_negatives, weights * (np.exp(log_probabilities) - targets)


def _histograms(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each [bins, labels]: the mean logit, the mean target and the number of rows.

    With independent labels, rows that have nearly the same logit can be fitted as one.
    """
    labels = logits.shape[1]
    lowest = logits.min(0)
    bin_width = np.maximum(logits.max(0) - lowest, 1e-6) / _LOGIT_BINS
    logit_sums, target_sums, counts = sums = np.zeros((3, _LOGIT_BINS, labels))
    for block in row_blocks(*logits.shape):
        bins = np.minimum((logits[block] - lowest) / bin_width, _LOGIT_BINS - 1).astype(int)
        cells = (bins * labels + np.arange(labels)).ravel()
        for total, values in zip(sums, (logits[block].ravel(), targets[block].ravel(), None), strict=True):
            total += np.bincount(cells, values, total.size).reshape(total.shape)
    return logit_sums / counts.clip(1), target_sums / counts.clip(1), counts


@dataclass(frozen=True)
class Reliability:
    """How often probabilities came true. Each array has a value for each bin that has cases."""

    probability: np.ndarray  # the mean of those given
    frequency: np.ndarray  # how often they came true
    cases: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between probability and frequency."""
        return float(np.average(np.abs(self.probability - self.frequency), weights=self.cases))


def reliability(
    calibration: Calibration, logits: np.ndarray, targets: np.ndarray, known: np.ndarray, multilabel: bool
) -> Reliability:
    """The reliability of `calibration` on the `known` rows, of which there must be one."""
    sums = np.zeros((3, RELIABILITY_BINS))
    for block in row_blocks(*logits.shape):
        probabilities = calibration.probabilities(logits[block][known[block]], multilabel)
        given, came_true = _cases(probabilities, targets[block][known[block]], multilabel)
        bins = np.minimum(np.nan_to_num(given) * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
        sums += [np.bincount(bins, values, RELIABILITY_BINS) for values in (given, came_true, None)]
    given_sums, true_sums, cases = sums[:, sums[2] > 0]
    return Reliability(given_sums / cases, true_sums / cases, cases)


def _cases(probabilities: np.ndarray, targets: np.ndarray, multilabel: bool) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities that are judged, and their targets: of every label, the positive or the likeliest."""
    if multilabel:
        return probabilities.ravel(), targets.ravel()
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], targets[:, 1]
    likeliest = np.arange(len(probabilities)), probabilities.argmax(1)
    return probabilities[likeliest], targets[likeliest]
