"""Scores of predicted numbers. Like the ranks, each is a function of how often a resample counts each row."""

from collections.abc import Sequence

import numpy as np

from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.correlation import Pearson
from glotfit.metrics.groups import Scores, defined, overall_and_by_lang


def measures(predictions: np.ndarray, labels: np.ndarray) -> dict[str, Measure]:
    """By the scores' names. Both arrays are [rows]."""
    errors = predictions - labels
    squares = np.column_stack([errors**2, np.ones(len(errors))])
    return {
        "rmse": bootstrap.of_sums(squares, lambda sums: np.sqrt(sums[:, 0] / sums[:, 1])),
        "mae": bootstrap.of_mean(np.abs(errors)),
        "pearson": Measure(lambda rows: Pearson(predictions[rows], labels[rows])),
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
