"""Cross-entropy over a vocabulary, a chunk of tokens at a time, so that the full logits never exist."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.sequences import narrowed, rounded

CHUNK_LOGITS = 1 << 25
LEAST_CHUNK_TOKENS = 256  # fewer would multiply slowly
CACHED_LOGITS = 1 << 19  # a CPU takes the softmax of this many at a time, within its cache


def _chunks(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """The tokens, the inputs and the logits of each chunk. The last two may end in spare tokens."""
    size = max(LEAST_CHUNK_TOKENS, CHUNK_LOGITS * (1 if hidden.is_cpu else 2) // len(weight) // 64 * 64)
    for start in range(0, len(hidden), size):
        inputs = rounded(narrowed(hidden[start : start + size]))
        yield slice(start, start + size), inputs, F.linear(inputs, weight, bias)


def rows_in_cache(logits: Tensor) -> int:
    return max(torch.get_num_threads(), CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)


def _blocks(logits: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Views of the logits, their log-probabilities in fp32, and their labels."""
    size = rows_in_cache(logits)
    for block, own in zip(logits[: len(labels)].split(size), labels.split(size), strict=True):
        yield block, block.float().log_softmax(-1), own


def token_losses(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """[tokens] negative log-likelihoods, for scoring."""
    return torch.cat(
        [
            F.nll_loss(logs, own, reduction="none")
            for part, _, logits in _chunks(hidden, weight, bias)
            for _, logs, own in _blocks(logits, labels[part])
        ]
    )


class _SummedLoss(torch.autograd.Function):
    """Finds each chunk's gradient in the forward pass, and writes it over the chunk's logits."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
    ) -> Tensor:
        _, wants_weight, wants_bias, *_ = ctx.needs_input_grad
        total, for_hidden = torch.zeros((), device=hidden.device), torch.empty_like(hidden)
        for_weight, for_bias = None, torch.zeros_like(bias) if bias is not None and wants_bias else None
        narrow = narrowed(weight)
        for part, inputs, logits in _chunks(hidden, narrow, bias):
            for block, logs, own in _blocks(logits, labels[part]):
                total += (1 - smoothing) * F.nll_loss(logs, own, reduction="sum")
                if smoothing:
                    total -= smoothing * logs.mean(-1).sum()
                # The gradient of the logits is the probabilities less the smoothed target.
                errors = logs.exp_().sub_(smoothing / len(weight)) if smoothing else logs.exp_()
                errors.scatter_add_(1, own[:, None], errors.new_full((len(own), 1), smoothing - 1))
                if for_bias is not None:
                    for_bias += errors.sum(0)
                block.copy_(errors)
            for_hidden[part] = (logits @ narrow)[: len(labels[part])]
            if wants_weight:  # spare tokens are zeros, so they add nothing
                own = logits.T @ inputs
                for_weight = own.to(weight.dtype) if for_weight is None else for_weight.add_(own)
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
