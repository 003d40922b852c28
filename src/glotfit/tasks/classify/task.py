"""Training a classifier."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data import Row, Split
from glotfit.data.findings import listed
from glotfit.data.unlabelled import is_unlabelled
from glotfit.engine.task import Task, TaskInputs
from glotfit.errors import SettingsError
from glotfit.metrics.classification import decisions
from glotfit.models.sequences import BatchLayout, to_device
from glotfit.plan import Batch, ExamplePlan, RefitPlan
from glotfit.predictor import Evaluation, row_blocks
from glotfit.progress import phase, track
from glotfit.tasks import long_texts
from glotfit.tasks.classify.baseline import LinearBaseline, TfidfBaseline, VectorBaseline
from glotfit.tasks.classify.defaults import FEW_ROWS
from glotfit.tasks.classify.fitted_head import name_rows
from glotfit.tasks.classify.folds import ClassifierFolds
from glotfit.tasks.classify.predictor import Classifier, target_matrix
from glotfit.tasks.classify.self_training import ClassifierSelfTraining
from glotfit.tasks.classify.settings import ResolvedClassifySettings
from glotfit.tasks.classify.spec import CLASSIFY
from glotfit.tasks.classify.start import BEST_BY, open_classifier, start
from glotfit.tasks.classify.transformer import TransformerClassifier
from glotfit.tasks.texts import Texts
from glotfit.tokens import Cuts

_LEAST_SHARE = 1e-6  # keeps a weight finite for a label that no row has, or every row
_MOST_LISTED_LABELS = 30


class Classify(Task):
    predictor: Classifier
    self_training: ClassifierSelfTraining | None = None
    start = staticmethod(start)
    open = staticmethod(open_classifier)

    def __init__(
        self, predictor: Classifier, settings: ResolvedClassifySettings, task_inputs: TaskInputs
    ) -> None:
        super().__init__(predictor, settings, task_inputs)
        long_texts.refuse_static_shapes(predictor.long_texts, task_inputs.executor.layout)
        self.label_smoothing = settings.label_smoothing
        self.class_weights = self._class_weights(settings.class_weights)

        self.corpus = task_inputs.corpus
        self.executor = task_inputs.executor
        train = self.corpus.train
        splits = [self.corpus.all_training]
        if settings.refit and self.corpus.held_out and self.corpus.valid:
            splits.append(self.corpus.valid)
        names = name_rows(predictor.labels, train) if settings.learn_names else []
        cache_key = [predictor.long_texts, len(names), *(split.fingerprint for split in splits)]
        arrays = task_inputs.cache.arrays(cache_key, lambda: self._tokenize([names, *splits]))
        ids = long_texts.StoredWindows(arrays, "ids")
        self.texts = Texts([ids])
        self.window_counts = ids.counts
        self.join = predictor.join
        self.row_weights = arrays["weight"]
        unlabelled_rows = len(self.corpus.all_training) - len(train)  # they come last
        labelled_weights = self.row_weights[: len(self.row_weights) - unlabelled_rows]
        self.mean_weight = float(labelled_weights.mean(dtype=np.float64))
        self.targets = arrays["target"]  # [rows] of class indices, or [rows, labels] of numbers
        groups = self._groups(settings.balance, arrays["lang"])
        if len(splits) > 1 and settings.judged_epochs:
            training_rows = len(names) + len(train)
            self.plan = RefitPlan(
                ids.lengths, settings.batch_size, settings.seed, groups, training_rows, settings.judged_epochs
            )
        else:
            self.plan = ExamplePlan(ids.lengths, settings.batch_size, settings.seed, groups)
        if self.corpus.folds is not None:
            self.folds = ClassifierFolds(predictor, self.corpus, self.plan, self.executor)
        if unlabelled_rows:
            plan_with = partial(self._plan_with_soft_labels, settings, ids.lengths, arrays["lang"])
            self.self_training = ClassifierSelfTraining(
                predictor, self.corpus, self.executor, self.plan, bool(settings.match_shares), plan_with
            )
        self.baselines_need_start = isinstance(predictor, TransformerClassifier) and len(train) < FEW_ROWS

        cuts = Cuts.from_arrays(
            arrays["lang_names"], arrays["lang"][len(names) :], arrays["cut"][len(names) :]
        )
        self.facts = {"cut": cuts.shares()}
        for notice in long_texts.training_notices(
            cuts, "training texts", predictor.max_length, predictor.long_texts
        ):
            task_inputs.notify(notice)
        predictor.prepare_training(settings, self.texts.distinct)
        self.texts.cache_frozen_outputs(predictor.network, self.plan, settings, task_inputs.executor)

    def _tokenize(self, splits: list[Split | list[Row]]) -> Iterator[dict[str, np.ndarray]]:
        predictor = self.predictor
        lang_numbers: dict[str, int] = {}
        for rows in row_blocks(track(chain(*splits), "Tokenizing", sum(map(len, splits)))):
            by_row, cut = predictor.windows(rows, predictor.long_texts)
            ids, has_more = long_texts.training_arrays("ids", by_row)
            langs = [lang_numbers.setdefault(row.key, len(lang_numbers)) for row in rows]
            yield {
                **ids,
                "cut": has_more | cut,
                "lang": np.array(langs, np.int32),
                "target": self._targets(rows),
                "weight": np.array([row.weight for row in rows], np.float32),
            }
        yield {"lang_names": np.array(list(lang_numbers))}

    def _targets(self, rows: list[Row]) -> np.ndarray:
        predictor = self.predictor
        # An unlabelled row holds any label until the teacher has given it one.
        rows = [
            replace(row, labels=predictor.labels.names[:1]) if is_unlabelled(row) else row for row in rows
        ]
        encoded = [predictor.labels.encode(row) for row in rows]
        if predictor.is_regression:
            return predictor.units.to_outputs(np.array(encoded)).astype(np.float32)
        return np.array(encoded, np.float32 if predictor.labels.soft or predictor.multilabel else np.int32)

    def _plan_with_soft_labels(
        self,
        settings: ResolvedClassifySettings,
        lengths: np.ndarray,
        langs: np.ndarray,
        soft_labels: np.ndarray,
    ) -> ExamplePlan:
        """Give the last rows these [rows, labels] targets. Each weighs as much as an average labelled row."""
        labelled = slice(len(self.targets) - len(soft_labels))
        targets = target_matrix(self.targets[labelled], soft_labels.shape[1])
        self.targets = np.concatenate([targets, soft_labels])
        weights = np.full(len(soft_labels), self.mean_weight, np.float32)
        self.row_weights = np.concatenate([self.row_weights[labelled], weights])
        return ExamplePlan(lengths, settings.batch_size, settings.seed, self._groups(settings.balance, langs))

    def _groups(self, balance: str, langs: np.ndarray) -> np.ndarray | None:
        """For each row, the number of the group that `--balance` makes equally common."""
        if balance == "none":
            return None
        if balance == "lang":
            return langs
        classes = self._classes()
        if balance == "label":
            return classes
        return langs.astype(np.int64) * (classes.max() + 1) + classes

    def _classes(self) -> np.ndarray:
        """A row with several labels counts as its rarest. Rows with none are a class of their own."""
        if self.targets.ndim == 1:
            return self.targets
        rarest_first = np.argsort(self.predictor.shares, kind="stable")
        has_label = decisions(self.targets, self.predictor.multilabel)[:, rarest_first]  # [rows, labels]
        return np.where(has_label.any(1), has_label.argmax(1), len(rarest_first))

    def _class_weights(self, wanted: str | dict[str, float]) -> Tensor | None:
        """[labels]. Where a text may have several labels, each weighs its positive rows against the rest."""
        if wanted == "none":
            return None
        multilabel = self.predictor.multilabel
        shares = torch.tensor(self.predictor.shares).clamp(min=_LEAST_SHARE)
        if isinstance(wanted, dict):
            weights = self._named_weights(wanted)
        elif multilabel:
            weights = (1 - shares).clamp(min=_LEAST_SHARE) / shares
        else:
            weights = 1 / shares
        if multilabel:
            return weights
        # With a mean weight of 1 over the data, the loss keeps its scale and splits exactly by row.
        return weights / (weights * shares).sum()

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
        return self.join.by_text(network(self.texts.batch(rows, layout)), self.window_counts[rows])

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        # With a mean weight of 1 over the data, the loss keeps its scale.
        row_weights = to_device(self.row_weights[rows] / self.mean_weight, outputs.device)
        return self._unweighted_loss(outputs, rows) * row_weights

    def _unweighted_loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        targets = to_device(target_matrix(self.targets[rows], outputs.shape[1]), outputs.device)
        if self.predictor.is_regression:
            return (outputs.float() - targets).square()[:, 0]
        weights = (
            None if self.class_weights is None else to_device(self.class_weights.numpy(), outputs.device)
        )
        if not self.predictor.multilabel:
            return F.cross_entropy(
                outputs, targets, weights, reduction="none", label_smoothing=self.label_smoothing
            )
        targets = targets * (1 - self.label_smoothing) + self.label_smoothing / 2
        losses = F.binary_cross_entropy_with_logits(outputs, targets, pos_weight=weights, reduction="none")
        return losses.mean(1)

    def head(self) -> list[nn.Parameter]:
        return self.predictor.head()

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        if self.self_training:
            score = CLASSIFY.score(BEST_BY[self.predictor.labels.kind])
            evaluations = {
                split: self.self_training.compared(split, evaluation, score)
                for split, evaluation in evaluations.items()
            }
        baseline: LinearBaseline = TfidfBaseline(self.predictor)
        if isinstance(self.predictor, TransformerClassifier) and self.baselines_need_start:
            baseline = VectorBaseline(self.predictor, self.executor)
        with phase("Fitting the linear baseline"):
            return baseline.added_to(evaluations, self.corpus, refitted)
