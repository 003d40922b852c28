"""Training a classifier."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.data.findings import listed
from glotfit.data.rows.tally import row_key
from glotfit.data.unlabelled import is_unlabelled
from glotfit.engine.task import Task, TaskInputs
from glotfit.errors import SettingsError
from glotfit.metrics.classification import decisions
from glotfit.models.sequences import BatchLayout, to_device
from glotfit.plan import Batch, ExamplePlan, RefitPlan
from glotfit.predictor import Evaluation
from glotfit.progress import phase, track
from glotfit.tasks.classify import classes
from glotfit.tasks.classify.baseline import LinearBaseline, TfidfBaseline, VectorBaseline
from glotfit.tasks.classify.data import name_rows, target_matrix
from glotfit.tasks.classify.defaults import FEW_ROWS
from glotfit.tasks.classify.folds import ClassifierFolds
from glotfit.tasks.classify.joins import window_join
from glotfit.tasks.classify.mistakes import finish_new_run
from glotfit.tasks.classify.model import TransformerBackend, backend_of, open_classifier
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.self_training import ClassifierSelfTraining
from glotfit.tasks.classify.settings import ResolvedClassifySettings
from glotfit.tasks.classify.spec import BEST_BY, CLASSIFY
from glotfit.tasks.classify.start import start
from glotfit.tasks.training_tokens import (
    EncoderInputs,
    StoredWindows,
    TrainingTokens,
    report_long_texts,
    trainable,
    window_arrays,
)

_LEAST_PRIOR = 1e-6  # keeps a weight finite for a label that no row has, or every row
_MOST_LISTED_LABELS = 30


class Classify(Task):
    predictor: Classifier
    self_training: ClassifierSelfTraining | None = None
    start = staticmethod(start)
    open = staticmethod(open_classifier)
    postprocess = staticmethod(finish_new_run)

    def __init__(
        self, predictor: Classifier, settings: ResolvedClassifySettings, task_inputs: TaskInputs
    ) -> None:
        super().__init__(predictor, settings, task_inputs)
        predictor.long_texts = trainable(predictor.long_texts, task_inputs)
        self.backend = backend_of(predictor)
        self.settings = settings
        self.corpus = task_inputs.corpus
        self.executor = task_inputs.executor
        self.class_weights = self._class_weights(settings.class_weights)
        usual = float(self.backend.units.to_outputs(np.array(predictor.labels.mean)))
        self.join = window_join(predictor.labels, predictor.priors, usual)

        # The examples, in order: the labels' names or the rows that `--classes` has labelled, the training
        # rows, and the rows that join later, which are either unlabelled or held out until a refit.
        train = self.corpus.train
        added = name_rows(predictor.labels, train) if settings.learn_names else []
        splits = [self.corpus.all_training]
        pseudo_labels = None
        if settings.classes:
            added, pseudo_labels = classes.pseudo_labelled(predictor, task_inputs)
            splits = [train]
        if settings.refit and self.corpus.held_out and self.corpus.valid:
            splits.append(self.corpus.valid)
        cache_key = [predictor.long_texts, len(added), *(split.fingerprint for split in splits)]
        if settings.classes:
            cache_key += [row_key(row).hex() for row in added]
        rows = track(chain(added, *splits), "Tokenizing", len(added) + sum(map(len, splits)))
        tokens = TrainingTokens(task_inputs, cache_key, rows, self._tokenize)
        self.ids = StoredWindows(tokens.arrays, "ids")
        self.inputs = EncoderInputs([self.ids])
        self.langs = tokens.langs
        self.targets = tokens["target"]  # [rows] of class indices, or [rows, labels] of numbers
        if pseudo_labels is not None:
            self.targets = target_matrix(self.targets, pseudo_labels.shape[1])
            self.targets[: len(added)] = pseudo_labels
        self.row_weights = tokens["weight"]
        unlabelled_rows = len(splits[0]) - len(train)
        labelled_weights = self.row_weights[: len(self.row_weights) - unlabelled_rows]
        self.mean_weight = float(labelled_weights.mean(dtype=np.float64))

        lengths = self.ids.lengths
        groups = self._groups()
        if len(splits) > 1:
            training_rows = len(added) + len(train)
            self.plan = RefitPlan(
                lengths, settings.batch_size, settings.seed, groups, training_rows, settings.judged_epochs
            )
        else:
            self.plan = ExamplePlan(lengths, settings.batch_size, settings.seed, groups)
        if self.corpus.folds is not None:
            self.folds = ClassifierFolds(predictor, self.corpus, self.plan, self.executor)
        if unlabelled_rows:
            aligns = bool(settings.match_shares)
            self.self_training = ClassifierSelfTraining(
                predictor, self.corpus, self.executor, self.plan, aligns, self._plan_with_pseudo_labels
            )
        self.baselines_need_start = isinstance(self.backend, TransformerBackend) and len(train) < FEW_ROWS

        cuts = tokens.cuts(rows=slice(0 if settings.classes else len(added), None))
        self.facts = {"cut": cuts.shares()}
        report_long_texts(cuts, [self.ids], "training texts", predictor.max_length, task_inputs.notify)
        self.backend.prepare_training(settings, self.inputs.distinct)
        self.inputs.cache_frozen_outputs(self.backend.network, self.plan, settings, self.executor)

    def _tokenize(self, rows: list[Row]) -> dict[str, np.ndarray]:
        by_row, cut = self.predictor.windows(rows, self.predictor.long_texts)
        ids, has_more = window_arrays("ids", by_row)
        return {
            **ids,
            "cut": has_more | cut,
            "target": self._targets(rows),
            "weight": np.array([row.weight for row in rows], np.float32),
        }

    def _targets(self, rows: list[Row]) -> np.ndarray:
        predictor = self.predictor
        # An unlabelled row holds any label until the teacher has given it one.
        rows = [
            replace(row, labels=predictor.labels.names[:1]) if is_unlabelled(row) else row for row in rows
        ]
        encoded = [predictor.labels.encode(row) for row in rows]
        if predictor.is_regression:
            return self.backend.units.to_outputs(np.array(encoded)).astype(np.float32)
        return np.array(encoded, np.float32 if predictor.labels.soft or predictor.multilabel else np.int32)

    def _plan_with_pseudo_labels(self, pseudo_labels: np.ndarray) -> ExamplePlan:
        """Give the last rows these [rows, labels] targets. Each weighs as much as an average labelled row."""
        labelled = slice(len(self.targets) - len(pseudo_labels))
        targets = target_matrix(self.targets[labelled], pseudo_labels.shape[1])
        self.targets = np.concatenate([targets, pseudo_labels])
        weights = np.full(len(pseudo_labels), self.mean_weight, np.float32)
        self.row_weights = np.concatenate([self.row_weights[labelled], weights])
        return ExamplePlan(self.ids.lengths, self.settings.batch_size, self.settings.seed, self._groups())

    def _groups(self) -> np.ndarray | None:
        """For each row, the number of the group that `--balance` makes equally common."""
        balance = self.settings.balance
        if balance == "none":
            return None
        if balance == "lang":
            return self.langs
        labels = self._classes()
        if balance == "label":
            return labels
        return self.langs.astype(np.int64) * (labels.max() + 1) + labels

    def _classes(self) -> np.ndarray:
        """A row with several labels counts as its rarest. Rows with none are a class of their own."""
        if self.targets.ndim == 1:
            return self.targets
        rarest_first = np.argsort(self.predictor.priors, kind="stable")
        has_label = decisions(self.targets, self.predictor.multilabel)[:, rarest_first]  # [rows, labels]
        return np.where(has_label.any(1), has_label.argmax(1), len(rarest_first))

    def _class_weights(self, wanted: str | dict[str, float]) -> Tensor | None:
        """[labels]. Where a text may have several labels, each weighs its positive rows against the rest."""
        if wanted == "none":
            return None
        multilabel = self.predictor.multilabel
        priors = torch.tensor(self.predictor.priors).clamp(min=_LEAST_PRIOR)
        if isinstance(wanted, dict):
            weights = self._named_weights(wanted)
        elif multilabel:
            weights = (1 - priors).clamp(min=_LEAST_PRIOR) / priors
        else:
            weights = 1 / priors
        if multilabel:
            return weights
        # With a mean weight of 1 over the data, the loss keeps its scale and splits exactly by row.
        return weights / (weights * priors).sum()

    def _named_weights(self, wanted: dict[str, float]) -> Tensor:
        labels = self.predictor.labels
        weights = torch.ones(len(labels.names))
        for name, weight in wanted.items():
            position = labels.position(name)
            if position is None:
                raise SettingsError(
                    f"--class-weights names {name!r}, "
                    f"but the labels are {listed(labels.names, _MOST_LISTED_LABELS)}."
                )
            weights[position] = weight
        return weights

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[rows, labels] logits."""
        return self.join.by_text(network(self.inputs.batch(rows, layout)), self.ids.counts[rows])

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        # With a mean weight of 1 over the data, the loss keeps its scale.
        row_weights = to_device(self.row_weights[rows] / self.mean_weight, outputs.device)
        return self._unweighted_loss(outputs, rows) * row_weights

    def _unweighted_loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        targets = to_device(target_matrix(self.targets[rows], outputs.shape[1]), outputs.device)
        if self.predictor.is_regression:
            return (outputs.float() - targets).square()[:, 0]
        smoothing = self.settings.label_smoothing
        weights = None
        if self.class_weights is not None:
            weights = to_device(self.class_weights.numpy(), outputs.device)
        if not self.predictor.multilabel:
            return F.cross_entropy(outputs, targets, weights, reduction="none", label_smoothing=smoothing)
        targets = targets * (1 - smoothing) + smoothing / 2
        losses = F.binary_cross_entropy_with_logits(outputs, targets, pos_weight=weights, reduction="none")
        return losses.mean(1)

    def head(self) -> list[nn.Parameter]:
        return self.backend.head_parameters()

    def closing_facts(self) -> dict[str, Any]:
        if not self.settings.classes:
            return {}
        return {
            "classes": classes.survey(self.predictor, self.corpus, self.executor, self.settings.keep_texts)
        }

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        if self.self_training:
            score = CLASSIFY.score(BEST_BY[self.predictor.labels.kind])
            evaluations = {
                split: self.self_training.compared(split, evaluation, score)
                for split, evaluation in evaluations.items()
            }
        baseline: LinearBaseline = TfidfBaseline(self.predictor)
        if self.baselines_need_start:
            baseline = VectorBaseline(self.predictor, self.executor)
        with phase("Fitting the linear baseline"):
            return baseline.added_to(evaluations, self.corpus, refitted)
