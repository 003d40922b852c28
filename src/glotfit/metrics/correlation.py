"""Pearson's and Spearman's correlation of two arrays of values."""

import numpy as np

from glotfit.metrics.groups import defined
from glotfit.metrics.ranks import Spearman


class Pearson:
    """Like the scores in `ranks`, it takes [resamples, rows] counts and gives a value for each resample."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        # Around a middle value, sums of squares keep their digits, and a constant gives exactly 0.
        self.first = first - np.median(first)
        self.second = second - np.median(second)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        weights = counts / counts.sum(1, keepdims=True)  # [resamples, rows]
        first_mean = weights @ self.first
        second_mean = weights @ self.second
        covariance = weights @ (self.first * self.second) - first_mean * second_mean
        first_spread = np.sqrt(weights @ self.first**2 - first_mean**2)
        second_spread = np.sqrt(weights @ self.second**2 - second_mean**2)
        ratio = covariance / (first_spread * second_spread)
        return np.where(np.isfinite(ratio), ratio.clip(-1, 1), np.nan)


def pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    """Of two [rows] arrays. None if either is constant, or has a value that is not finite."""
    return _of_all_rows(Pearson, first, second)


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    """Of two [rows] arrays. None if either is constant, or has a value that is not finite."""
    return _of_all_rows(Spearman, first, second)


def _of_all_rows(kind: type[Pearson | Spearman], first: np.ndarray, second: np.ndarray) -> float | None:
    if not len(first) or not (np.isfinite(first).all() and np.isfinite(second).all()):
        return None
    correlation = kind(first.astype(np.float64), second.astype(np.float64))
    with np.errstate(divide="ignore", invalid="ignore"):
        return defined(correlation(np.ones((1, len(first))))[0])
