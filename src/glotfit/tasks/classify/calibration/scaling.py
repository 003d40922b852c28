"""Fitting probabilities: temperature scaling where a row has one label, and else Platt scaling."""

from dataclasses import replace

import numpy as np

from glotfit.config.train import TrainSettings
from glotfit.data import LabelSpace
from glotfit.metrics import classification
from glotfit.metrics.blocks import row_slices
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.classify.settings import ClassifySettings

# Standard deviations of the priors, which keep a fit to few rows near the model's own answer.
_SCALE_SPREAD = 0.7
_BIAS_SPREAD = 0.7
# A multi-label fit to more logits than this works on a histogram of each label's logits.
MOST_EXACT_LOGITS = 1 << 21
_LOGIT_BINS = 64
# Where fewer rows of a class are expected, finding none says little: it happens 1 time in 20 or more.
_LEAST_EXPECTED_ROWS = 3


def fit_calibration(
    rows: ScoredRows, priors: list[float], settings: TrainSettings | None = None, outdated: bool = False
) -> Calibration:
    """The scale and the bias that suit these rows. `priors` and `settings` are those of training.

    `outdated` says that the rows were scored by earlier weights than the model's, from before a refit.
    """
    shift = np.zeros(len(priors))
    if isinstance(settings, ClassifySettings):
        shift = _prior_shift(rows.labels, priors, settings)
    usable = rows.known & np.isfinite(rows.logits).all(1)
    judged = _judged_labels(rows, usable, priors)
    cells = np.ix_(usable, judged)
    # Further training has made the model more confident already.
    fitted = fit_scaling(
        rows.logits[cells], rows.targets[cells], rows.multilabel, shift[judged], may_sharpen=not outdated
    )
    bias = shift.copy()
    bias[judged] = fitted.bias
    return replace(fitted, bias=bias.tolist())


def _prior_shift(labels: LabelSpace, priors: list[float], settings: ClassifySettings) -> np.ndarray:
    """The bias that undoes training's sampling and class weights. A weight adds its logarithm to a logit."""
    multilabel = labels.kind == "multilabel"
    shift = np.zeros(len(priors))
    if "label" in settings.balance:
        shift += classification.prior_logits(np.array(priors), multilabel)
    if settings.class_weights == "balanced":
        shift += classification.prior_logits(np.array(priors), multilabel)
    elif isinstance(settings.class_weights, dict):
        for name, weight in settings.class_weights.items():
            shift[labels.position(name)] -= np.log(weight)
    return shift if multilabel else shift - shift.mean()


def _judged_labels(rows: ScoredRows, usable: np.ndarray, priors: list[float]) -> np.ndarray:
    """For each label, whether these rows can correct its bias.

    A small set lacks some classes by chance. Fitting those would make the model avoid them.
    """
    if rows.labels.kind != "multiclass" or not usable.any():
        return np.ones(len(priors), bool)
    expected_rows = np.array(priors) * usable.sum()
    return np.asarray(rows.targets[usable].any(0) | (expected_rows >= _LEAST_EXPECTED_ROWS))


def fit_scaling(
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
        for block in row_slices(*logits.shape):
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
    for block in row_slices(*logits.shape):
        bins = np.minimum((logits[block] - lowest) / bin_width, _LOGIT_BINS - 1).astype(int)
        cells = (bins * labels + np.arange(labels)).ravel()
        for total, values in zip(sums, (logits[block].ravel(), targets[block].ravel(), None), strict=True):
            total += np.bincount(cells, values, total.size).reshape(total.shape)
    return logit_sums / counts.clip(1), target_sums / counts.clip(1), counts
