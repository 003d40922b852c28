"""Building the kernels that a network needs before its first batch, where a failure can be told."""

from torch import nn

from glotfit.models.kernels import native, native_attention, native_lstm
from glotfit.models.packed.layers import Layer
from glotfit.models.recurrent.language import LanguageNetwork


def build_attention_kernel(network: nn.Module) -> str | None:
    """For a network that will run on a CPU. Returns what to tell the user, if the build failed."""
    has_packed_attention = any(isinstance(module, Layer) for module in network.modules())
    if has_packed_attention and native_attention.kernel() is None:
        return _failure("native_attention")
    return None


def build_lstm_kernel(network: nn.Module) -> str | None:
    """For a network that will train in bf16 on a CPU. Returns what to tell the user, if the build failed."""
    if not isinstance(network, LanguageNetwork) or network.plain or not isinstance(network.rnn, nn.LSTM):
        return None
    return None if native_lstm.fits(network.rnn) else _failure("native_lstm")


def _failure(name: str) -> str | None:
    """None if no build was tried, as where the kernel is not for this processor."""
    if name not in native.build_failures:
        return None
    return (
        f"Running more slowly, as the CPU kernel {name}.c could not be built: {native.build_failures[name]}"
    )
