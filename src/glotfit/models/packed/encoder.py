"""Pretrained encoders behind one interface: token sequences in, `[rows, width, hidden]` out."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.layers import Attention, FeedForward, Layer, Residual
from glotfit.models.packed.rows_in_use import RowsInUse
from glotfit.models.sequences import Sequences, rounded

PACKED_FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert")


def why_not_packed(config: Any) -> str | None:
    if config.model_type not in PACKED_FAMILIES:
        return f"the {config.model_type} architecture has none"
    return "this model is set up as a decoder" if getattr(config, "is_decoder", False) else None


def library_mask(batch: Sequences, config: Any) -> Tensor:
    """transformers asks the device about a 2-D mask's content, which would stall XLA in every pass."""
    if not batch.layout.widths or why_not_packed(config):
        return batch.mask.long()
    return torch.where(batch.mask, 0.0, -1e9)[:, None, None].expand(-1, 1, batch.width, -1)


def _layer(source: Any) -> Layer:
    inner, mixed, output = source.attention.self, source.attention.output, source.output
    attention = Attention(
        (inner.query, inner.key, inner.value, mixed.dense), inner.num_attention_heads, inner.dropout.p
    )
    feed_forward = FeedForward(
        source.intermediate.dense, source.intermediate.intermediate_act_fn, output.dense
    )
    return Layer(
        Residual(attention, mixed.LayerNorm, mixed.dropout.p),
        Residual(feed_forward, output.LayerNorm, output.dropout.p),
    )


class PackedEncoder(nn.Module):
    """The fast path for BERT and its kin. It shares the parameters of `body` and computes no padding."""

    fixed = 0  # lower layers that neither learn nor have dropout, so that their outputs never change

    def __init__(self, body: Any) -> None:
        super().__init__()
        source = body.embeddings
        self.words, self.places = source.word_embeddings, source.position_embeddings
        self.segments, self.norm, self.rate = source.token_type_embeddings, source.LayerNorm, source.dropout.p
        self.after_pad = None if body.config.model_type == "bert" else source.padding_idx
        self.layers = nn.ModuleList(_layer(layer) for layer in body.encoder.layer)

    def train_only(self, ids: np.ndarray) -> None:
        if self.words.weight.requires_grad:
            self.words = RowsInUse(self.words, ids)

    @property
    def width(self) -> int:
        return int(self.words.embedding_dim)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in list(self.layers)[: self.fixed]:
            layer.eval()
        return self

    def frozen_outputs(self, batch: Sequences, within: Pattern | None = None) -> Tensor:
        """[tokens, width] after the embeddings and the fixed layers."""
        hidden = (
            self.words(batch.ids) + self.segments.weight[0] + self.places(batch.positions(self.after_pad))
        )
        hidden = rounded(dropout(self.norm(hidden), self.rate * (self.training and not self.fixed)))
        within = within or pattern(batch, batch)
        for layer in list(self.layers)[: self.fixed]:
            hidden = layer(hidden, within)
        return hidden

    def forward(self, batch: Sequences, first_only: bool = False) -> Tensor:
        """With `first_only` the width is 1, and the last layer does the work for that token alone."""
        within = pattern(batch, batch)
        hidden = (
            self.frozen_outputs(batch, within)
            if batch.frozen_outputs is None
            else rounded(batch.frozen_outputs)
        )
        *lower, last = list(self.layers)[self.fixed :]
        for layer in lower:
            hidden = layer(hidden, within)
        if first_only:
            return last(hidden[batch.bounds[:-1]], pattern(batch.firsts, batch), hidden)[:, None]
        return batch.pad(last(hidden, within))


class PaddedEncoder(nn.Module):
    """The library's own forward pass: the reference, and the fallback for other architectures."""

    def __init__(self, body: Any, pad_id: int) -> None:
        super().__init__()
        self.body, self.pad_id = body, pad_id
        if isinstance(getattr(body, "pooler", None), nn.Module):
            body.pooler.requires_grad_(False)  # its output is not used

    def forward(self, batch: Sequences, first_only: bool = False) -> Tensor:
        mask = library_mask(batch, self.body.config)
        hidden = self.body(input_ids=batch.padded_ids(self.pad_id), attention_mask=mask)[0]
        return hidden[:, :1] if first_only else hidden
