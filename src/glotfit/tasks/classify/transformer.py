"""A classifier on a pretrained encoder, with a folded, a stock or a mean head."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace, Row
from glotfit.errors import ModelError, SettingsError
from glotfit.models import folding, heads
from glotfit.models.backends import Executor
from glotfit.models.heads import FoldedHead, MeanHead, MeanPooled
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.packed.prepacked import prepack
from glotfit.models.sequences import Sequences
from glotfit.models.trainable import prepare_training
from glotfit.predictor import row_blocks
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.spec import DEFAULT_LENGTHS
from glotfit.tokens import encode
from glotfit.tokens.pairs import encode_inputs

HEAD_FILE = "head.safetensors"
FOLD_HEADS_FILE = "fold_heads.safetensors"
MEAN_HEAD_DROPOUT = 0.1
# An untrained pooler is fitted to the beginnings of a few texts.
POOLER_TEXTS = 64
POOLER_TOKENS = 48
# The first head is fitted on a CPU, before any device is in use, so it too reads only beginnings.
STARTING_TOKENS = 64
STARTING_BATCH_ROWS = 64
_STOCK_CLASS = "AutoModelForSequenceClassification"


@dataclass(frozen=True)
class OldOutput:
    """The output layer that a starting model came with, and the labels of its rows."""

    names: list[str]
    layer: nn.Linear


def default_head(folder: Path) -> str:
    """For a starting model that glotfit did not train. One that has a trained head keeps it."""
    config = pretrained.load_config(folder)
    if folding.can_fold(config) and not heads.has_stock_head(config):
        return "folded"
    return "stock"


class TransformerClassifier(Classifier):
    network: Any  # each kind has an `encoder`

    def __init__(
        self,
        model: Any,
        mean_head: MeanHead | FoldedHead | None,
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
        if model.config.is_encoder_decoder and not plain:
            self.fallback = "an encoder-decoder has none as a classifier"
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
        mean_head: MeanHead | FoldedHead | None = None
        if info.head == "mean":
            mean_head = MeanHead(config.hidden_size, config.num_labels, info.head_dropout)
            _load_mean_head(mean_head, folder)
            model = pretrained.load_model("AutoModel", folder, config)
        else:
            model = pretrained.load_model(_STOCK_CLASS, folder, config, needs_head=True)
            if folding.is_folded(model):
                model, output = folding.unfold(model)
                mean_head = FoldedHead(output, info.head_dropout, config)
        tokenizer = pretrained.load_tokenizer(folder)
        classifier = cls(model, mean_head, plain, tokenizer, info.label_space, info.shares, info.max_length)
        if (folder / FOLD_HEADS_FILE).exists():
            with pretrained.loading(folder, "the folds' heads"):
                classifier.fold_heads = load_file(folder / FOLD_HEADS_FILE)
        return classifier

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

        mean_head: MeanHead | FoldedHead | None = None
        if settings.head == "folded":
            model, mean_head, old_layer = _with_folded_head(folder, config, settings, labels)
        elif settings.head == "mean":
            model, mean_head, old_layer = _with_mean_head(folder, config, settings, labels)
        else:
            model, old_layer = _with_stock_head(folder, config, settings, labels)

        _record_labels(model.config, labels)
        tokenizer = pretrained.load_tokenizer(folder)
        classifier = cls(model, mean_head, settings.plain, tokenizer, labels, shares, max_length)
        return classifier, OldOutput(old_names, old_layer) if old_layer else None

    def fit_pooler(self, texts: Iterable[str]) -> None:
        """Standardize a pooler that was never trained, over these texts."""
        if self.mean_head is None and heads.has_untrained_pooler(self.model):
            ids, _ = encode(self.tokenizer, list(texts), min(self.max_length, POOLER_TOKENS))
            heads.standardize_pooler(self.model, ids)

    @torch.no_grad()
    def starting_vectors(self, rows: list[Row]) -> Tensor:
        """[rows, width]: what a folded head reads of the texts' beginnings, before training."""
        assert isinstance(self.mean_head, FoldedHead)
        encoder = encoder_network(self.model, self.tokenizer.pad_token_id, fast_path=True).eval()
        prepack(encoder)
        ids, _ = encode_inputs(
            self.tokenizer, [row.texts for row in rows], min(self.max_length, STARTING_TOKENS)
        )
        batches = (Sequences(block) for block in row_blocks(ids, STARTING_BATCH_ROWS))
        return torch.cat([self.mean_head.vectors(encoder(batch), batch.mask) for batch in batches])

    def vectors(self, ids: list[list[int]], executor: Executor) -> list[np.ndarray]:
        """For each text, the [width] normalised mean of its tokens, whichever head the classifier has."""

        def run(texts: list[list[int]]) -> np.ndarray:
            batch = Sequences(texts, executor.layout)
            return executor.layout.fetch(heads.normalised_mean(self.network.encoder(batch), batch.mask))

        return executor.map(run, ids, [len(text) for text in ids])

    @property
    def head_kind(self) -> str:
        """As `--head` names it."""
        if self.mean_head is None:
            return "stock"
        return "folded" if isinstance(self.mean_head, FoldedHead) else "mean"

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
        prepare_training(self.model, self.network, settings, ids, cache_frozen=self.head_kind == "folded")

    def save_network(self, folder: Path) -> dict[str, Any]:
        if isinstance(self.mean_head, FoldedHead):
            folding.save_folded(self.model, self.mean_head.output, folder)
        else:
            self.model.save_pretrained(folder)
        if isinstance(self.mean_head, MeanHead):
            save_file(self.mean_head.state_dict(), folder / HEAD_FILE)
        if self.fold_heads:
            save_file(self.fold_heads, folder / FOLD_HEADS_FILE)
        keys: dict[str, Any] = {"head": self.head_kind}
        if self.mean_head:
            keys["head_dropout"] = self.mean_head.dropout.p
        return keys

    def snippet(self) -> str:
        logits = snippets.MEAN_HEAD if self.head_kind == "mean" else snippets.STOCK_HEAD
        return logits + snippets.ending(self.labels)


# Each of these gives the model with a new output layer, and the trained one that it replaces, if any.


def _with_folded_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, FoldedHead, nn.Linear | None]:
    if not folding.can_fold(config):
        raise SettingsError(
            f"The {config.model_type} architecture has no folded head. Use --head stock or --head mean."
        )
    model = pretrained.load_model(_STOCK_CLASS, folder, config)
    body = model.base_model
    old_layer = None
    if folding.is_folded(model):
        body, old_layer = folding.unfold(model)
    output = nn.Linear(config.hidden_size, len(labels.names))
    return body, FoldedHead(output, _head_dropout(settings, default=0.0), config), old_layer


def _with_mean_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, MeanHead, nn.Linear | None]:
    body = pretrained.load_model("AutoModel", folder, config)
    head = MeanHead(config.hidden_size, config.num_labels, _head_dropout(settings, MEAN_HEAD_DROPOUT))
    old_layer = None
    if (folder / HEAD_FILE).exists():
        _load_mean_head(head, folder)
        old_layer = head.output
    head.output = _new_output(head.output, labels)
    return body, head, old_layer


def _with_stock_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, nn.Linear | None]:
    if settings.head_dropout is not None:
        heads.set_head_dropout(config, settings.head_dropout)
    was_trained = heads.has_stock_head(config)
    model = pretrained.load_model(_STOCK_CLASS, folder, config)
    if folding.is_folded(model):
        folding.reset_stock_head(model)
        was_trained = False
    layer_name, old_layer = heads.stock_output(model)
    model.set_submodule(layer_name, _new_output(old_layer, labels))
    return model, old_layer if was_trained else None


def _load_mean_head(mean_head: MeanHead, folder: Path) -> None:
    with pretrained.loading(folder, "the head"):
        mean_head.load_state_dict(load_file(folder / HEAD_FILE))


def _head_dropout(settings: ClassifySettings, default: float) -> float:
    if settings.head_dropout is not None:
        return settings.head_dropout
    if settings.dropout is not None:
        return settings.dropout
    return default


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
    elif labels.kind == "regression":
        config.problem_type = "regression"
    else:
        config.problem_type = "single_label_classification"
