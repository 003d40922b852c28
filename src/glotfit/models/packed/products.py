"""How the packed layers multiply in a training step on a CPU, where torch's own way is not the fastest.

`prepare` gives a network linear layers that obey `multiplying_in`. Outside that block they are ordinary
ones, so scores are always computed in floats.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.packed import int8
from glotfit.models.packed.layers import Residual
from glotfit.models.packed.precision import in_onednn_step, to_autocast_dtype

# In 8 bits, or in fp32 by oneDNN. None leaves it to torch.
Products = Literal["int8", "onednn"] | None

# In a narrower layer, quantizing or rearranging the operands takes longer than the product saves.
LEAST_WIDTH = 256


@dataclass
class _Int8Step:
    # The last input and its 8-bit form, so that the query, key and value layers quantize it once.
    last_input: tuple[Tensor, int8.SmoothedInput] | None = None

    def quantized(self, hidden: Tensor) -> int8.SmoothedInput:
        if self.last_input is None or self.last_input[0] is not hidden:
            self.last_input = hidden, int8.quantize_input(hidden)
        return self.last_input[1]


_int8_step: ContextVar[_Int8Step | None] = ContextVar("int8_step", default=None)


@contextmanager
def multiplying_in(products: Products) -> Iterator[None]:
    """Enclose the backward passes too, as gradient checkpointing repeats the forward pass in them."""
    before_int8 = _int8_step.set(_Int8Step() if products == "int8" else None)
    before_onednn = in_onednn_step.set(products == "onednn")
    try:
        yield
    finally:
        _int8_step.reset(before_int8)
        in_onednn_step.reset(before_onednn)


class TrainingLinear(nn.Linear):
    """Shares the parameters of `linear`, under the same names."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, linear.bias is not None, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias

    def forward(self, hidden: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs]"""
        if step := _int8_step.get():
            hidden = to_autocast_dtype(hidden)
            return int8.linear(hidden, step.quantized(hidden), self.weight, self.bias)
        if in_onednn_step.get():
            return _OneDnnLinear.apply(hidden, self.weight, self.bias)
        return super().forward(hidden)


def prepare(network: nn.Module) -> None:
    """Use `TrainingLinear` in the packed layers."""
    for parent, name, linear in _linear_layers(network):
        setattr(parent, name, TrainingLinear(linear))


def width_of(network: nn.Module) -> int:
    """The width of the packed layers, or 0 if there are none."""
    return max(
        (min(linear.in_features, linear.out_features) for *_, linear in _linear_layers(network)), default=0
    )


def _linear_layers(network: nn.Module) -> list[tuple[nn.Module, str, nn.Linear]]:
    """Each with its parent and its name there. LoRA's own thin matrices are left out."""
    blocks = [module.block for module in network.modules() if isinstance(module, Residual)]
    adapters = [module for block in blocks for module in block.modules() if hasattr(module, "lora_A")]
    return [
        (parent, name, child)
        for parent in blocks + adapters
        for name, child in parent.named_children()
        if isinstance(child, nn.Linear)
    ]


def float_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without a gradient, by the library that this step uses for floats."""
    if in_onednn_step.get():
        return _onednn_linear(hidden, weight, bias)
    return F.linear(hidden, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(hidden if weight.requires_grad else None, weight)
        return _onednn_linear(hidden, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors
        needs_hidden, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            _onednn_linear(grad_output, weight.T) if needs_hidden else None,
            _onednn_linear(grad_output.T, hidden.T) if needs_weight else None,
            grad_output.sum(0) if needs_bias else None,
        )


def _onednn_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(hidden, weight, bias, "none", [], "")
