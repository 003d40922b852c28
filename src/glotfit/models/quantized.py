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


def has_onednn() -> bool:
    """Whether oneDNN has fast products for this processor."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in _INSTRUCTION_SETS
    return is_x86 and torch.backends.mkldnn.is_available()


def int8_rows(table: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    """[..., width] in 8 bits, and the [..., 1] scale of each row. One scale for all would blur most rows."""
    table = table.detach()
    scales = table.abs().amax(-1, keepdim=True).clamp(min=1e-12) / largest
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

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        integers, scales = int8_rows(weight.float(), largest_weight())
        # Zeros meet the bytes that end each row of the input, which so needs no copy without them.
        self.weights = torch.ops.onednn.qlinear_prepack(F.pad(integers, (0, _TRAILER_BYTES)), None)
        self.scales = scales[:, 0]  # [outputs]
        self.zero_points = torch.zeros(len(weight), dtype=torch.int32)
        self.row_sums = integers.sum(1) * self.scales
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach().float()

    def __call__(self, hidden: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs] in fp32."""
        # One pass makes each token `minimum + scale * bytes`.
        quantized = torch.ops.quantized.embedding_bag_byte_prepack.default(hidden.float())
        trailer = quantized[:, -_TRAILER_BYTES:].clone(memory_format=torch.contiguous_format)
        scale, minimum = trailer.view(torch.float32).chunk(2, 1)  # each [tokens, 1]
        output = _product(quantized, self.weights, self.scales, self.zero_points)
        torch.addcmul(self.bias, output, scale, out=output)
        return output.addcmul_(minimum, self.row_sums)


def _product(inputs: Tensor, weights: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    """Unsigned bytes times prepacked signed ones, times the scale of each output, in fp32."""
    return torch.ops.onednn.qlinear_pointwise.default(
        inputs, 1.0, 0, weights, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )
