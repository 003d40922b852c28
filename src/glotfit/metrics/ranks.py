"""Scores that depend only on the order of values: ROC AUC and Spearman's correlation.

Each takes `counts`, [resamples, rows], which says how often each row counts in each resample of the
bootstrap. One resample of all ones gives the plain score.
"""

from typing import Any

import numpy as np

from glotfit.metrics.blocks import row_slices

# Up to this many positive rows, comparing each with every negative row is quicker than sorting the label.
FEW_POSITIVES = 32
_PAIRS_AT_ONCE = 1 << 21


class Ranks:
    """Gives each row the count of rows with a lower value, plus half of those with its own."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(values, kind="stable")
        in_order = values[self.order]
        self.lower = np.searchsorted(in_order, values, "left")
        self.lower_or_equal = np.searchsorted(in_order, values, "right")

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        running = np.zeros((len(counts), len(self.order) + 1))
        np.cumsum(counts[:, self.order], axis=1, out=running[:, 1:])
        return np.asarray((running[:, self.lower] + running[:, self.lower_or_equal]) / 2)


class Spearman:
    """The correlation of the ranks of two arrays of values."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.first = Ranks(first)
        self.second = Ranks(second)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        mean_rank = counts.sum(1, keepdims=True) / 2
        first = self.first(counts) - mean_rank
        second = self.second(counts) - mean_rank
        covariance = (counts * first * second).sum(1)
        variances = (counts * first * first).sum(1) * (counts * second * second).sum(1)
        return np.asarray(covariance / np.sqrt(variances))


class RocAuc:
    """The mean ROC AUC over the labels that have positive and negative rows. NaN if none has both.

    A label's AUC is the share of its (positive, negative) pairs that the positive row wins, with a tie as
    half a win. `probabilities` and `truth` are [all rows, labels], and `rows` are the positions to score.
    `unseen` is a sparse [all rows, further labels] of true labels that the model lacks: all their pairs tie.
    """

    def __init__(
        self, probabilities: np.ndarray, truth: np.ndarray, rows: np.ndarray, unseen: Any = None
    ) -> None:
        self.unseen = None if unseen is None else unseen[rows]
        self.probabilities = probabilities
        self.rows = rows
        truth = truth[rows]
        positives = truth.sum(0)
        usable = (positives > 0) & (positives < len(rows))
        for block in row_slices(len(rows), truth.shape[1]):
            usable &= np.isfinite(probabilities[rows[block]]).all(0)

        self.labels = np.flatnonzero(usable)
        self.truth = np.ascontiguousarray(truth.T[self.labels])  # [usable labels, rows]
        is_rare = positives[self.labels] <= FEW_POSITIVES
        # The rare labels' positive cells, by label. A place is an index into `self.labels`.
        self.rare_places, self.rare_rows = np.nonzero(self.truth & is_rare[:, None])
        self.common_ranks = {
            place: Ranks(probabilities[rows, self.labels[place]]) for place in np.flatnonzero(~is_rare)
        }

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        wins = np.zeros((len(self.labels), len(counts)))  # [labels, resamples]
        positives = np.zeros_like(wins)

        # All the rare labels at once, so that thousands of them cost one matrix product.
        for block in row_slices(len(self.rare_rows), len(self.rows), _PAIRS_AT_ONCE):
            places = self.rare_places[block]
            rows = self.rare_rows[block]
            drawn = counts.T[rows]  # [positive cells, resamples]
            np.add.at(wins, places, drawn * (self._wins(places, rows) @ counts.T))
            np.add.at(positives, places, drawn)

        for place, ranks in self.common_ranks.items():
            is_positive = self.truth[place]
            negatives_beaten = ranks(counts * ~is_positive)  # [resamples, rows]
            wins[place] = (negatives_beaten * counts) @ is_positive
            positives[place] = counts @ is_positive

        pairs = positives * (counts.sum(1) - positives)
        if self.unseen is not None:
            unseen_positives = (counts @ self.unseen).T
            ties = unseen_positives * (counts.sum(1) - unseen_positives)
            wins = np.vstack([wins, ties / 2])
            pairs = np.vstack([pairs, ties])
        with np.errstate(divide="ignore", invalid="ignore"):
            return mean_where_defined((wins / pairs).T)

    def _wins(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[positive cells, rows]: 1 where the cell beats a negative row of its label, and 0.5 for a tie."""
        labels = self.labels[places]
        positive = self.probabilities[self.rows[rows], labels][:, None]
        others = self.probabilities[np.ix_(self.rows, labels)].T
        wins = np.ascontiguousarray(positive > others, np.float64)
        wins[positive == others] = 0.5
        wins[self.truth[places]] = 0
        return wins


def mean_where_defined(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The weighted mean over the last axis, without the NaNs."""
    return np.asarray(np.nansum(values * weights, -1) / (np.isfinite(values) * weights).sum(-1))
