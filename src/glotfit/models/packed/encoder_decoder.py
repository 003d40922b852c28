"""The fast path for encoder-decoders under teacher forcing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from glotfit.models.packed.attention import pattern
from glotfit.models.packed.layers import EncoderOutput
from glotfit.models.packed.precision import round_up_tokens
from glotfit.models.packed.token_loss import summed_loss, token_losses
from glotfit.models.sequences import Sequences

# Gives [tokens] position ids, as `Sequences.positions` does.
Positions = Callable[[int | None], Tensor]


class Stack(nn.Module, ABC):
    """An encoder or a decoder.

    Each family is a subclass in `families/`. Its constructor takes the library's encoder or decoder and
    sets `layers` and `final_norm`.
    """

    layers: nn.ModuleList  # of `Layer`
    final_norm: nn.Module | None

    @abstractmethod
    def embed(self, ids: Tensor, positions: Positions) -> Tensor:
        """[tokens] ids to the [tokens, width] input of the first layer."""

    def position_bias(self, length: int, device: torch.device) -> Tensor | None:
        """[heads, length, length] to add to the scores of self-attention, in a family that has one."""
        return None

    @staticmethod
    def freeze_constants(stack: Any) -> None:
        """Keep from learning what the library's encoder or decoder stores as a parameter but is none."""

    def forward(self, batch: Sequences, source: EncoderOutput | None = None) -> Tensor:
        """[tokens, width]. Given a `source`, this is a decoder, and no token sees a later one."""
        hidden = round_up_tokens(self.embed(batch.ids, batch.positions))
        bias = self.position_bias(batch.padded_length, batch.device)
        self_attention = pattern(batch, batch, bias, causal=source is not None)
        for layer in self.layers:
            hidden = layer(hidden, self_attention, None, source)
        if self.final_norm is not None:
            hidden = self.final_norm(hidden)
        return hidden


class PackedEncoderDecoder(nn.Module):
    """Shares the parameters of the library's `model`, and never holds the logits of a whole batch."""

    label_smoothing = 0.0
    output_bias: Tensor | None

    def __init__(self, model: Any, family: type[Stack]) -> None:
        super().__init__()
        self.encoder = family(model.get_encoder())
        self.decoder = family(model.get_decoder())
        self.output = model.lm_head
        self.output_scale = 1.0
        if getattr(model.config, "scale_decoder_outputs", False):
            self.output_scale = model.config.d_model**-0.5
        bias = getattr(model, "final_logits_bias", None)  # [1, vocabulary], and all zeros in most models
        has_bias = bias is not None and bias.any()
        self.register_buffer(
            "output_bias", model.final_logits_bias[0] if has_bias else None, persistent=False
        )

    def forward(self, source: Sequences, decoder_inputs: Sequences, labels: Sequences) -> Tensor:
        """In training the summed loss, and in evaluation [tokens] losses, one for each label."""
        encoded = EncoderOutput(pattern(decoder_inputs, source), self.encoder(source))
        hidden = self.decoder(decoder_inputs, encoded) * self.output_scale
        hidden = hidden[: len(labels.ids)]  # [tokens, width]
        weight, bias = self.output.weight, self.output_bias
        if self.training:
            return summed_loss(hidden, weight, bias, labels.ids, self.label_smoothing, labels.is_token)
        return token_losses(hidden, weight, bias, labels.ids)[: labels.tokens]
