"""Training a classifier."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data.rows.cache import Ragged, ragged
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.metrics.classification import decisions
from glotfit.models.sequences import BatchLayout
from glotfit.models.tokens import Cuts, encode
from glotfit.plan import Batch, ExamplePlan
from glotfit.tasks.base import Task, TaskInputs, windows
from glotfit.tasks.classify.predictor import Classifier, target_matrix
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.start import open_classifier, start
from glotfit.tasks.texts import Texts


class Classify(Task):
    predictor: Classifier
    start = staticmethod(start)
    open = staticmethod(open_classifier)

    def __init__(self, predictor: Classifier, settings: ClassifySettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        train, labels = task_inputs.corpus.train, predictor.labels
        langs: dict[str, int] = {}

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            for rows in windows(train):
                ids, cut = encode(predictor.tokenizer, [row.text for row in rows], predictor.max_length)
                shares = labels.soft or predictor.multilabel
                yield ragged("ids", ids) | {
                    "cut": np.array(cut),
                    "lang": np.array([langs.setdefault(row.key, len(langs)) for row in rows], np.int32),
                    "target": np.array(
                        [labels.encode(row) for row in rows], np.float32 if shares else np.int32
                    ),
                }
            yield {"lang_names": np.array(list(langs))}

        arrays = task_inputs.cache.arrays(train.fingerprint, chunks)
        ids = Ragged(arrays, "ids")
        self.texts, self.targets = Texts([ids]), arrays["target"]
        self.smoothing, self.weights = settings.label_smoothing, self._class_weights(settings)
        assert settings.batch_size
        groups = self._groups(settings.balance, arrays["lang"])
        self.plan = ExamplePlan(ids.lengths, settings.batch_size, settings.seed, groups)

        cuts = Cuts.from_arrays(arrays["lang_names"], arrays["lang"], arrays["cut"])
        self.facts = {"cut": cuts.shares()}
        for message in cuts.messages("training texts", predictor.max_length):
            task_inputs.notify(Notice(message))
        predictor.prepare_training(settings, self.texts.distinct)
        self.texts.cache_frozen_outputs(predictor.network, self.plan, settings, task_inputs.executor)

    def _groups(self, balance: str, langs: np.ndarray) -> np.ndarray | None:
        if balance in ("none", "lang"):
            return None if balance == "none" else langs
        classes = self.targets
        if classes.ndim == 2:
            # A row with several labels counts as its rarest; rows with none are a group of their own.
            order = np.argsort(self.predictor.shares, kind="stable")
            has = decisions(classes, self.predictor.multilabel)[:, order]
            classes = np.where(has.any(1), has.argmax(1), len(order))
        return classes if balance == "label" else langs.astype(np.int64) * (classes.max() + 1) + classes

    def _class_weights(self, settings: ClassifySettings) -> Tensor | None:
        names, multilabel = self.predictor.labels.names, self.predictor.multilabel
        shares = torch.tensor(self.predictor.shares).clamp(min=1e-6)
        if isinstance(settings.class_weights, dict):
            if unknown := sorted(set(settings.class_weights) - set(names)):
                raise SettingsError(
                    f"--class-weights names {unknown[0]!r}, but the labels are {', '.join(names)}."
                )
            weights = torch.tensor([settings.class_weights.get(name, 1.0) for name in names])
        elif settings.class_weights == "balanced":
            weights = ((1 - shares).clamp(min=1e-6) if multilabel else 1) / shares
        else:
            return None
        # With a mean weight of 1 over the data, the loss keeps its scale and splits exactly by row.
        return weights if multilabel else weights / (weights * shares).sum()

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        return network(self.texts.batch(rows, layout))

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        targets = torch.from_numpy(target_matrix(self.targets[rows], outputs.shape[1])).to(outputs.device)
        weights = None if self.weights is None else self.weights.to(outputs.device)
        if self.predictor.multilabel:
            targets = targets * (1 - self.smoothing) + self.smoothing / 2
            losses = F.binary_cross_entropy_with_logits(
                outputs, targets, pos_weight=weights, reduction="none"
            )
            return losses.mean(1)
        return F.cross_entropy(outputs, targets, weights, reduction="none", label_smoothing=self.smoothing)

    def head(self) -> list[nn.Parameter]:
        return self.predictor.head()
