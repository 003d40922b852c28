"""Linear layers for a network that only predicts on a CPU, with their weights laid out once for oneDNN.

Left to itself, torch casts every weight to bf16 and rearranges it again in each call, which for a short text
takes longer than the products. In fp32 it calls MKL, which is up to 2.5 times slower on AMD's processors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed.layers import Residual, layers_of
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.quantized import Int8Product, has_onednn

# With fewer weights, calling oneDNN takes longer than it saves.
LEAST_WEIGHTS = 1 << 16
# oneDNN keeps a kernel for each token count, so counts above this are rounded up to a multiple of it.
TOKEN_MULTIPLE = 32


class PrepackedLinear(nn.Linear):
    """Shares the parameters of `linear`, which must not change, and copies them in the call's precision."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias
        self._copy: tuple[Tensor, Tensor | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be pickled or copied."""
        return super().__getstate__() | {"_copy": None}

    def forward(self, hidden: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not hidden.is_cpu or hidden.ndim != 2 or not len(hidden):
            return super().forward(hidden)
        hidden = to_autocast_dtype(hidden)
        if hidden.dtype != torch.float32 and not _has_bf16():
            return super().forward(hidden)
        tokens = len(hidden)
        if tokens > TOKEN_MULTIPLE and tokens % TOKEN_MULTIPLE:
            hidden = F.pad(hidden, (0, 0, 0, -tokens % TOKEN_MULTIPLE))
        weight, bias = self._weights(hidden.dtype)
        return torch.ops.mkldnn._linear_pointwise(hidden, weight, bias, "none", [], "")[:tokens]

    def _weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        if self._copy is None or self._copy[0].dtype != dtype:
            weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.to(dtype), TOKEN_MULTIPLE)
            self._copy = weight, None if self.bias is None else self.bias.to(dtype)
        return self._copy


class Int8Linear(nn.Linear):
    """Stands in for `linear`, whose parameters must not change. A pass with gradients stays in floats."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias
        self.replaced = (linear,)  # in a tuple, so that it is no submodule
        self._product: Int8Product | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_product": None}

    def forward(self, hidden: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not hidden.numel():
            return super().forward(hidden)
        if self._product is None:
            self._product = Int8Product(self.weight, self.bias)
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
                setattr(parent, name, Int8Linear(child))
    return any(isinstance(module, Int8Linear) for module in network.modules())


def dequantize(network: nn.Module) -> None:
    """Undo `quantize`."""
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Int8Linear):
                setattr(parent, name, child.replaced[0])


def _has_bf16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
