"""Vectors in 8 bits, and products of them on an x86 processor.

Each token and each output channel has a scale of its own, so no token's result depends on the others.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

# On other processors, torch has other libraries for floats, and no fast product in 8 bits.
_INSTRUCTION_SETS = ("AVX2", "AVX512")
# torch's quantizer ends each row with two floats: its scale and its minimum.
_TRAILER_BYTES = 8
_TINY = 1e-12


def has_onednn() -> bool:
    """Whether oneDNN has fast products for this processor."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in _INSTRUCTION_SETS
    return is_x86 and torch.backends.mkldnn.is_available()


def int8_rows(table: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    """[..., width] in 8 bits, and the [..., 1] scale of each row. One scale for all would blur most rows."""
    table = table.detach()
    scales = table.abs().amax(-1, keepdim=True).clamp(min=_TINY) / largest
    return (table / scales).round_().to(torch.int8), scales


@cache
def largest_weight() -> int:
    """The largest 8-bit weight that oneDNN multiplies exactly on this processor.

    Without VNNI it adds pairs of products in 16 bits, which hold 2 x 255 x 64 and little more.
    """
    size = 256
    weights = torch.ops.onednn.qlinear_prepack(torch.full((size, size), 127, dtype=torch.int8), None)
    for tokens in (1, 64):  # each may get another kernel
        inputs = torch.full((tokens, size), 255, dtype=torch.uint8)
        sums = _product(inputs, weights, torch.ones(size), torch.zeros(size, dtype=torch.int32))
        if (sums != 255 * 127 * size).any():
            return 64
    return 127


class Int8Product:
    """`F.linear` with a fixed [outputs, inputs] weight, in 8 bits. It cannot be pickled."""

    def __init__(self, weight: Tensor, bias: Tensor | None, sample: Tensor | None = None) -> None:
        """`sample` is [tokens, inputs] of typical input, which shows the outlier features."""
        weight = weight.detach().float()
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach().float()
        self.smoothing = None
        if sample is not None:
            mean, spread = _smoothing(sample.float(), weight)
            self.smoothing = -mean / spread, 1 / spread
            # The last bits of MKL's `weight @ mean` would depend on where the weights lie in memory.
            self.bias = self.bias + (weight * mean).sum(1)
            weight = weight * spread

        # Inputs are filled up to whole floats, so that a row's trailer can be read in place.
        self.filler = -weight.shape[1] % 4
        # Zeros meet the filler and the trailer, so the rows need no copy without them.
        integers = F.pad(weight, (0, self.filler + _TRAILER_BYTES))
        self.scales = _weight_scales(integers)  # [outputs]
        integers.div_(self.scales[:, None]).round_()
        self.weights = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.int32)
        self.row_sums = integers.sum(1) * self.scales

    def __call__(self, hidden: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs] in fp32."""
        if self.smoothing:
            offset, factor = self.smoothing
            hidden = torch.addcmul(offset, hidden, factor)
        if self.filler:
            hidden = F.pad(hidden, (0, self.filler))
        # One pass makes each token `minimum + scale * bytes`.
        quantized = torch.ops.quantized.embedding_bag_byte_prepack.default(hidden.float())
        floats = quantized.view(torch.float32)
        scale, minimum = floats[:, -2:-1], floats[:, -1:]  # each [tokens, 1]
        output = _product(quantized, self.weights, self.scales, self.zero_points)
        torch.addcmul(self.bias, output, scale, out=output)
        return output.addcmul_(minimum, self.row_sums)


def _smoothing(sample: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """What to subtract from each input feature, and what to divide it by, as in SmoothQuant.

    A few features of a model such as XLM-R are far larger than the rest, and would take all of a token's
    256 levels. Their mean moves into the bias, and the weights take on half of their spread.
    """
    mean = sample.mean(0)
    deviation = (sample - mean).square().mean(0).sqrt()
    deviation += deviation.mean() + _TINY  # a feature that is quiet in the sample may not be so elsewhere
    column_size = weight.square().mean(0).sqrt()
    column_size.clamp_(min=float(column_size.median()) / 8 + _TINY)
    return mean, (deviation / column_size).sqrt()


def _weight_scales(weight: Tensor) -> Tensor:
    """[outputs]: the finest step for each row with which the products are exact."""
    largest = torch.maximum(weight.amax(1), -weight.amin(1))
    if largest_weight() < 127:
        # Only the sum of two neighbours is limited, to 128, which leaves them nearly all 8 bits.
        pairs = weight[:, ::2] + weight[:, 1::2]
        largest = torch.maximum(largest, pairs.abs_().amax(1))
    return largest.clamp(min=_TINY) / 127


def _product(inputs: Tensor, weights: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    """Unsigned bytes times prepacked signed ones, times the scale of each output, in fp32."""
    return torch.ops.onednn.qlinear_pointwise.default(
        inputs, 1.0, 0, weights, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )
