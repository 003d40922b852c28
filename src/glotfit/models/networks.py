"""Choosing the forward pass over a pretrained model: packed where its family has an adapter, else padded."""

from typing import Any

from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.packed.families import ENCODER_DECODERS, ENCODERS
from glotfit.models.padded import PaddedEncoder, PaddedEncoderDecoder


def why_not_packed(config: Any) -> str | None:
    """Why a model has no fast path, or None if it has one."""
    if config.model_type in ENCODER_DECODERS:
        return None
    if config.model_type not in ENCODERS:
        return f"the {config.model_type} architecture has none"
    if getattr(config, "is_decoder", False):
        return "this model is set up as a decoder"
    return None


def overflows_in_fp16(config: Any) -> bool:
    """T5 and all its variants were trained in bf16, and have activations beyond the range of fp16."""
    return "t5" in config.model_type


def encoder_network(body: Any, pad_id: int, fast_path: bool) -> PackedEncoder | PaddedEncoder:
    """The forward pass over the library's base model."""
    if fast_path:
        return ENCODERS[body.config.model_type](body)
    return PaddedEncoder(body, pad_id)


def encoder_decoder_network(
    model: Any, pad_id: int, fast_path: bool
) -> PackedEncoderDecoder | PaddedEncoderDecoder:
    """The forward pass and the loss of the library's sequence-to-sequence model."""
    family = ENCODER_DECODERS.get(model.config.model_type)
    if family:
        family.freeze_constants(model.get_encoder())
        family.freeze_constants(model.get_decoder())
        if fast_path:
            return PackedEncoderDecoder(model, family)
    return PaddedEncoderDecoder(model, pad_id)
