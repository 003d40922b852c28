"""Cross-validation of three cheap models, which make different mistakes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.data import LabelKind
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.classification import prior_logits
from glotfit.progress import track
from glotfit.tasks.classify.linear import LOGISTIC_PENALTY, Targets, fit_linear, fit_on_vectors, sparse_tensor

MOST_FITTED_ROWS = 50_000
# A neighbour's vote shrinks e-fold when its cosine is this much lower.
_NEIGHBOUR_TEMPERATURE = 0.07
# This much of the vote goes to the labels by their priors, so that none is ruled out.
_NEIGHBOUR_SMOOTHING = 0.05


class _Models:
    """Logistic regressions on the vectors and on TF-IDF, and a vote of the nearest vectors."""

    count = 3

    def __init__(self, vectors: Tensor, terms: Any, targets: Tensor, kind: LabelKind) -> None:
        weighted = Targets(targets, torch.ones(len(targets)), kind)
        self._on_vectors = fit_on_vectors(vectors, weighted, LOGISTIC_PENALTY)
        self._on_terms = fit_linear(sparse_tensor(terms), weighted, LOGISTIC_PENALTY)
        self._centre = vectors.mean(0)
        self._neighbours = F.normalize(vectors - self._centre)
        self._votes = torch.lerp(targets, targets.mean(0), _NEIGHBOUR_SMOOTHING)  # [neighbours, labels]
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
    vectors: np.ndarray, terms: Any, targets: np.ndarray, kind: LabelKind, folds: np.ndarray
) -> np.ndarray:
    """[models, rows, labels]: each row's logits from models that learned from the other folds alone.

    `vectors` is [rows, width], `terms` a sparse [rows, terms] of scipy's, and `targets` [rows, labels].
    """
    logits = np.empty((_Models.count, *targets.shape), np.float32)
    shuffled = np.random.default_rng(0).permutation(len(folds))
    numbers = np.unique(folds)
    for fold in track(numbers, "Cross-validating", len(numbers), "folds"):
        fitted = shuffled[folds[shuffled] != fold][:MOST_FITTED_ROWS]
        models = _Models(
            torch.from_numpy(vectors[fitted]), terms[fitted], torch.from_numpy(targets[fitted]), kind
        )
        held_out = np.flatnonzero(folds == fold)
        for block in row_slices(len(held_out), len(fitted)):
            rows = held_out[block]
            logits[:, rows] = models.logits(torch.from_numpy(vectors[rows]), terms[rows])
    return logits
