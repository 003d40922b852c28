"""Giving a loaded network, whose weights no longer change, its fastest products on a CPU."""

from collections.abc import Callable

import torch
from torch import nn

from glotfit.models.packed import prepacked
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.padded import PaddedClassifier, PaddedEncoder
from glotfit.models.quantized import has_onednn
from glotfit.models.recurrent.language import LanguageNetwork
from glotfit.models.recurrent.lstm import LstmNetwork
from glotfit.models.sequences import Sequences

# An encoder reads these to find its outlier features, which are much the same for any text. They are fixed
# so that no answer depends on what the model was asked first.
_SAMPLE = (
    "The parcel came two days late, but the shop answered at once.",
    "Wer hat 2019 in Berlin gewonnen? Никто не знает!",
    "今天的天气很好,我们去公园散步吧。",
    "¿Dónde está mi tarjeta? La pedí hace 3 semanas y todavía no ha llegado.",
    "Researchers at the University of Nairobi found that prices rose by 4.5% in March (see page 12).",
    "ok thanks!!",
    "هذا الفيلم ممل جدا",
)


def reset(network: nn.Module) -> None:
    """Undo what depends on the device or the precision."""
    prepacked.dequantize(network)
    if isinstance(network, LanguageNetwork):
        network.in_int8 = None
    if encoder := _packed_encoder(network):
        encoder.fuse(None)


def use_floats(network: nn.Module) -> None:
    """For fp32 and bf16."""
    encoder = _packed_encoder(network)
    if encoder is None:
        prepacked.prepack(network)
    elif has_onednn() and encoder.width**2 >= prepacked.LEAST_WEIGHTS:
        encoder.fuse(prepacked.FloatLinears)


def use_int8(network: nn.Module, tokenize: Callable[[tuple[str, ...]], list[list[int]]]) -> str | None:
    """Have the network multiply in 8 bits, or else say why it cannot."""
    if not has_onednn():
        return "torch has fast 8-bit products only for x86 processors with AVX2"
    if isinstance(network, LanguageNetwork):
        return network.use_int8()
    if isinstance(network, LstmNetwork):
        return "glotfit has no 8-bit form of this LSTM. An export with --int8 has one"
    if encoder := _packed_encoder(network):
        encoder.fuse(prepacked.Int8Linears)
    elif not prepacked.quantize(network):
        return "this model has no transformer layers with linear products"

    for module in network.modules():
        if isinstance(module, PackedEncoder | PaddedEncoder | PaddedClassifier):
            with prepacked.calibrating():
                module(Sequences(tokenize(_SAMPLE)))
    return None


def batch_tokens(network: nn.Module) -> int | None:
    """For fused layers: enough for full speed in the products, and few enough that glibc reuses memory."""
    encoder = _packed_encoder(network)
    if encoder is None or encoder.fused_layers is None:
        return None
    return min(max(1024, 512 * torch.get_num_threads()), 4096)


def _packed_encoder(network: nn.Module) -> PackedEncoder | None:
    return next((module for module in network.modules() if isinstance(module, PackedEncoder)), None)
