"""Scores of predicted numbers. Like the ranks, each is a function of how often a resample counts each row."""

from collections.abc import Sequence

import numpy as np

from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure, Scorer
from glotfit.metrics.groups import Scores, defined, overall_and_by_lang


def measures(predictions: np.ndarray, labels: np.ndarray) -> dict[str, Measure]:
    """By the scores' names. Both arrays are [rows]."""
    errors = predictions - labels
    squares = np.column_stack([errors**2, np.ones(len(errors))])
    return {
        "rmse": bootstrap.of_sums(squares, lambda sums: np.sqrt(sums[:, 0] / sums[:, 1])),
        "mae": bootstrap.of_mean(np.abs(errors)),
        "pearson": Measure(lambda rows: _pearson(predictions[rows], labels[rows])),
        "spearman": bootstrap.spearman(predictions, labels),
    }


def scores(langs: Sequence[str], predictions: np.ndarray, labels: np.ndarray, spread: float) -> Scores:
    """In the shape of metrics.json. The loss is the squared error in units of `spread`."""
    by_name = measures(predictions, labels)

    def score(rows: np.ndarray) -> Scores:
        once_each = np.ones((1, len(rows)))
        with np.errstate(divide="ignore", invalid="ignore"):
            values = {name: measure.over(rows)(once_each)[0] for name, measure in by_name.items()}
        values["loss"] = (values["rmse"] / spread) ** 2
        if not np.isfinite(predictions[rows]).all():
            values["spearman"] = np.nan  # ranks would hide it
        return {"rows": len(rows), **{name: defined(value) for name, value in values.items()}}

    return overall_and_by_lang(langs, score)


def _pearson(first: np.ndarray, second: np.ndarray) -> Scorer:
    # Around a middle value, sums of squares keep their digits, and a constant gives exactly 0.
    first = first - np.median(first)
    second = second - np.median(second)

    def correlation(counts: np.ndarray) -> np.ndarray:
        weights = counts / counts.sum(1, keepdims=True)  # [resamples, rows]
        first_mean = weights @ first
        second_mean = weights @ second
        covariance = weights @ (first * second) - first_mean * second_mean
        first_spread = np.sqrt(weights @ first**2 - first_mean**2)
        second_spread = np.sqrt(weights @ second**2 - second_mean**2)
        ratio = covariance / (first_spread * second_spread)
        return np.where(np.isfinite(ratio), ratio.clip(-1, 1), np.nan)

    return correlation
