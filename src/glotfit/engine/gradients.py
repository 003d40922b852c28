"""The gradient of one global batch, the same however it is cut into micro-batches and processes."""

import torch
from torch import Tensor

from glotfit.engine.batching import Piece, divide
from glotfit.engine.learner import Learner
from glotfit.engine.runtime import seed_torch
from glotfit.plan import Batch
from glotfit.task import Task


def accumulate(task: Task, learner: Learner, batch: Batch, step: int, budget: int) -> float:
    """Leave the gradient of the batch's mean loss in the parameters, and return that loss."""
    runtime, group = learner.runtime, learner.runtime.group
    pieces = divide(batch.tokens, budget, not task.predictor.fast_path, group.rank, group.size)
    count = task.count(batch)

    def forward(number: int, piece: Piece) -> Tensor:
        seed_torch(learner.settings.seed, step, group.rank, number)
        with runtime.autocast():
            return task.forward(learner.module, batch, batch.rows[piece.positions], runtime.device).float()

    # A coupled loss needs all outputs at once. Find them without keeping activations, take the loss's
    # gradient with respect to them, and replay each piece with the same dropout to pass it on.
    cached: Tensor | None = None
    total = torch.zeros((), device=runtime.device)
    if task.coupled and (len(pieces) > 1 or group.size > 1):
        with torch.no_grad():
            parts = [forward(number, piece) for number, piece in enumerate(pieces)]
        outputs = parts[0].new_zeros(len(batch.rows), *parts[0].shape[1:])
        for piece, part in zip(pieces, parts, strict=True):
            if not piece.filler:
                outputs[piece.positions] = part
        total = task.loss(group.sum(outputs).requires_grad_(), batch.rows) / count
        (cached,) = torch.autograd.grad(total, outputs)

    for number, piece in enumerate(pieces):
        with learner.accumulating(last=number == len(pieces) - 1):
            outputs = forward(number, piece)
            if piece.filler:
                loss = outputs.sum() * 0
            elif cached is not None:
                loss = (outputs * cached[piece.positions]).sum()
            else:
                loss = task.loss(outputs, batch.rows[piece.positions]) / count
                total += loss.detach()
            learner.backward(loss)
    return (total if cached is not None else group.sum(total)).item()
