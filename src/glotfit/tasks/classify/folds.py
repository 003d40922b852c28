"""A classifier's folds: which rows each learns from, the head that it starts with, and what it gives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Corpus, Row, Split
from glotfit.data.rows.division import NO_FOLD
from glotfit.engine.task import Folds
from glotfit.models.backends import Executor
from glotfit.plan import ExamplePlan, PartPlan
from glotfit.predictor import Evaluation
from glotfit.tasks.classify.model import ClassifierBackend, backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tokens import Cuts


def fit_fold_heads(backend: ClassifierBackend, corpus: Corpus, start_head: Callable[[Split], object]) -> None:
    """Give the backend a first head for each fold. Its own was fitted to the rows that a fold must judge.

    `start_head` sets the output layer from some training rows.
    """
    assert corpus.folds is not None
    layer = backend.output_layer
    own = _copy_of(layer)
    heads = []
    for fold in range(corpus.folds.max() + 1):
        start_head(corpus.train.part(corpus.folds != fold))
        heads.append(_copy_of(layer))
    layer.load_state_dict(own)
    backend.fold_heads = {name: torch.stack([head[name] for head in heads]) for name in own}


def _copy_of(layer: nn.Module) -> dict[str, Tensor]:
    return {name: weights.clone() for name, weights in layer.state_dict().items()}


class ClassifierFolds(Folds):
    def __init__(self, classifier: Classifier, corpus: Corpus, plan: ExamplePlan, executor: Executor) -> None:
        """`plan` is of all examples. The training rows are its last, after any that all folds learn from."""
        assert corpus.folds is not None
        self.classifier = classifier
        self.backend = backend_of(classifier)
        self.rows = corpus.train
        self.fold_of_rows = corpus.folds  # NO_FOLD where the starting model has learned the row
        self.count = int(corpus.folds.max()) + 1
        self.whole_plan = plan
        self.executor = executor
        # Taken away, as they are no part of the model that will be saved.
        self.heads = self.backend.fold_heads
        self.backend.fold_heads = None

    def plan(self, fold: int) -> PartPlan:
        is_learned = np.ones(len(self.whole_plan.tokens), bool)
        is_learned[-len(self.fold_of_rows) :] = self.fold_of_rows != fold
        return PartPlan(self.whole_plan, np.flatnonzero(is_learned))

    def starting_weights(self, fold: int) -> dict[str, Tensor]:
        if not self.heads:
            return {}
        output_layer = self.backend.output_layer
        layer = torch.nn.utils.skip_init(nn.Linear, output_layer.in_features, output_layer.out_features)
        layer.load_state_dict({name: stacked[fold] for name, stacked in self.heads.items()})
        self.backend.units.adopt(layer)
        prefix = next(name for name, module in self.backend.network.named_modules() if module is output_layer)
        return layer.state_dict(prefix=f"{prefix}.")

    def outputs(self, fold: int) -> np.ndarray:
        """With each row's distance from the fold's training texts, in case the model is to abstain."""
        classifier = self.classifier
        is_held_out = self.fold_of_rows == fold
        classifier.prototypes = classifier.fit_prototypes(self.rows.part(~is_held_out), self.executor)
        try:
            return classifier.all_outputs(self.rows.part(is_held_out), self.executor, Cuts())
        finally:
            classifier.prototypes = None

    def evaluation(self, outputs: list[np.ndarray]) -> Evaluation:
        by_fold = np.concatenate(outputs)
        in_row_order = np.empty_like(by_fold)
        is_scored = self.fold_of_rows != NO_FOLD
        folds = self.fold_of_rows[is_scored]
        in_row_order[np.argsort(folds, kind="stable")] = by_fold
        evaluation = self.classifier.evaluation(self.rows.part(is_scored), in_row_order, warnings=[])

        def details(position: int, row: Row) -> dict[str, Any]:
            own_id = {} if row.id is None else {"id": row.id}
            return own_id | evaluation.details(position, row) | {"fold": int(folds[position]) + 1}

        return replace(evaluation, details=details)
