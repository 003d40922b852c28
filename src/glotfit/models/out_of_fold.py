"""Cross-validation of three cheap models, which make different mistakes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.data import LabelKind
from glotfit.metrics.blocks import row_blocks
from glotfit.metrics.classification import prior_logits
from glotfit.models.linear import Targets, fit_linear, fit_on_vectors
from glotfit.models.tfidf import sparse_tensor
from glotfit.progress import track

PENALTY = 0.1  # scikit-learn's C = 10
MOST_FITTED_ROWS = 50_000
# A neighbour's vote shrinks e-fold when its cosine is this much lower.
_NEIGHBOUR_TEMPERATURE = 0.07
# This much of the vote goes to the labels by their shares, so that none is ruled out.
_NEIGHBOUR_SMOOTHING = 0.05


class _Models:
    """Logistic regressions on the vectors and on TF-IDF, and a vote of the nearest vectors."""

    count = 3

    def __init__(self, vectors: Tensor, terms: Any, shares: Tensor, kind: LabelKind) -> None:
        targets = Targets(shares, torch.ones(len(shares)), kind)
        self._on_vectors = fit_on_vectors(vectors, targets, PENALTY)
        self._on_terms = fit_linear(sparse_tensor(terms), targets, PENALTY)
        self._centre = vectors.mean(0)
        self._neighbours = F.normalize(vectors - self._centre)
        self._votes = torch.lerp(shares, shares.mean(0), _NEIGHBOUR_SMOOTHING)  # [neighbours, labels]
        self._multilabel = kind == "multilabel"

    def logits(self, vectors: Tensor, terms: Any) -> np.ndarray:
        """[models, rows, labels]."""
        cosines = F.normalize(vectors - self._centre) @ self._neighbours.T  # [rows, neighbours]
        votes = (cosines / _NEIGHBOUR_TEMPERATURE).softmax(1) @ self._votes
        return np.stack(
            [
                self._on_vectors.logits(vectors).numpy(),
                self._on_terms.logits(sparse_tensor(terms)).numpy(),
                prior_logits(votes.numpy(), self._multilabel),
            ]
        )


def out_of_fold_logits(
    vectors: np.ndarray, terms: Any, shares: np.ndarray, kind: LabelKind, folds: np.ndarray
) -> np.ndarray:
    """[models, rows, labels]: each row's logits from models that learned from the other folds alone.

    `vectors` is [rows, width], `terms` a sparse [rows, terms] of scipy's, and `shares` [rows, labels].
    """
    logits = np.empty((_Models.count, *shares.shape), np.float32)
    shuffled = np.random.default_rng(0).permutation(len(folds))
    numbers = np.unique(folds)
    for fold in track(numbers, "Cross-validating", len(numbers), "folds"):
        fitted = shuffled[folds[shuffled] != fold][:MOST_FITTED_ROWS]
        models = _Models(
            torch.from_numpy(vectors[fitted]), terms[fitted], torch.from_numpy(shares[fitted]), kind
        )
        held_out = np.flatnonzero(folds == fold)
        for block in row_blocks(len(held_out), len(fitted)):
            rows = held_out[block]
            logits[:, rows] = models.logits(torch.from_numpy(vectors[rows]), terms[rows])
    return logits
