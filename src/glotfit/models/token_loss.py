"""Cross-entropy over a vocabulary, a chunk of tokens at a time, so that the full logits never exist."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK_LOGITS = 1 << 23
LEAST_CHUNK_TOKENS = 256  # fewer would multiply slowly


def _log_probabilities(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    size = max(LEAST_CHUNK_TOKENS, CHUNK_LOGITS * (1 if hidden.is_cpu else 8) // len(weight))
    for start in range(0, len(hidden), size):
        part = slice(start, start + size)
        yield part, F.linear(hidden[part], weight, bias).float().log_softmax(-1)


def token_losses(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """[tokens] negative log-likelihoods, for scoring."""
    chunks = _log_probabilities(hidden, weight, bias)
    return torch.cat([F.nll_loss(logs, labels[part], reduction="none") for part, logs in chunks])


class _SummedLoss(torch.autograd.Function):
    """Finds each chunk's gradient in the forward pass, while its logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
    ) -> Tensor:
        _, wants_weight, wants_bias, *_ = ctx.needs_input_grad
        total, for_hidden = torch.zeros((), device=hidden.device), torch.empty_like(hidden)
        for_weight = torch.zeros_like(weight) if wants_weight else None
        for_bias = torch.zeros_like(bias) if bias is not None and wants_bias else None
        for part, logs in _log_probabilities(hidden, weight, bias):
            total += (1 - smoothing) * F.nll_loss(logs, labels[part], reduction="sum")
            if smoothing:
                total -= smoothing * logs.mean(-1).sum()
            # The gradient of the logits is the probabilities less the smoothed target.
            errors = logs.exp_().sub_(smoothing / len(weight)) if smoothing else logs.exp_()
            errors.scatter_add_(1, labels[part, None], errors.new_full((len(errors), 1), smoothing - 1))
            for_hidden[part] = errors @ weight
            if for_weight is not None and torch.is_autocast_enabled(hidden.device.type):
                for_weight += errors.T @ hidden[part]
            elif for_weight is not None:
                for_weight.addmm_(errors.T, hidden[part])
            if for_bias is not None:
                for_bias += errors.sum(0)
        ctx.gradients = for_hidden, for_weight, for_bias
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if gradient is None else gradient.mul_(upstream) for gradient in gradients), None, None


def summed_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float = 0.0
) -> Tensor:
    """The loss of `hidden` [tokens, width] under the output layer `weight` [vocabulary, width]."""
    return _SummedLoss.apply(hidden, weight, bias, labels, smoothing)
