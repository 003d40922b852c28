"""The library's own padded forward passes: the fast path's reference, and the fallback where it has none."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.families import ENCODERS
from glotfit.models.pooling import pool
from glotfit.models.sequences import Sequences

_IGNORED_LABEL = -100  # torch's `ignore_index`


class PaddedEncoder(nn.Module):
    """Token sequences in, `[rows, length, width]` out."""

    def __init__(self, body: Any, pad_id: int) -> None:
        super().__init__()
        self.body = body
        self.pad_id = pad_id
        if isinstance(getattr(body, "pooler", None), nn.Module):
            body.pooler.requires_grad_(False)  # its output is not used

    def forward(self, batch: Sequences, first_only: bool = False) -> Tensor:
        """With `first_only` the length is 1."""
        hidden = self.body(**_inputs(batch, self.pad_id, self.body.config))[0]
        return hidden[:, :1] if first_only else hidden


class PaddedClassifier(nn.Module):
    """Token sequences in, `[rows, labels]` logits out."""

    def __init__(self, model: Any, pad_id: int) -> None:
        super().__init__()
        self.model = model
        self.pad_id = pad_id

    def forward(self, batch: Sequences) -> Tensor:
        return self.model(**_inputs(batch, self.pad_id, self.model.config)).logits

    def with_vectors(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The logits, and [rows, width] means of the tokens."""
        output = self.model(**_inputs(batch, self.pad_id, self.model.config), output_hidden_states=True)
        states = (
            output.decoder_hidden_states if self.model.config.is_encoder_decoder else output.hidden_states
        )
        return output.logits, pool(states[-1], batch.mask)

    def encoder(self, batch: Sequences) -> Tensor:
        """[rows, length, width]: the tokens' vectors, before the head."""
        return self.model.base_model(**_inputs(batch, self.pad_id, self.model.config))[0]


class PaddedEncoderDecoder(nn.Module):
    """Teacher forcing, with the inputs and outputs of `PackedEncoderDecoder`."""

    label_smoothing = 0.0

    def __init__(self, model: Any, pad_id: int) -> None:
        super().__init__()
        self.model = model
        self.pad_id = pad_id

    def forward(self, source: Sequences, decoder_inputs: Sequences, labels: Sequences) -> Tensor:
        """In training the summed loss, and in evaluation [tokens] losses, one for each label."""
        output = self.model(
            input_ids=source.padded_ids(self.pad_id),
            attention_mask=source.mask.long(),
            decoder_input_ids=decoder_inputs.padded_ids(self.pad_id),
            use_cache=False,
        )
        logits = output.logits.flatten(0, 1).float()  # [rows x length, vocabulary]
        targets = labels.padded_ids(_IGNORED_LABEL).flatten()
        if self.training:
            return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.label_smoothing)
        losses = F.cross_entropy(logits, targets, reduction="none")
        return labels.unpad(losses.view(output.logits.shape[:2]))


def use_eager_attention(network: nn.Module) -> None:
    """Have the library's models in `network` compute their attention without torch's fused kernel."""
    for module in network.modules():
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager")  # type: ignore[operator]


def _inputs(batch: Sequences, pad_id: int, config: Any) -> dict[str, Tensor]:
    """The keyword arguments of an encoder's forward pass."""
    inputs = {"input_ids": batch.padded_ids(pad_id), "attention_mask": _attention_mask(batch, config)}
    if batch.padded_segments is not None:
        inputs["token_type_ids"] = batch.padded_segments
    return inputs


def _attention_mask(batch: Sequences, config: Any) -> Tensor:
    """[rows, length], or for static shapes [rows, 1, length, length] to add to the scores.

    transformers asks the device about a 2-D mask's content, which would stall XLA in every pass. Only the
    encoders that have an adapter are known to take the other kind.
    """
    family = ENCODERS.get(config.model_type)
    is_known_encoder = family and family.takes_square_mask and not getattr(config, "is_decoder", False)
    if not (batch.layout.static_lengths and is_known_encoder):
        return batch.mask.long()
    bias = torch.where(batch.mask, 0.0, -1e9)[:, None, None]
    return bias.expand(-1, 1, batch.padded_length, -1)
