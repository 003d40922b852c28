"""Training an LSTM in bf16 with the kernel in native_lstm.c, which is compiled on first use.

torch's own kernel repacks the weights and adds to their gradient in every step of the sequence. Here they
are packed once, and their gradient is one product over the whole sequence.
"""

import ctypes
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native
from glotfit.models.packed.dropout import dropout

_TILE_LANES, _TILE_COLUMNS = 4, 64


@cache
def kernel() -> ctypes.CDLL | None:
    """None without the instructions or a compiler, and with AMX, which torch's own kernel uses."""
    if {"avx512_bf16", "amx_bf16"} & native.cpu_features() != {"avx512_bf16"}:
        return None
    return native.compiled("native_lstm", "-O2", "-mavx512f", "-mavx512bf16", "-mfma")


def fits(lstm: Any) -> bool:
    return lstm.hidden_size % _TILE_COLUMNS == 0 and kernel() is not None


def _floats(*shape: int) -> Tensor:
    """Aligned fp32, whatever torch's defaults have been set to."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _panels(weights: Tensor) -> Tensor:
    """[columns, depth] to [columns / 64, depth / 2, 64, 2], the order in which the kernel reads them."""
    pairs = weights.contiguous().view(torch.int32)
    return pairs.view(-1, _TILE_COLUMNS, pairs.shape[1]).mT.contiguous()


class _Layer(torch.autograd.Function):
    """`inputs` is [time, lanes, width]. `weights` is [4 x size, depth], over the state, the input and ones.

    No gradient flows into or out of the state, as truncated back-propagation wants.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        (steps, lanes, width), size, depth = inputs.shape, hidden.shape[1], weights.shape[1]
        seen = weights.new_empty(steps + 1, lanes, depth)  # what the weights multiply in each step
        seen[0, :, :size], seen[:-1, :, size : size + width], seen[:, :, size + width :] = hidden, inputs, 1
        tape = _floats(steps + 1, size // 16, lanes, 5, 16)  # four gates and the cell
        tape[0, :, :, 4] = cell.view(lanes, -1, 16).transpose(0, 1)
        by_unit = weights.view(4, -1, 16, depth).transpose(0, 1).reshape(-1, depth)
        native.call(kernel(), "forward", steps, lanes, size, depth, _panels(by_unit), seen, tape)
        ctx.save_for_backward(weights, seen, tape)
        ctx.width = width
        state = seen[-1, :, :size].float(), tape[-1, :, :, 4].transpose(0, 1).reshape(lanes, size)
        ctx.mark_non_differentiable(*state)
        return seen[1:, :, :size], *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights, seen, tape = ctx.saved_tensors
        steps, lanes, size = upstream[0].shape
        from_above = upstream[0].to(weights.dtype).contiguous()
        errors = weights.new_empty(steps + 1, lanes, 4 * size)  # of the gates, before they are squashed
        errors[-1] = 0
        panels, for_cells = _panels(weights[:, :size].T), _floats(lanes, size).zero_()
        native.call(kernel(), "backward", steps, lanes, size, panels, tape, from_above, for_cells, errors)
        errors = errors[:-1].flatten(0, 1)
        for_inputs = errors @ weights[:, size : size + ctx.width].contiguous()
        return for_inputs.view(steps, lanes, -1), errors.T @ seen[:-1].flatten(0, 1), None, None


def native_lstm(lstm: Any, inputs: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
    """What the `nn.LSTM` would give for `lstm(inputs, state)`."""
    lanes, after = inputs.shape[1], []
    spare = -lanes % _TILE_LANES
    inputs, hidden, cell = (F.pad(part, (0, 0, 0, spare)) if spare else part for part in (inputs, *state))
    for layer, (from_input, from_hidden, bias, other_bias) in enumerate(lstm.all_weights):
        weights = torch.cat([from_hidden, from_input, (bias + other_bias)[:, None]], 1).bfloat16()
        weights = F.pad(weights, (0, weights.shape[1] % 2))
        inputs = dropout(inputs, lstm.dropout * lstm.training) if layer else inputs
        inputs, *parts = _Layer.apply(inputs, weights, hidden[layer], cell[layer])
        after.append(parts)
    outputs = inputs[:, :lanes] if spare else inputs
    return outputs, tuple(torch.stack(part)[:, :lanes] for part in zip(*after, strict=True))
