"""A classifier on a pretrained encoder, with the library's own head or a mean-pooling one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.torch import load_file, save_file
from torch import nn

from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace
from glotfit.errors import ModelError
from glotfit.models import heads
from glotfit.models.heads import MeanHead, MeanPooled
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.trainable import prepare_training
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.spec import DEFAULT_LENGTHS
from glotfit.tokens import encode

HEAD_FILE = "head.safetensors"
DEFAULT_HEAD_DROPOUT = 0.1
# An untrained pooler is fitted to the beginnings of a few texts.
POOLER_TEXTS = 64
POOLER_TOKENS = 48
_STOCK_CLASS = "AutoModelForSequenceClassification"


@dataclass(frozen=True)
class OldOutput:
    """The output layer that a starting model came with, and the labels of its rows."""

    names: list[str]
    layer: nn.Linear


class TransformerClassifier(Classifier):
    def __init__(
        self,
        model: Any,
        mean_head: MeanHead | None,
        plain: bool,
        tokenizer: Any,
        labels: LabelSpace,
        shares: list[float],
        max_length: int,
    ) -> None:
        """With a `mean_head`, `model` is a bare encoder. Without, it has the library's own head."""
        super().__init__(tokenizer, labels, shares, max_length)
        self.model = model
        self.mean_head = mean_head
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        tokenizer.padding_side = "right"
        if mean_head is None:
            self.network = heads.stock_network(model, tokenizer.pad_token_id, self.fast_path)
        else:
            self.network = MeanPooled(
                encoder_network(model, tokenizer.pad_token_id, self.fast_path), mean_head
            )

    @classmethod
    def open(cls, folder: Path, info: ClassifierInfo, plain: bool) -> Self:
        """The classifier that `save` wrote."""
        config = pretrained.load_config(folder)
        if info.head == "mean":
            mean_head = MeanHead(config.hidden_size, config.num_labels, info.head_dropout)
            _load_mean_head(mean_head, folder)
            model = pretrained.load_model("AutoModel", folder, config)
        else:
            mean_head = None
            model = pretrained.load_model(_STOCK_CLASS, folder, config)
        tokenizer = pretrained.load_tokenizer(folder)
        return cls(model, mean_head, plain, tokenizer, info.label_space, info.shares, info.max_length)

    @classmethod
    def create(
        cls, folder: Path, settings: ClassifySettings, labels: LabelSpace, shares: list[float]
    ) -> tuple[Self, OldOutput | None]:
        """A classifier with a new output layer, and the trained one that `folder` had."""
        config = pretrained.load_config(folder, settings.dropout)
        if config.is_encoder_decoder:
            raise ModelError(
                f"{settings.model} is an encoder-decoder. To classify, choose an encoder such as XLM-R."
            )
        max_length, _ = planned_limits(DEFAULT_LENGTHS, folder, settings)
        old_names = [config.id2label[label] for label in range(config.num_labels)]

        if settings.head == "mean":
            model = pretrained.load_model("AutoModel", folder, config)
            mean_head = MeanHead(config.hidden_size, len(old_names), _mean_head_dropout(settings))
            was_trained = (folder / HEAD_FILE).exists()
            if was_trained:
                _load_mean_head(mean_head, folder)
            old_layer = mean_head.output
            mean_head.output = _new_output(old_layer, labels)
        else:
            if settings.head_dropout is not None:
                heads.set_head_dropout(config, settings.head_dropout)
            was_trained = heads.has_stock_head(config)
            model = pretrained.load_model(_STOCK_CLASS, folder, config)
            mean_head = None
            layer_name, old_layer = heads.stock_output(model)
            model.set_submodule(layer_name, _new_output(old_layer, labels))

        _record_labels(model.config, labels)
        tokenizer = pretrained.load_tokenizer(folder)
        classifier = cls(model, mean_head, settings.plain, tokenizer, labels, shares, max_length)
        return classifier, OldOutput(old_names, old_layer) if was_trained else None

    def fit_pooler(self, texts: Iterable[str]) -> None:
        """Standardize a pooler that was never trained, over these texts."""
        if self.mean_head is None and heads.has_untrained_pooler(self.model):
            ids, _ = encode(self.tokenizer, list(texts), min(self.max_length, POOLER_TOKENS))
            heads.standardize_pooler(self.model, ids)

    @property
    def output_layer(self) -> nn.Linear:
        if self.mean_head:
            return self.mean_head.output
        _, layer = heads.stock_output(self.model)
        return layer

    def head(self) -> list[nn.Parameter]:
        if self.mean_head:
            return list(self.mean_head.parameters())
        return heads.stock_head_parameters(self.model)

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        prepare_training(self.model, self.network, settings, ids)

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        keys = super().save(folder)
        if self.mean_head is None:
            return keys | {"head": "stock"}
        save_file(self.mean_head.state_dict(), folder / HEAD_FILE)
        return keys | {"head": "mean", "head_dropout": self.mean_head.dropout.p}

    def snippet(self) -> str:
        return snippets.MEAN_HEAD if self.mean_head else snippets.STOCK_HEAD


def _load_mean_head(mean_head: MeanHead, folder: Path) -> None:
    with pretrained.loading(folder, "the head"):
        mean_head.load_state_dict(load_file(folder / HEAD_FILE))


def _mean_head_dropout(settings: ClassifySettings) -> float:
    if settings.head_dropout is not None:
        return settings.head_dropout
    if settings.dropout is not None:
        return settings.dropout
    return DEFAULT_HEAD_DROPOUT


def _new_output(old: nn.Linear, labels: LabelSpace) -> nn.Linear:
    output = nn.Linear(old.in_features, len(labels.names), bias=old.bias is not None)
    nn.init.normal_(output.weight, std=0.02)
    return output


def _record_labels(config: Any, labels: LabelSpace) -> None:
    """So that the saved model names its labels in transformers too."""
    config.id2label = dict(enumerate(labels.names))
    config.label2id = {name: label for label, name in enumerate(labels.names)}
    if labels.kind == "multilabel":
        config.problem_type = "multi_label_classification"
    else:
        config.problem_type = "single_label_classification"
