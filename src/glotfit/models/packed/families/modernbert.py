"""ModernBERT, mmBERT and Granite: rotary positions, norms first, and most layers seeing only a window."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.encoder import Folding, PackedEncoder
from glotfit.models.packed.fused import Function, Fuse, FusedLayer, as_function
from glotfit.models.packed.layers import Layer, Residual
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.sequences import Sequences


class ModernBertEncoder(PackedEncoder):
    folding = Folding("head.dense", "classifier", layer_list=None)
    takes_square_mask = False  # the library would use it in place of the windows

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.words = body.embeddings.tok_embeddings
        self.norm = body.embeddings.norm
        self.embedding_dropout = body.embeddings.drop.p
        self.rotary = body.rotary_emb
        self.layer_types = list(body.config.layer_types)
        self.window = body.config.sliding_window
        self.layers = nn.ModuleList(_layer(layer) for layer in body.layers)
        self.final_norm = body.final_norm

    def embed(self, batch: Sequences) -> Tensor:
        return self.norm(self.words(batch.ids))

    def patterns(self, queries: Sequences, keys: Sequences) -> list[Pattern]:
        """The global and the local layers each have their own frequencies."""
        positions = self.rounded_up(keys.positions())
        like = torch.empty(0, dtype=torch.float32, device=keys.device)
        by_type = {}
        for layer_type in set(self.layer_types):
            cos, sin = self.rotary(like, positions[None], layer_type)  # each [1, tokens, head_size]
            window = self.window if layer_type == "sliding_attention" else None
            by_type[layer_type] = _Rotary(pattern(queries, keys, window=window), cos[0], sin[0])
        return [by_type[layer_type] for layer_type in self.layer_types]

    def finish(self, hidden: Tensor) -> Tensor:
        return self.final_norm(hidden)

    @staticmethod
    def fused(layer: Any, fuse: Fuse) -> FusedLayer:
        attention = layer.attention.block
        feed_forward = layer.feed_forward.block
        return FusedLayer(
            query_key_value=fuse([attention.query_key_value]),
            output=fuse([attention.output]),
            attention_norm=as_function(layer.attention.norm),
            up=fuse([feed_forward.up_and_gate]),
            activation=partial(_gated, feed_forward.activation),
            down=fuse([feed_forward.down]),
            feed_forward_norm=as_function(layer.feed_forward.norm),
            head_size=attention.head_size,
            norm_first=True,
        )

    def upper_layers(
        self, hidden: Tensor, batch: Sequences, patterns: list[Pattern], first_only: bool
    ) -> Tensor:
        # One product gives the queries, keys and values, so the last layer too works on every token.
        for index in range(self.frozen_layers, len(self.layers)):
            hidden = self.layers[index](hidden, patterns[index])
        if first_only:
            return self.finish(hidden[batch.bounds[:-1]])[:, None]
        return batch.pad(self.finish(hidden))

    @staticmethod
    def stock_head(classifier: Any) -> nn.Module:
        return nn.Sequential(nn.Flatten(), classifier.head, classifier.drop, classifier.classifier)

    @staticmethod
    def stock_head_reads_mean(config: Any) -> bool:
        return bool(config.classifier_pooling == "mean")


class _Rotary(Pattern):
    """Turns each query and key by the angles of its position, before the `inner` attention."""

    def __init__(self, inner: Pattern, cos: Tensor, sin: Tensor) -> None:
        self.inner = inner
        self.cos = cos[:, None]  # [tokens, 1, head_size]
        # Element i pairs with element i + head_size / 2. With the sign here, swapping the halves is enough.
        first_half, second_half = sin.chunk(2, -1)
        self.signed_sin = torch.cat([-first_half, second_half], -1)[:, None]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        return self.inner(self._turned(query), self._turned(key), value, scale, dropout_p)

    __call__ = attend  # the inner pattern chooses the precision

    def _turned(self, states: Tensor) -> Tensor:
        exact = states.float()
        swapped = exact.roll(states.shape[-1] // 2, -1)
        return torch.addcmul(exact * self.cos, swapped, self.signed_sin).to(states.dtype)


class _FusedAttention(nn.Module):
    """Self-attention whose queries, keys and values come from one linear layer."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.query_key_value = own.Wqkv
        self.output = own.Wo
        self.head_size = own.head_dim
        self.dropout = own.attention_dropout

    def forward(self, hidden: Tensor, pattern: Pattern, _context: None) -> Tensor:
        states = self.query_key_value(to_autocast_dtype(hidden))
        query, key, value = states.unflatten(1, (3, -1, self.head_size)).unbind(
            1
        )  # [tokens, heads, head_size]
        dropout_p = self.dropout if self.training else 0.0
        attended = pattern(query, key, value, self.head_size**-0.5, dropout_p)
        return self.output(attended.flatten(1))


class _FusedFeedForward(nn.Module):
    """A gated block whose activation and gate come from one linear layer."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.up_and_gate = own.Wi
        self.activation = own.act
        self.down = own.Wo
        self.dropout = own.drop.p

    def forward(self, hidden: Tensor) -> Tensor:
        inner = _gated(self.activation, self.up_and_gate(to_autocast_dtype(hidden)))  # [tokens, inner width]
        if self.training:
            inner = dropout(inner, self.dropout)
        return self.down(inner)


def _gated(activation: Function, up_and_gate: Tensor) -> Tensor:
    up, gate = up_and_gate.chunk(2, -1)
    return activation(up) * gate


def _layer(layer: Any) -> Layer:
    attention = _FusedAttention(layer.attn)
    return Layer(
        Residual(attention, layer.attn_norm, attention.dropout, norm_first=True),
        Residual(_FusedFeedForward(layer.mlp), layer.mlp_norm, dropout=0.0, norm_first=True),
    )
