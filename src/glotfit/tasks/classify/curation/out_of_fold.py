"""The evidence for `audit`: each row's logits from models that did not learn from it.

A run with folds has stored them. Otherwise three cheap models, whose mistakes differ, are cross-validated.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.config.commands import AuditOptions
from glotfit.config.data import LabelKind
from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace
from glotfit.data.rows.division import NO_FOLD
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.classification import prior_logits
from glotfit.models.backends import Executor
from glotfit.models.loading import hub
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.runs.predictions import Record
from glotfit.tasks.classify.data import labels_of, training_targets
from glotfit.tasks.classify.linear import (
    LOGISTIC_PENALTY,
    MOST_WEIGHTS,
    Targets,
    fit_linear,
    fit_on_vectors,
    sparse_tensor,
    token_vectorizer,
)
from glotfit.tasks.classify.model import text_vectors
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.start import default_head, new_transformer
from glotfit.tasks.long_texts import Windows

MOST_FITTED_ROWS = 50_000
# A neighbour's vote shrinks e-fold when its cosine is this much lower.
_NEIGHBOUR_TEMPERATURE = 0.07
# This much of the vote goes to the labels by their priors, so that none is ruled out.
_NEIGHBOUR_SMOOTHING = 0.05


def open_encoder(labels: LabelSpace, options: AuditOptions, notify: Notify) -> Classifier:
    """The pretrained model whose vectors are cross-validated."""
    name = options.model or DEFAULT_ENCODER
    folder = None if name == RECURRENT else hub.locate(name, lambda text: notify(Notice(text)))
    if folder is None or not (folder / "config.json").is_file():
        raise ModelError(
            f"`audit` needs the vectors of a pretrained transformer, and {name} is none. Leave --model out."
        )
    # The head is never used. These two kinds go with any encoder, and load no more than that.
    head = "folded" if default_head(folder) == "folded" else "mean"
    values = {"model": name, "head": head, "plain": options.plain, "max_length": options.max_length}
    classifier, _ = new_transformer(folder, ClassifySettings.parse(values), labels, priors=[])
    return classifier


def cross_validate(corpus: Corpus, encoder: Classifier, executor: Executor) -> np.ndarray:
    """[models, rows, labels]: `out_of_fold_logits` of the corpus, on the encoder's vectors."""
    labels = labels_of(corpus)
    assert corpus.folds is not None
    vectors = []

    def token_ids() -> Iterator[Windows]:
        """Each row's windows. The vectors are computed on the way."""
        for rows in row_blocks(track(corpus.train, "Reading the texts", len(corpus.train))):
            vectors.append(text_vectors(encoder, rows, executor))
            by_row, _ = encoder.windows(rows)
            yield from by_row

    terms = token_vectorizer(MOST_WEIGHTS // len(labels.names)).fit_transform(token_ids())
    return out_of_fold_logits(
        np.concatenate(vectors), terms, training_targets(corpus), labels.kind, corpus.folds
    )


def stored_logits(records: list[Record]) -> np.ndarray:
    """The same, of one model, from the records of a run with folds."""
    return np.array([record["output"] for record in records], np.float32)[None]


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
    Rows of NO_FOLD are learned in every fold, and are not in the result.
    """
    logits = np.empty((_Models.count, *targets.shape), np.float32)
    shuffled = np.random.default_rng(0).permutation(len(folds))
    numbers = np.unique(folds[folds != NO_FOLD])
    for fold in track(numbers, "Cross-validating", len(numbers), "folds"):
        fitted = shuffled[folds[shuffled] != fold][:MOST_FITTED_ROWS]
        models = _Models(
            torch.from_numpy(vectors[fitted]), terms[fitted], torch.from_numpy(targets[fitted]), kind
        )
        held_out = np.flatnonzero(folds == fold)
        for block in row_slices(len(held_out), len(fitted)):
            rows = held_out[block]
            logits[:, rows] = models.logits(torch.from_numpy(vectors[rows]), terms[rows])
    return logits[:, folds != NO_FOLD]
