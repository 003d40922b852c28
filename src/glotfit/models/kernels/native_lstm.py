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

_TILE_STREAMS = 4
_TILE_COLUMNS = 64
_VECTOR = 16  # floats in a register, and so the hidden units in a block
_GATES = 4  # input, forget, cell and output
_CELL_STATE = _GATES  # its place on the tape, after the gates


@cache
def kernel() -> ctypes.CDLL | None:
    """None without the instructions or a compiler, and with AMX, which torch's own kernel uses."""
    features = native.cpu_features()
    if "avx512_bf16" not in features or "amx_bf16" in features:
        return None
    return native.compiled("native_lstm", "-O2", "-mavx512f", "-mavx512bf16", "-mfma")


def fits(lstm: Any) -> bool:
    """Whether the kernel can run this `nn.LSTM` here."""
    return lstm.hidden_size % _TILE_COLUMNS == 0 and kernel() is not None


def native_lstm(lstm: Any, inputs: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
    """What the `nn.LSTM` would give for `lstm(inputs, state)`. `inputs` is [time, streams, width]."""
    hidden, cell = state  # each [layers, streams, hidden_size]
    streams = inputs.shape[1]
    filler_streams = -streams % _TILE_STREAMS
    if filler_streams:
        inputs, hidden, cell = (F.pad(part, (0, 0, 0, filler_streams)) for part in (inputs, hidden, cell))

    last_hiddens = []
    last_cells = []
    for layer, (weight_ih, weight_hh, bias_ih, bias_hh) in enumerate(lstm.all_weights):
        weights = torch.cat([weight_hh, weight_ih, (bias_ih + bias_hh)[:, None]], 1).bfloat16()
        weights = F.pad(weights, (0, weights.shape[1] % 2))  # the kernel multiplies pairs
        if layer > 0 and lstm.training:
            inputs = dropout(inputs, lstm.dropout)
        inputs, last_hidden, last_cell = _Layer.apply(inputs, weights, hidden[layer], cell[layer])
        last_hiddens.append(last_hidden)
        last_cells.append(last_cell)

    outputs = inputs[:, :streams] if filler_streams else inputs
    return outputs, (torch.stack(last_hiddens)[:, :streams], torch.stack(last_cells)[:, :streams])


class _Layer(torch.autograd.Function):
    """`inputs` is [time, streams, width], and `hidden` and `cell` are [streams, size].

    `weights` is [4 x size, depth]. Its columns multiply the hidden state, the input, and ones for the bias.
    No gradient flows into or out of the state, as truncated back-propagation wants.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        steps, streams, width = inputs.shape
        size = hidden.shape[1]
        depth = weights.shape[1]

        # What the weights multiply in each step. The kernel fills in the hidden states after the first.
        operands = weights.new_empty(steps + 1, streams, depth)
        operands[0, :, :size] = hidden
        operands[:-1, :, size : size + width] = inputs
        operands[:, :, size + width :] = 1
        # What the backward pass needs of each step: the gates and the cell state, in blocks of units.
        tape = _empty_fp32(steps + 1, size // _VECTOR, streams, _GATES + 1, _VECTOR)
        tape[0, :, :, _CELL_STATE] = cell.view(streams, -1, _VECTOR).transpose(0, 1)
        # With a block's four gates side by side, one tile of products holds all that its units need.
        by_block = weights.view(_GATES, -1, _VECTOR, depth).transpose(0, 1).reshape(-1, depth)
        native.call(kernel(), "forward", steps, streams, size, depth, _panels(by_block), operands, tape)

        ctx.save_for_backward(weights, operands, tape)
        ctx.width = width
        last_hidden = operands[-1, :, :size].float()
        last_cell = tape[-1, :, :, _CELL_STATE].transpose(0, 1).reshape(streams, size)
        ctx.mark_non_differentiable(last_hidden, last_cell)
        return operands[1:, :, :size], last_hidden, last_cell

    @staticmethod
    def backward(ctx: Any, *grad_results: Tensor) -> tuple[Tensor | None, ...]:
        weights, operands, tape = ctx.saved_tensors
        grad_outputs = grad_results[0].to(weights.dtype).contiguous()
        steps, streams, size = grad_outputs.shape

        # Of the gates before their sigmoid or tanh. Nothing comes back from beyond the last step.
        grad_gates = weights.new_empty(steps + 1, streams, _GATES * size)
        grad_gates[-1] = 0
        grad_cells = _empty_fp32(streams, size).zero_()
        panels = _panels(weights[:, :size].T)
        arrays = panels, tape, grad_outputs, grad_cells, grad_gates
        native.call(kernel(), "backward", steps, streams, size, *arrays)

        grad_gates = grad_gates[:-1].flatten(0, 1)  # [time x streams, 4 x size]
        grad_inputs = grad_gates @ weights[:, size : size + ctx.width].contiguous()
        grad_weights = grad_gates.T @ operands[:-1].flatten(0, 1)
        return grad_inputs.view(steps, streams, -1), grad_weights, None, None


def _empty_fp32(*shape: int) -> Tensor:
    """Aligned fp32 on the CPU, whatever torch's defaults have been set to."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _panels(weights: Tensor) -> Tensor:
    """[columns, depth] to [columns / 64, depth / 2, 64, 2], the order in which the kernel reads them."""
    pairs = weights.contiguous().view(torch.int32)  # two bf16 in each
    return pairs.view(-1, _TILE_COLUMNS, pairs.shape[1]).mT.contiguous()
