"""The gradient of one global batch, the same however it is cut into micro-batches and processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from glotfit.engine.batching import Piece, divide
from glotfit.engine.buckets import Buckets
from glotfit.engine.learner import Learner
from glotfit.plan import Batch
from glotfit.tasks.base import Task


class TooLarge(Exception):
    """A process ran out of memory, and all of them have given up the step."""


@contextmanager
def _together(learner: Learner) -> Iterator[None]:
    """Encloses work in which the processes do not wait for one another."""
    failed = False
    try:
        yield
    except torch.OutOfMemoryError:
        if not learner.can_repeat:
            raise
        failed = True  # raised below, once the traceback has let go of the activations
    if learner.can_repeat and learner.runtime.group.any(failed):
        raise TooLarge


def accumulate(
    task: Task, learner: Learner, batch: Batch, step: int, budget: int, buckets: Buckets | None = None
) -> Tensor:
    """Leave the gradient of the batch's mean loss in the parameters, and return that loss."""
    runtime, group, count = learner.runtime, learner.runtime.group, task.count(batch)
    layout, padded = runtime.training_layout(buckets), not task.predictor.fast_path
    if buckets:
        pieces = buckets.cut(batch.tokens)
    else:
        pieces = divide(batch.tokens, budget, padded, group.rank, group.size)
        if task.coupled and len(pieces) > 1:
            # The gradients now exist beside each piece's activations, so leave them room.
            pieces = divide(batch.tokens, budget * 2 // 3, padded, group.rank, group.size)

    def forward(number: int, piece: Piece) -> Tensor:
        runtime.seed(learner.settings.seed, step, group.rank, number)
        with runtime.autocast():
            return task.forward(learner.module, batch, batch.rows[piece.positions], layout).float()

    # A coupled loss needs all outputs at once. Find them without keeping activations, take the loss's
    # gradient with respect to them, and replay each piece with the same dropout to pass it on.
    cached: Tensor | None = None
    total = torch.zeros(()).to(runtime.device)
    if task.coupled and (len(pieces) > 1 or group.size > 1):
        with _together(learner), torch.no_grad():
            parts = [forward(number, piece) for number, piece in enumerate(pieces)]
        outputs = parts[0].new_zeros(len(batch.rows), *parts[0].shape[1:])
        for piece, part in zip(pieces, parts, strict=True):
            if not piece.filler:
                outputs[piece.positions] = part
        total = task.loss(group.sum(outputs).requires_grad_(), batch.rows) / count
        (cached,) = torch.autograd.grad(total, outputs)

    def loss_of(number: int, piece: Piece) -> Tensor:
        outputs = forward(number, piece)
        if piece.filler:
            return outputs.sum() * 0
        if cached is not None:
            return (outputs * cached[piece.positions]).sum()
        losses = task.loss(outputs, batch.rows[piece.positions])
        if piece.real is None:
            loss = losses.sum() / count
        else:
            weights = (np.arange(len(losses)) < piece.real) / count
            loss = (losses * layout.put(weights.astype(np.float32))).sum()
        total.add_(loss.detach())
        return loss

    # Only the last backward pass exchanges gradients, so up to there a step can be given up.
    with ExitStack() as last_pass:
        with _together(learner):
            for number, piece in enumerate(pieces[:-1]):
                with learner.accumulating(last=False):
                    learner.backward(loss_of(number, piece))
            last_pass.enter_context(learner.accumulating(last=True))
            loss = loss_of(len(pieces) - 1, pieces[-1])
        with _together(learner) if group.size == 1 else ExitStack():
            learner.backward(loss)
    return total.detach() if cached is not None else group.sum(total)
