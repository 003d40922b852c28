"""T5 and mT5: relative positions as a bias of the scores, a norm before each block, and no scaling."""

from typing import Any

import torch
from torch import Tensor, nn

from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.encoder_decoder import Positions, Stack
from glotfit.models.packed.layers import Attention, EncoderOutput, FeedForward, Layer, Residual
from glotfit.models.sequences import Sequences


class T5Stack(Stack):
    def __init__(self, stack: Any) -> None:
        super().__init__()
        self.dropout = stack.dropout.p
        self.words = stack.embed_tokens
        self.final_norm = stack.final_layer_norm
        # The first layer holds the table of biases by distance, and all layers use it.
        first_attention = stack.block[0].layer[0].SelfAttention
        self.distances = first_attention.relative_attention_bias
        self._compute_bias = first_attention.compute_bias
        self.layers = nn.ModuleList(self._layer(block.layer) for block in stack.block)

    def embed(self, ids: Tensor, positions: Positions) -> Tensor:
        hidden = self.words(ids)
        if self.training:
            hidden = dropout(hidden, self.dropout)
        return hidden

    def position_bias(self, length: int, device: torch.device) -> Tensor:
        return self._compute_bias(length, length, device)[0].contiguous()

    def forward(self, batch: Sequences, source: EncoderOutput | None = None) -> Tensor:
        hidden = super().forward(batch, source)
        if self.training:
            hidden = dropout(hidden, self.dropout)
        return hidden

    def _layer(self, sublayers: Any) -> Layer:
        """The sublayers are self-attention, in a decoder cross-attention, and the feed-forward block."""
        first, last = sublayers[0], sublayers[-1]
        attention = self._residual(self._attention(first.SelfAttention), first)
        feed_forward = self._residual(self._feed_forward(last.DenseReluDense), last)
        if len(sublayers) == 2:
            return Layer(attention, feed_forward)
        cross = self._residual(self._attention(sublayers[1].EncDecAttention), sublayers[1])
        return Layer(attention, feed_forward, cross)

    def _residual(self, block: nn.Module, sublayer: Any) -> Residual:
        return Residual(block, sublayer.layer_norm, self.dropout, norm_first=True)

    def _attention(self, module: Any) -> Attention:
        return Attention(module.q, module.k, module.v, module.o, module.n_heads, self.dropout, scaled=False)

    def _feed_forward(self, module: Any) -> FeedForward:
        if hasattr(module, "wi"):
            return FeedForward(module.wi, module.act, module.wo, self.dropout)
        return FeedForward(module.wi_0, module.act, module.wo, self.dropout, gate=module.wi_1)
