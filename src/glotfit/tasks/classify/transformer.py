"""A classifier on a pretrained encoder, with the library's own head or a mean-pooling one."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from glotfit.config.train import TrainSettings
from glotfit.data import LabelSpace
from glotfit.errors import ModelError, SettingsError
from glotfit.models.heads import MeanHead, MeanPooled, PackedStock, PaddedStock
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.packed.encoder import PackedEncoder, PaddedEncoder, why_not_packed
from glotfit.models.sequences import Sequences
from glotfit.models.tokens import encode
from glotfit.models.trainable import prepare_training
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.predictor import CALIBRATING, Classifier
from glotfit.tasks.classify.settings import ClassifySettings

HEAD_FILE = "head.safetensors"
POOLER_TEXTS, POOLER_TOKENS = 64, 48
# The spread that the pooler's tanh is given, and the most that it may magnify to get there.
POOLER_SPREAD, POOLER_GAIN = 1.0, 8.0
_STOCK = "AutoModelForSequenceClassification"
_HEAD_RATES = ("classifier_dropout", "classifier_dropout_prob", "seq_classif_dropout", "cls_dropout")

_STOCK_SNIPPET = """\
from transformers import AutoModelForSequenceClassification, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSequenceClassification.from_pretrained(folder)
logits = model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits
labels = model.config.id2label
"""
_MEAN_SNIPPET = """\
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

tokenizer, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
head = load_file(f"{folder}/head.safetensors")
batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
mask = batch["attention_mask"][:, :, None]
mean = (encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
normed = F.layer_norm(mean, mean.shape[1:], head["norm.weight"], head["norm.bias"])
logits = F.linear(normed, head["output.weight"], head["output.bias"])
labels = encoder.config.id2label
"""
_NOTES = """\
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
"""


def _outside_body(model: Any) -> list[tuple[str, nn.Module]]:
    body = set(model.base_model.modules())
    return [(name, module) for name, module in model.named_modules() if name and module not in body]


def _stock_output(model: Any) -> tuple[str, nn.Linear]:
    return [(name, module) for name, module in _outside_body(model) if isinstance(module, nn.Linear)][-1]


def has_stock_head(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or [])


class TransformerClassifier(Classifier):
    def __init__(self, model: Any, mean_head: MeanHead | None, plain: bool, *shared: Any) -> None:
        super().__init__(*shared)
        self.model, self.mean_head = model, mean_head
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        self.tokenizer.padding_side = "right"
        pad_id = self.tokenizer.pad_token_id
        if mean_head is None:
            self.network = PackedStock(model) if self.fast_path else PaddedStock(model, pad_id)
        else:
            encoder = PackedEncoder(model) if self.fast_path else PaddedEncoder(model, pad_id)
            self.network = MeanPooled(encoder, mean_head)

    @classmethod
    def open(cls, folder: Path, notes: ModelInfo, plain: bool) -> "TransformerClassifier":
        config, head = pretrained.load_config(folder), None
        if notes["head"] == "mean":
            head = MeanHead(config.hidden_size, config.num_labels, notes["head_dropout"])
            with pretrained.loading(folder, "the head"):
                head.load_state_dict(load_file(folder / HEAD_FILE))
        model = pretrained.load_model("AutoModel" if head else _STOCK, folder, config)
        return cls(model, head, plain, pretrained.load_tokenizer(folder), *cls.shared_arguments(notes))

    @classmethod
    def create(
        cls, folder: Path, settings: ClassifySettings, labels: LabelSpace, shares: list[float]
    ) -> tuple["TransformerClassifier", tuple[list[str], nn.Linear] | None]:
        """A classifier with a new output layer, and the label names and output layer that `folder` had."""
        config = pretrained.load_config(folder, settings.dropout)
        if config.is_encoder_decoder:
            raise ModelError(
                f"{settings.model} is an encoder-decoder. To classify, choose an encoder such as XLM-R."
            )
        max_length, _ = planned_limits("classify", folder, settings)
        old_names = [config.id2label[label] for label in range(config.num_labels)]
        head, old = None, None
        if settings.head == "mean":
            rate = next(r for r in (settings.head_dropout, settings.dropout, 0.1) if r is not None)
            model, head = (
                pretrained.load_model("AutoModel", folder, config),
                MeanHead(config.hidden_size, len(old_names), rate),
            )
            if (folder / HEAD_FILE).exists():
                with pretrained.loading(folder, "the head"):
                    head.load_state_dict(load_file(folder / HEAD_FILE))
                old = old_names, head.output
            head.output = _new_output(head.output, labels)
        else:
            _set_head_dropout(config, settings.head_dropout)
            tuned = has_stock_head(config)
            model = pretrained.load_model(_STOCK, folder, config)
            name, output = _stock_output(model)
            old = (old_names, output) if tuned else None
            model.set_submodule(name, _new_output(output, labels))
        model.config.id2label = dict(enumerate(labels.names))
        model.config.label2id = {name: label for label, name in enumerate(labels.names)}
        model.config.problem_type = (
            "multi" if labels.kind == "multilabel" else "single"
        ) + "_label_classification"
        return cls(
            model, head, settings.plain, pretrained.load_tokenizer(folder), labels, shares, max_length
        ), old

    @torch.no_grad()
    def fit_pooler(self, texts: Iterable[str]) -> None:
        """Make a BERT pooler that was never trained pass on the first token, standardized over `texts`.

        At its random start it shrinks the differences between texts about tenfold, and the head spends
        most of a short run growing them back. Sentence-transformers models have such a pooler.
        """
        if (
            self.mean_head
            or self.model.config.model_type != "bert"
            or self.model.bert.pooler.dense.bias.any()
        ):
            return
        ids, _ = encode(self.tokenizer, list(texts), min(self.max_length, POOLER_TOKENS))
        firsts = PackedEncoder(self.model.bert).eval()(Sequences(ids), first_only=True)[:, 0]
        gain = min(POOLER_GAIN, POOLER_SPREAD / max(float(firsts.var(0, correction=0).mean().sqrt()), 1e-9))
        dense = self.model.bert.pooler.dense
        dense.weight.copy_(torch.eye(len(dense.weight)) * gain)
        dense.bias.copy_(-gain * firsts.mean(0))

    @property
    def output_layer(self) -> nn.Linear:
        return self.mean_head.output if self.mean_head else _stock_output(self.model)[1]

    def head(self) -> list[nn.Parameter]:
        if self.mean_head:
            return list(self.mean_head.parameters())
        pooler = getattr(self.model.base_model, "pooler", None)
        modules = [module for _, module in _outside_body(self.model)] + ([pooler] if pooler else [])
        return [parameter for module in modules for parameter in module.parameters()]

    def prepare_training(self, settings: TrainSettings, ids: Callable[[], np.ndarray]) -> None:
        prepare_training(self.model, self.network, settings, ids)

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        notes = super().save(folder)
        if self.mean_head is None:
            return notes | {"head": "stock"}
        save_file(self.mean_head.state_dict(), folder / HEAD_FILE)
        return notes | {"head": "mean", "head_dropout": self.mean_head.dropout.p}

    def snippet(self) -> str:
        return (
            "import json\nimport torch\n"
            + (_MEAN_SNIPPET if self.mean_head else _STOCK_SNIPPET)
            + _NOTES
            + CALIBRATING
        )


def _new_output(old: nn.Linear, labels: LabelSpace) -> nn.Linear:
    output = nn.Linear(old.in_features, len(labels.names), bias=old.bias is not None)
    nn.init.normal_(output.weight, std=0.02)
    return output


def _set_head_dropout(config: Any, rate: float | None) -> None:
    if rate is None:
        return
    name = next((name for name in _HEAD_RATES if hasattr(config, name)), None)
    if name is None:
        raise SettingsError(
            f"The stock {config.model_type} head has no head_dropout of its own. Use --head mean."
        )
    setattr(config, name, rate)
