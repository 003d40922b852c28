"""A classifier with one output, which is a number to predict.

In memory the output layer gives that number in standard units, so that one learning rate and 16 bits suit
labels of any size. In files it gives the label's own scale, so that they need no glotfit.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from glotfit.data import LabelSpace, Row
from glotfit.metrics import regression
from glotfit.metrics.groups import Scores, with_baseline
from glotfit.predictor import Evaluation

if TYPE_CHECKING:
    from torch import nn

# Predictions that vary by less than this share of the labels' spread are all but constant.
_COLLAPSED = 1e-3


@dataclass(frozen=True)
class Units:
    """A label is `offset + scale * output`."""

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def standard(cls, labels: LabelSpace, layer: nn.Linear) -> Self:
        if layer.bias is None:  # Such a layer, as a decoder's, has nowhere to keep an offset.
            return cls(0.0, float(np.hypot(labels.mean, labels.spread)))
        return cls(labels.mean, labels.spread)

    def to_labels(self, outputs: np.ndarray) -> np.ndarray:
        return self.offset + self.scale * outputs.astype(np.float64)

    def to_outputs(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.offset) / self.scale

    def adopt(self, layer: nn.Linear) -> None:
        """Make a layer that gives labels give outputs in these units."""
        layer.weight.detach().div_(self.scale)
        if layer.bias is not None:
            layer.bias.detach().sub_(self.offset).div_(self.scale)

    @contextmanager
    def giving_labels(self, layer: nn.Linear) -> Iterator[None]:
        """Undo `adopt` for a while. Afterwards the layer has the very same weights again."""
        before = [parameter.detach().clone() for parameter in layer.parameters()]
        layer.weight.detach().mul_(self.scale)
        if layer.bias is not None:
            layer.bias.detach().mul_(self.scale).add_(self.offset)
        try:
            yield
        finally:
            for parameter, value in zip(layer.parameters(), before, strict=True):
                parameter.detach().copy_(value)


def scores(
    langs: list[str], predictions: np.ndarray, references: np.ndarray, labels: LabelSpace, shares: list[float]
) -> Scores:
    """With the baseline, which always answers the training mean. That is the one number in `shares`."""
    mean = shares[0] if shares else references.mean()
    baseline = regression.scores(langs, np.full(len(langs), mean), references, labels.spread)
    return with_baseline(regression.scores(langs, predictions, references, labels.spread), baseline)


def evaluation(
    rows: Iterable[Row], predictions: np.ndarray, labels: LabelSpace, shares: list[float], warnings: list[str]
) -> Evaluation:
    """Of the [rows] predictions."""
    references = np.array([row.score for row in rows], np.float64)
    if predictions.std() < _COLLAPSED * references.std():
        warnings = [
            *warnings,
            f"The model has collapsed: it predicts about {predictions.mean():g} for every row. "
            "Try a lower --lr, or more epochs.",
        ]

    def details(position: int, row: Row) -> dict[str, Any]:
        prediction = float(predictions[position])
        return {"reference": row.score, "prediction": prediction, "output": [prediction]}

    langs = [row.key for row in rows]

    def scores_of(positions: np.ndarray) -> Scores:
        own_langs = [langs[position] for position in positions]
        return scores(own_langs, predictions[positions], references[positions], labels, shares)

    return Evaluation(scores_of(np.arange(len(langs))), rows, details, warnings, scores_of=scores_of)
