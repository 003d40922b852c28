"""Data that numbers its labels meets a pretrained classifier by position, which may be the wrong order."""

from pathlib import Path

import numpy as np

from glotfit.data import LabelSpace
from glotfit.data.findings import listed
from glotfit.errors import DataError
from glotfit.predictor import Evaluation
from glotfit.runs.records import EXPORT_INFO, MODEL_INFO

# Another order is far better if it gains this much accuracy, and chance would do so less often than this.
_LEAST_GAIN = 0.2
_CHANCE = 0.05


def check_label_order(model_folder: Path, labels: LabelSpace | None, evaluation: Evaluation) -> None:
    """Refuse the scores if the data's numbers fit the model's outputs far better in another order."""
    if labels is None or not labels.pretrained or labels.kind == "multilabel":
        return
    numbers = []
    outputs = []
    for position, row in enumerate(evaluation.rows):
        number = labels.encode(row)
        if isinstance(number, int) and not labels.has_name(row.labels[0]):
            numbers.append(number)
            outputs.append(np.argmax(evaluation.details(position, row)["output"]))
    if not numbers:
        return
    given, predicted = np.array(numbers), np.array(outputs)
    order = better_order(given, predicted, len(labels.names))
    if order is None:
        return

    pairs = [f"{number} is {name}" for number, name in zip(order, labels.names, strict=True)]
    fact = (
        f"The data's labels are numbers, and the model's are {listed(labels.names)}. In that order the "
        f"accuracy is {np.mean(predicted == given):.3f}. It is {np.mean(order[predicted] == given):.3f} "
        f"if {listed(pairs)}."
    )
    if (model_folder / MODEL_INFO).exists() or (model_folder / EXPORT_INFO).exists():
        raise DataError(f"{fact}\nWrite the model's names in the data, in place of the numbers.")
    raise DataError(
        f"{fact}\nIf that is what the numbers mean, give --label-names {','.join(map(str, order))}\n"
        f"If the model's order is right, give --label-names {','.join(map(str, range(len(order))))}"
    )


def better_order(given: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray | None:
    """The data's number for each of `count` outputs, if that fits far better than the output's own."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binom

    confusion = np.eye(count) / (2 * count)  # on a tie, an output keeps its own number
    np.add.at(confusion, (predicted, given), 1)
    _, order = linear_sum_assignment(confusion, maximize=True)

    is_right = order[predicted] == given
    was_right = predicted == given
    # The best of many orders gains about a row for each label that it moves, whatever the model knows.
    moved = int((order != np.arange(count)).sum())
    gained = int((is_right & ~was_right).sum()) - max(moved - 1, 0)
    lost = int((was_right & ~is_right).sum())
    if is_right.mean() < 0.5 or gained - lost < _LEAST_GAIN * len(given):
        return None
    return np.asarray(order) if binom.cdf(lost, gained + lost, 0.5) < _CHANCE else None
