"""The gradient of one global batch, the same however it is cut into micro-batches and processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from glotfit.engine.batching import Buckets, MicroBatch, divide
from glotfit.engine.learner import Learner
from glotfit.engine.memory import is_out_of_memory
from glotfit.engine.task import Task
from glotfit.models.packed.products import multiplying_in
from glotfit.models.sequences import to_device
from glotfit.models.shared_state import TORCH_STATE_LOCK
from glotfit.plan import Batch


class TooLarge(Exception):
    """A process ran out of memory, and all of them have given up the step."""


def accumulate(
    task: Task, learner: Learner, batch: Batch, step: int, budget: int, buckets: Buckets | None = None
) -> Tensor:
    """Leave the gradient of the batch's mean loss in the parameters, and return that loss."""
    # Dropout follows from the seed only if no other thread draws in between.
    with TORCH_STATE_LOCK, multiplying_in(learner.products):
        return _Accumulation(task, learner, batch, step, budget, buckets).run()


class _Accumulation:
    """The forward and backward passes of one step in one process."""

    def __init__(
        self, task: Task, learner: Learner, batch: Batch, step: int, budget: int, buckets: Buckets | None
    ) -> None:
        self.task = task
        self.learner = learner
        self.batch = batch
        self.step = step
        self.runtime = learner.runtime
        self.group = learner.runtime.group
        self.layout = self.runtime.training_layout(buckets)
        self.count = task.count(batch)
        self.micro_batches = buckets.cut(batch.tokens) if buckets else self._divide(budget)
        self.mean_loss = to_device(np.zeros((), np.float32), self.runtime.device)
        self.cached_gradient: Tensor | None = None  # of the loss, with respect to all the batch's outputs

    def run(self) -> Tensor:
        is_split = len(self.micro_batches) > 1 or self.group.size > 1
        if self.task.needs_grad_cache and is_split:
            self._cache_output_gradient()
            self._backward_passes()
            return self.mean_loss  # every process has computed all of it
        self._backward_passes()
        return self.group.sum(self.mean_loss)

    def _divide(self, budget: int) -> list[MicroBatch]:
        padded = not self.task.predictor.torch_backend.fast_path
        micro_batches = divide(self.batch.tokens, budget, padded, self.group.rank, self.group.size)
        if self.task.needs_grad_cache and len(micro_batches) > 1:
            # The gradients will exist beside each micro-batch's activations, so leave memory for them.
            return divide(self.batch.tokens, budget * 2 // 3, padded, self.group.rank, self.group.size)
        return micro_batches

    def _cache_output_gradient(self) -> None:
        """GradCache. A contrastive loss needs all outputs at once, so find them first without activations.

        Each micro-batch is then replayed, with the same dropout, to pass on its part of the gradient.
        """
        with self._agreeing_on_out_of_memory(), torch.no_grad():
            parts = [self._forward(index) for index in range(len(self.micro_batches))]
        outputs = parts[0].new_zeros(len(self.batch.rows), *parts[0].shape[1:])
        for micro_batch, part in zip(self.micro_batches, parts, strict=True):
            if not micro_batch.filler:
                outputs[self._positions(micro_batch)] = part
        self.group.sum(outputs)  # each process has filled in its own rows

        loss = self.task.loss(outputs.requires_grad_(), self.batch.rows) / self.count
        (self.cached_gradient,) = torch.autograd.grad(loss, outputs)
        self.mean_loss = loss.detach()

    def _backward_passes(self) -> None:
        """Only the last backward pass exchanges gradients, so up to there a step can be given up."""
        last = len(self.micro_batches) - 1
        with ExitStack() as last_pass:
            with self._agreeing_on_out_of_memory():
                for index in range(last):
                    with self.learner.accumulating(last=False):
                        self.learner.backward(self._loss(index))
                last_pass.enter_context(self.learner.accumulating(last=True))
                loss = self._loss(last)
            # A lone process has nobody to leave waiting in the exchange.
            with self._agreeing_on_out_of_memory() if self.group.size == 1 else nullcontext():
                self.learner.backward(loss)

    def _positions(self, micro_batch: MicroBatch) -> Tensor:
        """Indexing by the array itself would wait for the device."""
        return to_device(np.ascontiguousarray(micro_batch.positions), self.runtime.device)

    def _forward(self, index: int) -> Tensor:
        rows = self.batch.rows[self.micro_batches[index].positions]
        self.runtime.seed(self.learner.settings.seed, self.step, self.group.rank, index)
        with self.runtime.autocast():
            return self.task.forward(self.learner.module, self.batch, rows, self.layout).float()

    def _loss(self, index: int) -> Tensor:
        """A number whose gradient is this micro-batch's part of the mean loss's."""
        micro_batch = self.micro_batches[index]
        outputs = self._forward(index)
        if micro_batch.filler:
            return outputs.sum() * 0
        if self.cached_gradient is not None:
            return (outputs * self.cached_gradient[self._positions(micro_batch)]).sum()

        losses = self.task.loss(outputs, self.batch.rows[micro_batch.positions])
        if micro_batch.real_rows is None:
            loss = losses.sum() / self.count
        else:
            # Weights, and not a slice, so that the shapes stay the same.
            weights = np.zeros(len(losses), np.float32)
            weights[: micro_batch.real_rows] = 1 / self.count
            loss = (losses * self.layout.put(weights)).sum()
        self.mean_loss.add_(loss.detach())
        return loss

    @contextmanager
    def _agreeing_on_out_of_memory(self) -> Iterator[None]:
        """If any process runs out of memory within the block, raise TooLarge in all of them.

        The block must not make the processes wait for one another.
        """
        if not self.learner.can_repeat:
            yield
            return
        failed = False
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            failed = True  # raised below, once the traceback has let go of the activations
        if self.group.any(failed):
            raise TooLarge
