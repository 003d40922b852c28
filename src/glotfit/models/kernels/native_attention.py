"""Attention over packed rows on a CPU, with the kernel in native_attention.c.

In torch this is a dozen small operations for each row, with copies between them and masks to store.
"""

import ctypes
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native
from glotfit.models.sequences import Sequences

_WIDEST_TILE = 32


@cache
def kernel() -> ctypes.CDLL | None:
    return native.compiled("native_attention", "-O3")


def whole_tiles(bias: Tensor) -> Tensor:
    """[heads or 1, query width, key width], as the kernel reads it."""
    return F.pad(bias.float(), (0, -bias.shape[-1] % _WIDEST_TILE)).contiguous()


def _result(like: Tensor, rows: Sequences) -> Tensor:
    result = torch.empty_like(like)
    result[sum(rows.lengths) :] = 0  # the spare tokens
    return result


def _run(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, Tensor | None], *results: Tensor | None) -> None:
    (query, key, value, bias), queries, keys = inputs, ctx.queries, ctx.keys
    strides = (0, 0) if bias is None else (bias.stride(0) * (len(bias) > 1), bias.stride(1))
    sizes = len(keys), *query.shape[1:], int(query.dtype == torch.bfloat16), keys.width
    arrays = queries.bounds, keys.bounds, query, key, value, bias
    if native.call(kernel(), "attend", *sizes, *ctx.numbers, *arrays, *strides, *results):
        raise torch.OutOfMemoryError


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *rest: Any
    ) -> Tensor:
        ctx.queries, ctx.keys, *ctx.numbers = rest
        ctx.save_for_backward(query, key, value, bias)
        output = _result(query, ctx.queries)
        _run(ctx, (query, key, value, bias), output, None, None, None, None, None)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias = inputs = ctx.saved_tensors
        for_bias = torch.zeros_like(bias) if ctx.needs_input_grad[3] else None
        gradients = _result(query, ctx.queries), _result(key, ctx.keys), _result(value, ctx.keys), for_bias
        _run(ctx, inputs, None, upstream.contiguous(), *gradients)
        return *gradients, *[None] * 5


def attend(
    states: tuple[Tensor, Tensor, Tensor],
    queries: Sequences,
    keys: Sequences,
    bias: Tensor | None,
    scale: float,
    rate: float,
) -> Tensor:
    """`states` are the query, key and value, each [tokens, heads, size]. `bias` is from `whole_tiles`."""
    kind = torch.bfloat16 if states[0].dtype == torch.bfloat16 else torch.float32
    query, key, value = (part.to(kind).contiguous() for part in states)
    if bias is not None and bias.requires_grad:  # each head needs a gradient of its own
        bias = bias.expand(query.shape[1], -1, -1).contiguous()
    seed = int(torch.randint(1 << 31, ())) if rate else 0
    return _Attend.apply(query, key, value, bias, queries, keys, float(scale), float(rate), seed)
