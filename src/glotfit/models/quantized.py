"""Vectors in 8 bits, and products of them on an x86 processor.

Each token and each output channel has a scale of its own, so no token's result depends on the others.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels.onednn import int8_product, largest_weight

# torch's quantizer ends each row with two floats: its scale and its minimum.
_TRAILER_BYTES = 8
_TINY = 1e-12


def has_onednn() -> bool:
    """On other processors, torch has other libraries for floats, and no fast product in 8 bits."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and torch.backends.mkldnn.is_available()


def int8_rows(table: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    """[..., width] in 8 bits, and the [..., 1] scale of each row. One scale for all would blur most rows."""
    table = table.detach()
    scales = table.abs().amax(-1, keepdim=True).clamp(min=_TINY) / largest
    return (table / scales).round_().to(torch.int8), scales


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
        scales = _weight_scales(integers)  # [outputs]
        integers.div_(scales[:, None]).round_()
        self.row_sums = integers.sum(1) * scales
        self.multiply = int8_product(integers.to(torch.int8), scales)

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
        output = self.multiply(quantized)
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
