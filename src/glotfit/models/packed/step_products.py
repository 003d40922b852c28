"""The products of a decoding step, which has few tokens and reads every weight of the decoder.

Its time goes to reading those weights and to the cost of each call. So linear layers with one input are
joined, and a network that only predicts on a CPU keeps them laid out for the library that multiplies.
"""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels.onednn import Product
from glotfit.models.packed.precision import round_up_tokens, to_autocast_dtype
from glotfit.models.packed.prepacked import FloatLinears
from glotfit.models.quantized import Int8Product, int8_rows

# oneDNN builds a kernel for each token count, so counts above this are rounded up to a multiple of it.
_TOKEN_MULTIPLE = 8
_ZERO_POINT = 128
_LEAST_SCALE = 1e-12  # for a token of zeros


def side_by_side(linears: Sequence[Product]) -> Product:
    """The layers' outputs as one, from the layers themselves, whose weights may change."""

    def product(hidden: Tensor) -> Tensor:
        filled = round_up_tokens(to_autocast_dtype(hidden))
        outputs = [linear(filled)[: len(hidden)] for linear in linears]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    return product


def fixed_product(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype, one_token: bool = False
) -> Product:
    """`F.linear` on a copy of the weights in `dtype`, for a processor that `has_onednn`.

    `one_token` promises that calls will have no more.
    """
    weight = weight.detach()
    bias = None if bias is None else bias.detach()
    if dtype == torch.int8:
        return _FbgemmProduct(weight, bias) if _has_fbgemm() else Int8Product(weight, bias)
    if dtype == torch.float32 and one_token:
        return _one_token_product(weight, bias)
    return _float_product(weight, bias, dtype)


def _one_token_product(weight: Tensor, bias: Tensor | None) -> Product:
    """MKL reads a weight of [inputs, outputs] fastest, but on AMD with one thread. So each gets a block."""
    outputs, inputs = weight.shape
    count = math.gcd(outputs, torch.get_num_threads())
    blocks = weight.reshape(count, -1, inputs).mT.contiguous()  # [count, inputs, outputs / count]

    def product(hidden: Tensor) -> Tensor:
        output = torch.bmm(hidden.expand(count, 1, inputs), blocks).view(1, outputs)
        return output if bias is None else output.add_(bias)

    return product


def _float_product(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Product:
    linear: Any = SimpleNamespace(weight=weight, bias=bias)
    multiply = FloatLinears([linear])

    def product(hidden: Tensor) -> Tensor:
        tokens = hidden.shape[0]
        if tokens < _TOKEN_MULTIPLE or not tokens % _TOKEN_MULTIPLE:
            return multiply(hidden.to(dtype))
        return multiply(F.pad(hidden.to(dtype), (0, 0, 0, -tokens % _TOKEN_MULTIPLE)))[:tokens]

    return product


class _FbgemmProduct:
    """For a few tokens, a call of FBGEMM takes a fraction of the time that `Int8Product` spends in oneDNN."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = _packed(*int8_rows(weight, _largest_weight()))
        self.bias = bias
        # `op` skips checks in Python that take a fifth of a small call.
        self.quantize_and_multiply = torch.ops.quantized.linear_dynamic.op
        self.multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.op

    def __call__(self, hidden: Tensor) -> Tensor:
        if hidden.shape[0] == 1:
            output = self.quantize_and_multiply(hidden, self.weight)
            return output if self.bias is None else output.add_(self.bias)
        # FBGEMM has one scale for all tokens. Each gets its own here, so that none depends on the others.
        largest = hidden.abs().amax(1, keepdim=True).clamp_min_(_LEAST_SCALE)
        output = self.multiply(hidden / largest, 1 / 127, _ZERO_POINT, self.weight)
        if self.bias is None:
            return output.mul_(largest)
        return torch.addcmul(self.bias, output, largest, out=output)


def _has_fbgemm() -> bool:
    """torch has deprecated the tensors that FBGEMM's weights are made from."""
    is_engine = torch.backends.quantized.engine in ("x86", "fbgemm")
    return is_engine and hasattr(torch, "_make_per_channel_quantized_tensor")


def _packed(integers: Tensor, scales: Tensor) -> Any:
    """What `int8_rows` gives, in FBGEMM's layout."""
    zero_points = torch.zeros(len(integers), dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):  # that torch will drop such tensors one day
        quantized = torch._make_per_channel_quantized_tensor(integers, scales[:, 0].double(), zero_points, 0)
    return torch.ops.quantized.linear_prepack(quantized, None)


@cache
def _largest_weight() -> int:
    """As `onednn.largest_weight`. FBGEMM knows fewer kinds of VNNI than oneDNN, so it is asked itself."""
    size = 256
    weight = _packed(*int8_rows(torch.ones(size, size)))
    sums = torch.ops.quantized.linear_dynamic(torch.ones(2, size), weight)
    return 127 if sums.min() > 0.99 * size else 64
