"""A linear layer that learns with all three of its products in 8 bits.

The weight and its gradient stay in fp32. Each product quantizes its two operands afresh, with a scale for
each row or column along the side that is not summed, so the scales can be applied to the integer sums.
Nothing is random and nothing is kept between steps, so a resumed run gets the same bits.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from glotfit.models.quantized import has_onednn

LARGEST = 127
# Without VNNI, oneDNN adds pairs of products in 16 bits, so the right operand must have only 7.
_LARGEST_IN_7_BITS = 64
# Outlier features are large in most tokens, so every eighth token is enough to find them.
_SAMPLE_STRIDE = 8
# Adding this to a small float rounds it, and leaves the integer in the lowest byte.
_ROUNDING = 1.5 * 2**23
# Quantizing takes several passes, so it works on blocks that stay in the cache.
_BLOCK_VALUES = 1 << 20
_TINY = 1e-30


class Quantized(NamedTuple):
    """A matrix as `integers * scales`. The scales are [rows, 1] or [1, columns]."""

    integers: Tensor
    scales: Tensor


class SmoothedInput(NamedTuple):
    """A layer's input as `quantized * smoothing`. Layers with the same input share it."""

    quantized: Quantized  # [tokens, inputs]
    smoothing: Tensor  # [inputs]


@torch.no_grad()
def quantize_input(hidden: Tensor) -> SmoothedInput:
    """A few features are far larger than the rest, and would take up all of a token's 8 bits.

    As in SmoothQuant, such a feature is divided by the root of its size, and its weights are multiplied.
    """
    sizes = hidden[::_SAMPLE_STRIDE].abs().amax(0).float()
    smoothing = (sizes / sizes.mean().clamp(min=_TINY)).clamp_(min=1).sqrt_()
    return SmoothedInput(_quantize(hidden, 1, times=smoothing.reciprocal()), smoothing)


def linear(hidden: Tensor, smoothed: SmoothedInput, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` for [tokens, inputs], in the dtype of `hidden`. `smoothed` is from `quantize_input`."""
    return _Linear.apply(hidden, smoothed, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, smoothed: SmoothedInput, weight: Tensor, bias: Tensor | None
    ) -> Any:
        ctx.save_for_backward(hidden if weight.requires_grad else None, weight)
        tokens = smoothed.quantized
        weights = _quantize(weight, 1, _largest_on_right(), times=smoothed.smoothing)
        output = _product(tokens.integers, weights.integers.T, weights.scales.T)  # [tokens, outputs]
        if bias is None:
            output.mul_(tokens.scales)
        else:
            torch.addcmul(bias, output, tokens.scales, out=output)
        return output.to(hidden.dtype)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors
        needs_hidden, _, needs_weight, needs_bias = ctx.needs_input_grad
        grad_hidden = grad_weight = grad_bias = None
        gradient = _quantize(grad_output, 1)  # [tokens, outputs]
        if needs_hidden:
            weights = _quantize(weight, 0, _largest_on_right())
            grad_hidden = _product(gradient.integers, *weights).mul_(gradient.scales).to(grad_output.dtype)
        if needs_weight:
            # This product sums over the tokens. Moving each token's scale to its input lets the quantized
            # gradient serve again.
            inputs = _quantize(hidden, 0, _largest_on_right(), times=gradient.scales)
            grad_weight = _product(gradient.integers.T, *inputs)
        if needs_bias:
            grad_bias = grad_output.sum(0)
        return grad_hidden, None, grad_weight, grad_bias


def _quantize(matrix: Tensor, summed: int, largest: int = LARGEST, times: Tensor | None = None) -> Quantized:
    """`matrix * times`, for a product that sums over the dimension `summed`, along which `times` lies.

    A NaN or an infinity stays in its scale, so the engine still sees that training has diverged.
    """
    kept = 1 - summed
    size = max(1, _BLOCK_VALUES // matrix.shape[summed] // 64) * 64
    integers = torch.empty(matrix.shape, dtype=torch.int8)
    peaks = []
    for given, block_integers in zip(matrix.split(size, kept), integers.split(size, kept), strict=True):
        block = given.float()
        if times is not None:
            block = block * times if block is given else block.mul_(times)
        # Two reductions are quicker than `abs` and one, and much quicker than `aminmax`.
        peak = torch.maximum(block.amax(summed, keepdim=True), -block.amin(summed, keepdim=True))
        factors = largest / peak.clamp(min=_TINY)
        rounding = block.new_full(block.shape[1:], _ROUNDING)
        rounded = torch.addcmul(rounding, block, factors, out=None if block is given else block)
        block_integers.copy_(rounded.view(torch.int32))
        peaks.append(peak)
    return Quantized(integers, torch.cat(peaks, kept) / largest)


def _product(left: Tensor, right: Tensor, scales: Tensor) -> Tensor:
    """`left @ right * scales` in fp32, for 8-bit matrices and [1, columns] scales."""
    if has_fast_int_mm():
        sums = torch._int_mm(left, right)
        return sums.view(torch.float32).copy_(sums).mul_(scales)
    if has_onednn():
        return _onednn_product(left, right, scales)
    # Nothing is gained here, but a run that began in int8 can go on.
    return (left.float() @ right.float()) * scales


def _onednn_product(left: Tensor, right: Tensor, scales: Tensor) -> Tensor:
    unsigned = left.view(torch.uint8) ^ 128  # adds 128; the instructions want one unsigned operand
    weights = right.to_mkldnn() if right.is_contiguous() else torch.ops.onednn.qlinear_prepack(right.T, None)
    zero_points = torch.zeros(scales.numel(), dtype=torch.int32)
    return torch.ops.onednn.qlinear_pointwise.default(
        unsigned, 1.0, 128, weights, scales[0], zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


def has_fast_int_mm() -> bool:
    """Without AVX-512 VNNI, `torch._int_mm` is a plain loop, 30 times slower than a product of floats."""
    return has_onednn() and bool(torch.backends.mkldnn.enabled) and torch.cpu._is_vnni_supported()


def _largest_on_right() -> int:
    return LARGEST if has_fast_int_mm() else _LARGEST_IN_7_BITS
