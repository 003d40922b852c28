"""BART and its kin. They share their layers, and differ in their positions and in where the norms are."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.encoder_decoder import Positions, Stack
from glotfit.models.packed.layers import Attention, FeedForward, Layer, Residual


class BartStack(Stack):
    """BART and mBART, whose positions are learned."""

    def __init__(self, stack: Any) -> None:
        super().__init__()
        self.dropout = stack.dropout
        self.words = stack.embed_tokens
        self.places = stack.embed_positions
        self.embedding_scale = getattr(stack, "embed_scale", 1.0)  # most tables scale by themselves
        self.first_norm = getattr(stack, "layernorm_embedding", None)
        self.final_norm = getattr(stack, "layer_norm", None)
        self.layers = nn.ModuleList(self._layer(layer) for layer in stack.layers)

    def embed_positions(self, positions: Positions) -> Tensor:
        """[tokens, width]"""
        return F.embedding(positions(None) + self.places.offset, self.places.weight)

    def embed(self, ids: Tensor, positions: Positions) -> Tensor:
        position_embeddings = self.embed_positions(positions)
        hidden = self.words(ids) * self.embedding_scale + position_embeddings
        if self.first_norm is not None:
            hidden = self.first_norm(hidden)
        if self.training:
            hidden = dropout(hidden, self.dropout)
        return hidden

    def _layer(self, layer: Any) -> Layer:
        attention = self._residual(_attention(layer.self_attn), layer.self_attn_layer_norm)
        block = FeedForward(layer.fc1, layer.activation_fn, layer.fc2, layer.activation_dropout)
        feed_forward = self._residual(block, layer.final_layer_norm)
        if not hasattr(layer, "encoder_attn"):
            return Layer(attention, feed_forward)
        cross = self._residual(_attention(layer.encoder_attn), layer.encoder_attn_layer_norm)
        return Layer(attention, feed_forward, cross)

    def _residual(self, block: nn.Module, norm: nn.Module) -> Residual:
        # A model whose norms come before its blocks needs one more at the end, and the others have none.
        return Residual(block, norm, self.dropout, norm_first=self.final_norm is not None)


class M2M100Stack(BartStack):
    """M2M100 and NLLB, whose sinusoidal positions count on from the pad id."""

    def embed_positions(self, positions: Positions) -> Tensor:
        return self.places.weights[positions(self.places.padding_idx)]


class MarianStack(BartStack):
    """Marian, whose sinusoidal positions count from 0."""

    def embed_positions(self, positions: Positions) -> Tensor:
        return F.embedding(positions(None), self.places.weight)

    @staticmethod
    def freeze_constants(stack: Any) -> None:
        stack.embed_positions.requires_grad_(False)


def _attention(module: Any) -> Attention:
    return Attention(
        module.q_proj, module.k_proj, module.v_proj, module.out_proj, module.num_heads, module.dropout
    )
