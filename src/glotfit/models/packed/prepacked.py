"""Linear layers for a network that only predicts on a CPU, with their weights laid out once.

Left to itself, torch casts every weight to bf16 and rearranges it again in each call, which for a short text
takes longer than the products. In fp32 it calls MKL, which is up to 2.5 times slower on AMD's processors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.kernels import onednn
from glotfit.models.packed.layers import Residual, layers_of
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.quantized import Int8Product, has_onednn

# With fewer weights, calling oneDNN takes longer than it saves.
LEAST_WEIGHTS = 1 << 16
# oneDNN keeps a kernel for each token count, so counts above this are rounded up to a multiple of it.
TOKEN_MULTIPLE = 32
# From this many tokens on, MKL at full speed is a little ahead of oneDNN, and needs no copy of the weights.
_MKL_TOKENS = 128

_is_sample = ContextVar("is_sample", default=False)


class FloatLinears:
    """Linear layers that read one input, as one product with their outputs side by side."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        self.linears = linears
        self._products: dict[torch.dtype, onednn.Product] = {}

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be pickled or copied."""
        return vars(self) | {"_products": {}}

    def __call__(self, hidden: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs], in the precision of `hidden`."""
        if hidden.dtype == torch.float32:
            is_prepacked = hidden.shape[0] < _MKL_TOKENS or not _has_mkl_at_full_speed()
        else:
            is_prepacked = onednn.has_bf16()
        if is_prepacked:
            return self.prepacked(hidden)
        return _joined([F.linear(hidden, linear.weight, linear.bias) for linear in self.linears], axis=1)

    def prepacked(self, hidden: Tensor) -> Tensor:
        """The same by oneDNN, on a copy of the weights that the first such call makes."""
        if hidden.dtype not in self._products:
            self._products = {hidden.dtype: onednn.float_product(*stacked(self.linears, hidden.dtype))}
        return self._products[hidden.dtype](hidden)


class Int8Linears:
    """The same in 8 bits. The weights are quantized in the first call."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        self.linears = linears
        self._product: Int8Product | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_product": None}

    def __call__(self, hidden: Tensor) -> Tensor:
        if self._product is None:
            weight, bias = stacked(self.linears, torch.float32)
            self._product = Int8Product(weight, bias, hidden if _is_sample.get() else None)
        return self._product(hidden)


@contextmanager
def calibrating() -> Iterator[None]:
    """Encloses a network's first pass in 8 bits, if that is over a sample and not over a user's texts."""
    token = _is_sample.set(True)
    try:
        with torch.no_grad():
            yield
    finally:
        _is_sample.reset(token)


class PrepackedLinear(nn.Linear):
    """Shares the parameters of `linear`, which must not change, and copies them in the call's precision."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias
        self._product = FloatLinears([linear])

    def forward(self, hidden: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not hidden.is_cpu or hidden.ndim != 2 or not len(hidden):
            return super().forward(hidden)
        hidden = to_autocast_dtype(hidden)
        if hidden.dtype != torch.float32 and not onednn.has_bf16():
            return super().forward(hidden)
        tokens = len(hidden)
        if tokens > TOKEN_MULTIPLE and tokens % TOKEN_MULTIPLE:
            hidden = F.pad(hidden, (0, 0, 0, -tokens % TOKEN_MULTIPLE))
        return self._product.prepacked(hidden)[:tokens]


class Int8Linear(nn.Linear):
    """Stands in for `linear`, whose parameters must not change. A pass with gradients stays in floats."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias
        self.replaced = (linear,)  # in a tuple, so that it is no submodule
        self._product = Int8Linears([linear])

    def forward(self, hidden: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not hidden.numel():
            return super().forward(hidden)
        output = self._product(hidden.reshape(-1, self.in_features))
        return output.view(*hidden.shape[:-1], -1).to(hidden.dtype)


def prepack(network: nn.Module) -> None:
    """Use `PrepackedLinear` in the fast path's blocks. The library's own model stays as it is."""
    if not has_onednn():
        return
    blocks = [module.block for module in network.modules() if isinstance(module, Residual)]
    for block in blocks:
        for name, child in list(block.named_children()):
            if type(child) is nn.Linear and child.weight.numel() >= LEAST_WEIGHTS:
                setattr(block, name, PrepackedLinear(child))


def quantize(network: nn.Module) -> bool:
    """Multiply in 8 bits within a transformer's layers, on either path. Returns whether it has any."""
    parents = [module for layer in layers_of(network) for module in layer.modules()]
    for parent in parents:
        for name, child in list(parent.named_children()):
            if type(child) in (nn.Linear, PrepackedLinear):
                setattr(parent, name, Int8Linear(cast(nn.Linear, child)))
    return any(isinstance(module, Int8Linear) for module in network.modules())


def dequantize(network: nn.Module) -> None:
    """Undo `quantize`."""
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Int8Linear):
                setattr(parent, name, child.replaced[0])


def stacked(linears: Sequence[nn.Linear], dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias of one layer that gives all their outputs."""
    weight = _joined([linear.weight for linear in linears]).detach().to(dtype)
    if linears[0].bias is None:
        return weight, None
    return weight, _joined([linear.bias for linear in linears]).detach().to(dtype)


def _joined(tensors: list[Tensor], axis: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


def _has_mkl_at_full_speed() -> bool:
    """On AMD's processors MKL keeps to AVX2, which is slow only where they have more."""
    return torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2"
