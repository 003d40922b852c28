"""An LSTM for training on a CPU, where it is faster than torch's own.

Two things make it so. Lanes are the last axis, so each step multiplies the weights as they lie in memory
by a narrow matrix; the other way round, BLAS repacks all the weights in every step. And the weights'
gradient is one product over the whole sequence.
"""

from typing import Any

import torch
from torch import Tensor

from glotfit.models.dropout import dropout

_through_sigmoid = torch.ops.aten.sigmoid_backward.grad_input
_through_tanh = torch.ops.aten.tanh_backward.grad_input


def _multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    if left.dtype == out.dtype:
        torch.mm(left, right, out=out)
    else:
        out.copy_(left @ right)


class _Layer(torch.autograd.Function):
    """`inputs` is [time, lanes, width]. `weights` is [4 x hidden, width + hidden + 1], with the bias last.

    Products have the precision of `weights`, and the rest is fp32. No gradient flows into or out of the
    state, as truncated back-propagation wants.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weights: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        (steps, lanes, width), size = inputs.shape, hidden.shape[1]
        seen = weights.new_ones(steps + 1, width + size + 1, lanes)  # what the weights multiply in each step
        gates, cells = cell.new_empty(steps, 4, size, lanes), cell.new_empty(steps + 1, size, lanes)
        squashed, hiddens = cell.new_empty(steps, size, lanes), seen[:, width:-1]
        seen[:-1, :width], hiddens[0], cells[0] = inputs.mT, hidden.T, cell.T
        for step, own in enumerate(gates):
            _multiply(weights, seen[step], own.view(-1, lanes))
            (admit, keep), new, show = own[:2].sigmoid_(), own[2].tanh_(), own[3].sigmoid_()
            torch.mul(keep, cells[step], out=cells[step + 1]).addcmul_(admit, new)
            torch.mul(show, torch.tanh(cells[step + 1], out=squashed[step]), out=hiddens[step + 1])
        ctx.save_for_backward(weights, seen, gates, cells, squashed)
        state = hiddens[-1].T.to(cell, copy=True), cells[-1].T.clone()
        ctx.mark_non_differentiable(*state)
        return cell.new_empty(steps, lanes, size).copy_(hiddens[1:].mT), *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights, seen, gates, cells, squashed = ctx.saved_tensors
        steps, _, size, lanes = gates.shape
        backwards, from_above = weights[:, :-1].T.contiguous(), upstream[0].mT.contiguous()
        for_seen = cells.new_zeros(steps + 1, len(backwards), lanes)
        errors, error = weights.new_empty(steps, lanes, 4 * size), torch.empty_like(gates[0])
        for_cell, passed = cells.new_zeros(2, size, lanes)
        for step in reversed(range(steps)):
            admit, keep, new, show = gates[step]
            for_hidden = for_seen[step + 1, -size:].add_(from_above[step])
            for_cell += _through_tanh(for_hidden * show, squashed[step], grad_input=passed)
            _through_sigmoid(for_cell * new, admit, grad_input=error[0])
            _through_sigmoid(for_cell * cells[step], keep, grad_input=error[1])
            _through_tanh(for_cell * admit, new, grad_input=error[2])
            _through_sigmoid(for_hidden * squashed[step], show, grad_input=error[3])
            for_cell *= keep
            stacked = error.view(-1, lanes).to(weights.dtype)
            _multiply(backwards, stacked, for_seen[step])
            errors[step] = stacked.T
        return for_seen[:-1, :-size].mT, errors.flatten(0, 1).T @ seen[:-1].mT.flatten(0, 1), None, None


def lane_lstm(lstm: Any, inputs: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
    """What the `nn.LSTM` would give for `lstm(inputs, state)`."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    after = []
    for layer, (from_input, from_hidden, bias, other_bias) in enumerate(lstm.all_weights):
        weights = torch.cat([from_input, from_hidden, (bias + other_bias)[:, None]], 1).to(dtype)
        inputs = dropout(inputs, lstm.dropout * lstm.training) if layer else inputs
        inputs, *parts = _Layer.apply(inputs, weights, state[0][layer], state[1][layer])
        after.append(parts)
    return inputs, tuple(torch.stack(part) for part in zip(*after, strict=True))
