"""Encoder-decoders under teacher forcing: the packed fast path for T5 and the BART family, and the reference.

Both take the source, the decoder's input and the labels. In training they give the summed loss, and in
evaluation each label's own.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.layers import Attention, FeedForward, Layer, Residual
from glotfit.models.packed.token_loss import summed_loss, token_losses
from glotfit.models.sequences import Sequences, rounded

T5_FAMILY = ("t5", "mt5")
BART_FAMILY = ("bart", "mbart", "m2m_100", "marian")


class Stack(nn.Module):
    """An encoder or a decoder. Each family says how it embeds, and whether attention has a bias."""

    layers: nn.ModuleList
    final_norm: nn.Module | None

    def embed(self, ids: Tensor, positions: Callable[..., Tensor]) -> Tensor:
        raise NotImplementedError

    def bias(self, width: int, device: torch.device) -> Tensor | None:
        return None

    def forward(self, batch: Sequences, cross: tuple[Pattern, Tensor] | None = None) -> Tensor:
        hidden = rounded(self.embed(batch.ids, batch.positions))
        within = pattern(batch, batch, self.bias(batch.width, batch.device), causal=cross is not None)
        for layer in self.layers:
            hidden = layer(hidden, within, None, cross)
        return hidden if self.final_norm is None else self.final_norm(hidden)


class T5Stack(Stack):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self.words, self.rate, self.final_norm = (
            source.embed_tokens,
            source.dropout.p,
            source.final_layer_norm,
        )
        first = source.block[0].layer[0].SelfAttention
        self.distances, self._compute_bias = first.relative_attention_bias, first.compute_bias
        self.layers = nn.ModuleList(self._layer(*block.layer) for block in source.block)

    def _layer(self, own: Any, *rest: Any) -> Layer:
        def residual(block: nn.Module, source: Any) -> Residual:
            return Residual(block, source.layer_norm, self.rate, norm_first=True)

        def attention(inner: Any) -> Attention:
            return Attention((inner.q, inner.k, inner.v, inner.o), inner.n_heads, self.rate, scaled=False)

        dense = rest[-1].DenseReluDense
        up, gate = (dense.wi, None) if hasattr(dense, "wi") else (dense.wi_0, dense.wi_1)
        return Layer(
            residual(attention(own.SelfAttention), own),
            residual(FeedForward(up, dense.act, dense.wo, self.rate, gate), rest[-1]),
            residual(attention(rest[0].EncDecAttention), rest[0]) if len(rest) == 2 else None,
        )

    def embed(self, ids: Tensor, positions: Callable[..., Tensor]) -> Tensor:
        return dropout(self.words(ids), self.rate * self.training)

    def bias(self, width: int, device: torch.device) -> Tensor:
        return self._compute_bias(width, width, device)[0].contiguous()

    def forward(self, batch: Sequences, cross: tuple[Pattern, Tensor] | None = None) -> Tensor:
        return dropout(super().forward(batch, cross), self.rate * self.training)


class BartStack(Stack):
    def __init__(self, source: Any, family: str) -> None:
        super().__init__()
        self.family, self.rate = family, source.dropout
        self.words, self.places = source.embed_tokens, source.embed_positions
        self.scale = getattr(source, "embed_scale", 1.0)  # the other families' tables scale by themselves
        self.first_norm = getattr(source, "layernorm_embedding", None)
        self.final_norm = getattr(source, "layer_norm", None)
        self.layers = nn.ModuleList(self._layer(layer) for layer in source.layers)

    def _layer(self, source: Any) -> Layer:
        def residual(block: nn.Module, norm: nn.Module) -> Residual:
            return Residual(block, norm, self.rate, norm_first=self.final_norm is not None)

        def attention(inner: Any) -> Attention:
            return Attention(
                (inner.q_proj, inner.k_proj, inner.v_proj, inner.out_proj), inner.num_heads, inner.dropout
            )

        feed_forward = FeedForward(source.fc1, source.activation_fn, source.fc2, source.activation_dropout)
        cross = getattr(source, "encoder_attn", None)
        return Layer(
            residual(attention(source.self_attn), source.self_attn_layer_norm),
            residual(feed_forward, source.final_layer_norm),
            residual(attention(cross), source.encoder_attn_layer_norm) if cross else None,
        )

    def embed(self, ids: Tensor, positions: Callable[..., Tensor]) -> Tensor:
        if self.family == "m2m_100":
            places = self.places.weights[positions(self.places.padding_idx)]
        else:
            places = F.embedding(positions() + getattr(self.places, "offset", 0), self.places.weight)
        hidden = self.words(ids) * self.scale + places
        return dropout(
            hidden if self.first_norm is None else self.first_norm(hidden), self.rate * self.training
        )


class PackedEncoderDecoder(nn.Module):
    smoothing = 0.0
    offsets: Tensor | None

    def __init__(self, model: Any) -> None:
        super().__init__()
        config, halves = model.config, (model.get_encoder(), model.get_decoder())
        is_t5 = config.model_type in T5_FAMILY
        self.encoder, self.decoder = (
            T5Stack(h) if is_t5 else BartStack(h, config.model_type) for h in halves
        )
        self.output = model.lm_head
        self.scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        bias = getattr(model, "final_logits_bias", None)
        self.register_buffer(
            "offsets", bias[0] if bias is not None and bias.any() else None, persistent=False
        )

    def forward(self, source: Sequences, shifted: Sequences, labels: Sequences) -> Tensor:
        hidden = self.decoder(shifted, (pattern(shifted, source), self.encoder(source))) * self.scale
        arguments = hidden[: len(labels.ids)], self.output.weight, self.offsets, labels.ids
        return summed_loss(*arguments, self.smoothing) if self.training else token_losses(*arguments)


class PaddedEncoderDecoder(nn.Module):
    smoothing = 0.0

    def __init__(self, model: Any, pad_id: int) -> None:
        super().__init__()
        self.model, self.pad_id = model, pad_id

    def forward(self, source: Sequences, shifted: Sequences, labels: Sequences) -> Tensor:
        logits = self.model(
            input_ids=source.padded_ids(self.pad_id),
            attention_mask=source.mask.long(),
            decoder_input_ids=shifted.padded_ids(self.pad_id),
            use_cache=False,
        ).logits
        arguments = logits.flatten(0, 1).float(), labels.padded_ids(-100).flatten()
        if self.training:
            return F.cross_entropy(*arguments, reduction="sum", label_smoothing=self.smoothing)
        return labels.unpad(F.cross_entropy(*arguments, reduction="none").view(logits.shape[:2]))
