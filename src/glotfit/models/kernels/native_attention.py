"""Attention over packed rows on a CPU, with the kernel in native_attention.c.

In torch this is a dozen small operations for each row, with copies between them and masks to store.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native
from glotfit.models.sequences import Sequences

_WIDEST_TILE = 32  # the kernel's TILE_COLUMNS, on the processor with the widest vectors


class _Job(NamedTuple):
    """What the forward and the backward pass share, beside the tensors."""

    queries: Sequences
    keys: Sequences
    scale: float
    dropout_p: float
    seed: int  # of the dropout mask


@cache
def kernel() -> ctypes.CDLL | None:
    """The compiled kernel, or None where it cannot be built."""
    return native.compiled("native_attention", "-O3")


def pad_bias(bias: Tensor) -> Tensor:
    """[heads or 1, query length, key length] in fp32, with the keys padded to whole tiles."""
    padding = -bias.shape[-1] % _WIDEST_TILE
    return F.pad(bias.float(), (0, padding)).contiguous()


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    queries: Sequences,
    keys: Sequences,
    scale: float,
    dropout_p: float,
) -> Tensor:
    """`query`, `key`, `value` and the result are [tokens, heads, head_size]. `bias` is from `pad_bias`."""
    dtype = torch.bfloat16 if query.dtype == torch.bfloat16 else torch.float32
    query, key, value = (_readable(states, dtype) for states in (query, key, value))
    if bias is not None and bias.requires_grad:  # each head needs a gradient of its own
        bias = bias.expand(query.shape[1], -1, -1).contiguous()
    seed = int(torch.randint(1 << 31, ())) if dropout_p else 0
    job = _Job(queries, keys, float(scale), float(dropout_p), seed)
    if torch.is_grad_enabled():
        return _Attend.apply(query, key, value, bias, job)
    return _forward(job, query, key, value, bias)


def _readable(states: Tensor, dtype: torch.dtype) -> Tensor:
    """The kernel takes any distance between tokens, so a slice of a wider product needs no copy."""
    if states.dtype == dtype and states.stride()[1:] == (states.shape[2], 1):
        return states
    return states.to(dtype).contiguous()


def _forward(job: _Job, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    output = _result_like(query, job.queries)
    _call_kernel(job, query, key, value, bias, output=output)
    return output


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, job: _Job
    ) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(query, key, value, bias)
        return _forward(job, query, key, value, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias = ctx.saved_tensors
        gradients = (
            _result_like(query, ctx.job.queries),
            _result_like(key, ctx.job.keys),
            _result_like(value, ctx.job.keys),
            torch.zeros_like(bias) if ctx.needs_input_grad[3] else None,
        )
        _call_kernel(ctx.job, query, key, value, bias, None, grad_output.contiguous(), gradients)
        return *gradients, None


def _result_like(states: Tensor, rows: Sequences) -> Tensor:
    """For the kernel to fill. It leaves out the filler tokens, so those are zeroed here."""
    result = states.new_empty(states.shape)
    if states.shape[0] > rows.tokens:
        result[rows.tokens :] = 0
    return result


def _call_kernel(
    job: _Job,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor | None,
    grad_output: Tensor | None = None,
    gradients: tuple[Tensor | None, ...] = (None, None, None, None),
) -> None:
    """Fill `output`. Or, given `grad_output`, fill the `gradients` of the query, key, value and bias."""
    bias_head_stride = 0  # all heads read one bias
    bias_row_stride = 0
    if bias is not None:
        bias_row_stride = bias.stride(1)
        if len(bias) > 1:
            bias_head_stride = bias.stride(0)
    _, heads, head_size = query.shape
    is_bf16 = int(query.dtype == torch.bfloat16)
    sizes = len(job.keys), heads, head_size, is_bf16, job.keys.padded_length
    numbers = job.scale, job.dropout_p, job.seed
    states = query, key, value, query.stride(0), key.stride(0), value.stride(0)
    inputs = job.queries.bounds, job.keys.bounds, *states, bias, bias_head_stride, bias_row_stride
    out_of_memory = native.call(
        kernel(), "attend", *sizes, *numbers, *inputs, output, grad_output, *gradients
    )
    if out_of_memory:
        raise torch.OutOfMemoryError
