"""Cross-entropy over a vocabulary, a chunk of tokens at a time, so that the full logits never exist.

`hidden` is [tokens, width] and `labels` is [tokens]. The output layer is `weight`, [vocabulary, width],
with `bias`, [vocabulary]. Its products are never in 8 bits, which would round most probabilities to zero.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.packed.precision import round_up_tokens, to_autocast_dtype
from glotfit.models.packed.products import float_linear

CHUNK_LOGITS = 1 << 25  # on a CPU; other devices take twice as many
LEAST_CHUNK_TOKENS = 256  # fewer would multiply slowly
CACHED_LOGITS = 1 << 19  # a CPU takes the softmax of this many at a time, within its cache


def token_losses(hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """[tokens] negative log-likelihoods, for scoring."""
    losses = []
    for chunk, _, logits in _chunks(hidden, weight, bias):
        for _, log_probs, block_labels in _blocks(logits, labels[chunk]):
            losses.append(F.nll_loss(log_probs, block_labels, reduction="none"))
    return torch.cat(losses)


def summed_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_smoothing: float = 0.0,
    is_token: Tensor | None = None,
) -> Tensor:
    """The sum of the tokens' losses, for training. Where `is_token`, [tokens], is false, nothing counts."""
    return _SummedLoss.apply(hidden, weight, bias, labels, label_smoothing, is_token)


def softmax_block_rows(logits: Tensor) -> int:
    """How many rows of [tokens, vocabulary] logits to take the softmax of at a time."""
    if not logits.is_cpu:
        return len(logits)
    return max(torch.get_num_threads(), CACHED_LOGITS // logits.shape[1])


class _SummedLoss(torch.autograd.Function):
    """Finds each chunk's gradient in the forward pass, so that its logits need not be kept."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        smoothing: float,
        is_token: Tensor | None,
    ) -> Tensor:
        _, weight_needs_grad, bias_needs_grad, *_ = ctx.needs_input_grad
        loss = torch.zeros((), device=hidden.device)
        grad_hidden = torch.empty_like(hidden)
        grad_weight = None
        grad_bias = torch.zeros_like(bias) if bias is not None and bias_needs_grad else None
        cast_weight = to_autocast_dtype(weight)

        for chunk, inputs, logits in _chunks(hidden, cast_weight, bias):
            first = chunk.start
            for block, log_probs, block_labels in _blocks(logits, labels[chunk]):
                counts = None if is_token is None else is_token[first : first + len(block), None]
                first += len(block)
                if counts is not None:
                    log_probs.mul_(counts)
                loss += (1 - smoothing) * F.nll_loss(log_probs, block_labels, reduction="sum")
                if smoothing:
                    loss -= smoothing * log_probs.mean(-1).sum()
                grad_block = _to_logit_gradient(log_probs, block_labels, smoothing)
                if counts is not None:
                    grad_block.mul_(counts)
                if grad_bias is not None:
                    grad_bias += grad_block.sum(0)
                block.copy_(grad_block)

            grad_logits = logits  # overwritten block by block
            grad_hidden[chunk] = float_linear(grad_logits, cast_weight.T)[: len(labels[chunk])]
            if weight_needs_grad:
                # Filler tokens are zeros, so they add nothing.
                grad_of_chunk = float_linear(grad_logits.T, inputs.T)
                if grad_weight is None:
                    grad_weight = grad_of_chunk.to(weight.dtype)
                else:
                    grad_weight.add_(grad_of_chunk)

        ctx.gradients = grad_hidden, grad_weight, grad_bias
        return loss

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        ctx.gradients = None  # so that autograd can take them over without a copy
        for gradient in gradients:
            if gradient is not None:
                gradient.mul_(grad_loss)
        return *gradients, None, None, None


def _to_logit_gradient(log_probs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Turn [tokens, vocabulary] log-probabilities, in place, into the probabilities less the target."""
    gradient = log_probs.exp_()
    if smoothing:
        gradient.sub_(smoothing / gradient.shape[1])
    at_labels = gradient.new_full((len(labels), 1), smoothing - 1)
    return gradient.scatter_add_(1, labels[:, None], at_labels)


def _chunks(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each chunk's range of tokens, its inputs and its logits. The last two may end in filler tokens."""
    most_logits = CHUNK_LOGITS if hidden.is_cpu else 2 * CHUNK_LOGITS
    most_tokens = most_logits // len(weight)
    size = max(LEAST_CHUNK_TOKENS, most_tokens // 64 * 64)
    for start in range(0, len(hidden), size):
        chunk = slice(start, start + size)
        inputs = round_up_tokens(to_autocast_dtype(hidden[chunk]))
        yield chunk, inputs, float_linear(inputs, weight, bias)


def _blocks(logits: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Views of a chunk's logits, each with its log-probabilities in fp32 and its labels."""
    size = softmax_block_rows(logits)
    for block, block_labels in zip(logits[: len(labels)].split(size), labels.split(size), strict=True):
        yield block, block.float().log_softmax(-1), block_labels
