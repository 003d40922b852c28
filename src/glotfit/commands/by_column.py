"""`--by`: an evaluation that also has the scores of each value of a column."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.metrics.groups import Scores, by_column
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor


def evaluate_by(
    column: str | None,
    predictor: Predictor,
    rows: Iterable[Row],
    executor: Executor,
    options: EvaluateOptions,
) -> Evaluation:
    """What `predictor.evaluate` gives, with `by_column` among its scores if a column is named."""
    evaluation = predictor.evaluate(rows, executor, options)

    def evaluate_again(positions: np.ndarray) -> Scores:
        wanted = set(positions.tolist())
        part = [row for position, row in enumerate(evaluation.rows) if position in wanted]
        return predictor.evaluate(part, executor, options).scores

    return with_by_column(column, replace(evaluation, scores_of=evaluation.scores_of or evaluate_again))


def with_by_column(column: str | None, evaluation: Evaluation) -> Evaluation:
    """The same for an evaluation that has its `scores_of`."""
    scores = evaluation.scores
    if column is not None and evaluation.scores_of:
        values = [row.by for row in evaluation.rows]
        scores = scores | by_column(column, values, evaluation.scores_of)
    # An evaluation may be kept until a run ends, and `scores_of` holds on to large arrays.
    return replace(evaluation, scores=scores, scores_of=None)
