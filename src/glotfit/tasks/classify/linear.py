"""Linear models on fixed features, such as frozen vectors or TF-IDF.

They serve as a classifier's first head, as the baseline that it must beat, and as the judges of `audit`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.data import LabelKind
from glotfit.data import LabelSpace, Row
from glotfit.tasks.classify.data import row_targets

# scikit-learn's defaults would be 1 for both. The logistic one is its C = 10.
LOGISTIC_PENALTY = 0.1
RIDGE_PENALTY = 1.0
MOST_ITERATIONS = 40
_HISTORY = 10  # of L-BFGS
# The bias is all but free. A little penalty keeps it finite for a label that no row has.
_BIAS_PENALTY = 1e-2
# Of a linear model on TF-IDF. This binds only with very many labels or texts.
MOST_WEIGHTS = 1_000_000


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [labels, features]
    bias: Tensor  # [labels]

    def logits(self, features: Tensor) -> Tensor:
        """[rows, features], dense or sparse, to [rows, labels]."""
        return features @ self.weight.T + self.bias


@dataclass(frozen=True)
class Targets:
    """What a linear model is fitted to."""

    values: Tensor  # [rows, labels]: 0 or 1, soft labels, or a number in standard units
    row_weights: Tensor  # [rows], in the loss
    kind: LabelKind

    def losses(self, outputs: Tensor) -> Tensor:
        """[rows], for [rows, labels] outputs."""
        if self.kind == "regression":
            return (outputs - self.values).square().sum(1) / 2
        if self.kind == "multilabel":
            return F.binary_cross_entropy_with_logits(outputs, self.values, reduction="none").sum(1)
        return F.cross_entropy(outputs, self.values, reduction="none")

    @classmethod
    def of(cls, rows: list[Row], labels: LabelSpace) -> Self:
        """The rows' labels and weights."""
        if labels.kind == "regression":
            numbers = np.array([labels.encode(row) for row in rows])
            values = ((numbers - labels.mean) / labels.spread).astype(np.float32)
        else:
            values = row_targets(rows, labels)
        return cls(torch.from_numpy(values), torch.tensor([row.weight for row in rows]), labels.kind)


def fit_linear(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Logistic or ridge regression: minimize the summed loss plus `penalty` times half the squared weights.

    `features` is [rows, features], dense or sparse, with rows of about unit length. scikit-learn's regression
    would not take soft labels, several labels in a row, or a label that no row has.
    """
    rows, labels = targets.values.shape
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


def token_vectorizer(most_terms: int) -> Any:
    """TF-IDF of a model's own tokens and pairs of them, which needs no spaces between words.

    This is scikit-learn's vectorizer, for texts that are each given as a list of windows of token ids.
    """
    # Imported late, as it would add a fifth to the start of every command that opens a classifier.
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=_terms, max_features=most_terms, sublinear_tf=True)


def _terms(windows: list[list[int]]) -> Iterator[int]:
    """A number for each token, and for each pair of neighbours."""
    for ids in windows:
        yield from ids
        yield from ((first + 1) << 32 | second for first, second in pairwise(ids))


def sparse_tensor(matrix: Any) -> Tensor:
    """From scipy's sparse matrix."""
    entries = matrix.tocoo()
    indices = torch.from_numpy(np.stack([entries.row, entries.col]))
    values = torch.from_numpy(entries.data).float()
    return torch.sparse_coo_tensor(indices, values, matrix.shape, check_invariants=False).coalesce()
