"""Classifier networks on a pretrained encoder: token sequences in, `[rows, labels]` logits out.

The stock head is the one that the library's classifier comes with. The mean head is our own, and
the folded head is a plainer one, which `folding.py` can save inside the library's classifier.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.errors import SettingsError
from glotfit.models import folding
from glotfit.models.packed.families import ENCODERS
from glotfit.models.padded import PaddedClassifier
from glotfit.models.pooling import pool
from glotfit.models.sequences import Ids, Sequences

# The standard deviation that a pooler's tanh is given, and the most that it may magnify to get there.
POOLER_SPREAD = 1.0
POOLER_MAX_GAIN = 8.0
# What the library's configurations call the dropout of a head.
_HEAD_DROPOUT_KEYS = ("classifier_dropout", "classifier_dropout_prob", "seq_classif_dropout", "cls_dropout")


class PackedClassifier(nn.Module):
    """The stock head on the fast path."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        family = ENCODERS[model.config.model_type]
        self.encoder = family(model.base_model)
        self.head = family.stock_head(model)
        self.reads_mean = family.stock_head_reads_mean(model.config)

    def forward(self, batch: Sequences) -> Tensor:
        if self.reads_mean:
            return self.head(pool(self.encoder(batch), batch.mask)[:, None])
        return self.head(self.encoder(batch, first_only=True))

    def with_vectors(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The logits, and [rows, width] means of the tokens."""
        return self.on_tokens(self.encoder(batch), batch.mask)

    def on_tokens(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The same, from the encoder's output."""
        means = pool(hidden, mask)
        return self.head(means[:, None] if self.reads_mean else hidden[:, :1]), means


class MeanHead(nn.Module):
    """A linear layer on the normalised mean of a text's tokens."""

    reads_first_token = False

    def __init__(self, width: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(width, labels)

    def vectors(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """[rows, width]: what the head reads, before its norm's gain and bias."""
        return normalised_mean(hidden, mask)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        pooled = self.norm(pool(hidden, mask))  # [rows, width]
        return self.output(self.dropout(pooled))


class FoldedHead(nn.Module):
    """A linear layer on the mean or the first token, normalised with no gain and no bias."""

    def __init__(self, output: nn.Linear, dropout: float, config: Any, first_token: bool = False) -> None:
        """`config` is the encoder's."""
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.output = output
        self.reads_first_token = first_token or folding.folding_of(config).reads_first_token

    def vectors(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """[rows, width]: what the output layer reads."""
        if self.reads_first_token:
            return normalised_mean(hidden[:, :1], mask[:, :1])
        return normalised_mean(hidden, mask)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        pooled = self.dropout(self.vectors(hidden, mask))
        # Texts may differ in a small part of their vectors, which 16 bits would blur.
        with torch.autocast(pooled.device.type, enabled=False):
            return F.linear(pooled, self.output.weight.float(), self.output.bias.float())


def normalised_mean(hidden: Tensor, mask: Tensor) -> Tensor:
    """[rows, length, width] to [rows, width] in fp32: the LayerNorm of the mean of the tokens in `mask`."""
    mean = pool(hidden, mask)
    return F.layer_norm(mean, mean.shape[-1:])


class MeanPooled(nn.Module):
    """The mean or the folded head on a packed or a padded encoder."""

    def __init__(self, encoder: nn.Module, head: MeanHead | FoldedHead) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, batch: Sequences) -> Tensor:
        return self.head(self.encoder(batch, first_only=self.head.reads_first_token), batch.mask)

    def with_vectors(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The logits, and the [rows, width] vectors that they follow from."""
        return self.on_tokens(self.encoder(batch, first_only=self.head.reads_first_token), batch.mask)

    def on_tokens(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The same, from the encoder's output."""
        return self.head(hidden, mask), self.head.vectors(hidden, mask)


def stock_network(model: Any, pad_id: int, fast_path: bool) -> nn.Module:
    """The forward pass of the library's classifier. `pad_id` is its tokenizer's."""
    if fast_path:
        return PackedClassifier(model)
    # A decoder such as Qwen3 classifies by a row's last token, which it finds by the configuration's pad id.
    config = model.config.get_text_config()
    if getattr(config, "pad_token_id", None) is None or config.pad_token_id < 0:
        config.pad_token_id = pad_id
    return PaddedClassifier(model, config.pad_token_id)


def has_stock_head(config: Any) -> bool:
    """Whether the model was saved as a classifier, so that its files hold a trained head."""
    return any(name.endswith("ForSequenceClassification") for name in config.architectures or [])


def stock_output(model: Any) -> tuple[str, nn.Linear]:
    """The layer that gives the logits, with its name in the model."""
    layers = [(name, module) for name, module in _outside_body(model) if isinstance(module, nn.Linear)]
    return layers[-1]


def stock_head_parameters(model: Any) -> list[nn.Parameter]:
    """All that follows the last transformer layer, including the base model's pooler."""
    modules = [module for _, module in _outside_body(model)]
    pooler = getattr(model.base_model, "pooler", None)
    if pooler:
        modules.append(pooler)
    return [parameter for module in modules for parameter in module.parameters()]


def set_head_dropout(config: Any, dropout: float | None) -> None:
    """Set the stock head's dropout in the configuration. None leaves it as it is."""
    if dropout is None:
        return
    for key in _HEAD_DROPOUT_KEYS:
        if hasattr(config, key):
            setattr(config, key, dropout)
            return
    raise SettingsError(
        f"The stock {config.model_type} head has no head_dropout of its own. Use --head mean."
    )


def has_untrained_pooler(model: Any) -> bool:
    """Whether the library's classifier reads through a pooler that is still at its random start.

    Sentence-transformers models have such a pooler. Any training would have moved its bias from 0.
    """
    family = ENCODERS.get(model.config.model_type)
    pooler = family.pooler(model) if family else None
    return pooler is not None and not pooler.bias.any()


@torch.no_grad()
def standardize_pooler(model: Any, ids: Sequence[Ids]) -> None:
    """Make the pooler pass on the first token, standardized over the texts with these ids.

    At its random start it shrinks the differences between texts about tenfold, and the head would spend
    most of a short run growing them back.
    """
    family = ENCODERS[model.config.model_type]
    encoder = family(model.base_model).eval()
    first_tokens = encoder(Sequences(ids), first_only=True)[:, 0]  # [rows, width]
    spread = float(first_tokens.var(0, correction=0).mean().sqrt())
    gain = min(POOLER_MAX_GAIN, POOLER_SPREAD / max(spread, 1e-9))
    pooler = family.pooler(model)
    assert pooler is not None
    pooler.weight.copy_(torch.eye(len(pooler.weight)) * gain)
    pooler.bias.copy_(-gain * first_tokens.mean(0))


def _outside_body(model: Any) -> list[tuple[str, nn.Module]]:
    body = set(model.base_model.modules())
    return [(name, module) for name, module in model.named_modules() if name and module not in body]
