"""Linear models on fixed features: a classifier's first head, and the baseline it must beat."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.data import LabelKind

MOST_ITERATIONS = 40
_HISTORY = 10  # of L-BFGS
# The bias is all but free. A little penalty keeps it finite for a label that no row has.
_BIAS_PENALTY = 1e-2


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [labels, features]
    bias: Tensor  # [labels]

    def logits(self, features: Tensor) -> Tensor:
        """[rows, features], dense or sparse, to [rows, labels]."""
        return features @ self.weight.T + self.bias


@dataclass(frozen=True)
class Targets:
    """What a regression is fitted to."""

    shares: Tensor  # [rows, labels]: 0 or 1, the share of raters, or a number in standard units
    row_weights: Tensor  # [rows], in the loss
    kind: LabelKind

    def losses(self, outputs: Tensor) -> Tensor:
        """[rows], for [rows, labels] outputs."""
        if self.kind == "regression":
            return (outputs - self.shares).square().sum(1) / 2
        if self.kind == "multilabel":
            return F.binary_cross_entropy_with_logits(outputs, self.shares, reduction="none").sum(1)
        return F.cross_entropy(outputs, self.shares, reduction="none")


def fit_linear(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Logistic or ridge regression: minimize the summed loss plus `penalty` times half the squared weights.

    `features` is [rows, features], dense or sparse, with rows of about unit length. scikit-learn's regression
    would not take raters' shares, several labels in a row, or a label that no row has.
    """
    rows, labels = targets.shares.shape
    row_weights = targets.row_weights / targets.row_weights.mean()
    weight = torch.zeros(features.shape[1], labels, requires_grad=True)
    bias = torch.zeros(labels, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=MOST_ITERATIONS, history_size=_HISTORY, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = targets.losses(features @ weight + bias) @ row_weights
        loss = loss + (penalty * weight.square().sum() + _BIAS_PENALTY * bias.square().sum()) / 2
        loss = loss / rows
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return Linear(weight.detach().T, bias.detach())


def fit_on_vectors(vectors: Tensor, targets: Targets, penalty: float, least_spread: float = 0.03) -> Linear:
    """`fit_linear` on an encoder's [rows, width] vectors, and for such vectors.

    Some encoders give all texts nearly the same vector. The fit sees them centred and at unit length on
    average, so that one `penalty` suits every encoder. `least_spread`, a share of the vectors' length,
    limits how much that magnifies them.
    """
    centre = vectors.mean(0)
    centred = vectors - centre
    spread = max(_mean_length(centred), least_spread * _mean_length(vectors), torch.finfo().eps)
    fitted = fit_linear(centred / spread, targets, penalty)
    weight = fitted.weight / spread
    return Linear(weight, fitted.bias - weight @ centre)


def _mean_length(vectors: Tensor) -> float:
    return float(vectors.square().sum(1).mean().sqrt())
