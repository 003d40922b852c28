"""The one training loop."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import torch

from glotfit.engine import checkpoints
from glotfit.engine.batching import share
from glotfit.engine.gradients import TooLarge, accumulate
from glotfit.engine.learner import Learner, Tensors, assign
from glotfit.engine.optimizer import rate_factor
from glotfit.engine.process import Stop
from glotfit.engine.progress import Progress
from glotfit.events import Began, Evaluated, Event, Notice, Saved, Saving, Stepped
from glotfit.metrics.score import Score
from glotfit.plan import Batch
from glotfit.tasks.base import Evaluation, Task

# The schedule's horizon for the first step of a run that has only a time limit.
UNTIMED_HORIZON = 1000


class Loop:
    def __init__(
        self,
        task: Task,
        learner: Learner,
        folder: Path,
        validate: Callable[[], Evaluation] | None,
        best_by: Score,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.task, self.learner, self.settings, self.runtime = (
            task,
            learner,
            learner.settings,
            learner.runtime,
        )
        self.folder, self.validate, self.clock = folder, validate, clock
        self.best_by = best_by
        self.budget = self.runtime.token_budget(task.micro_batch_tokens)
        self.buckets = self.runtime.buckets(self.budget, self.settings.batch_size or 1)
        if self.buckets:
            self.buckets = self.buckets.settled(task.plan)
        task.carried = {name: state.to(self.runtime.device) for name, state in task.carried.items()}
        self.progress = Progress()
        self.best: Tensors | None = None
        self.best_evaluation: Evaluation | None = None  # if this process saw it
        self._saved = (0, 0)  # the step, and the evaluated step, of the newest checkpoint
        self._saved_at = self._ticked = 0.0

    def run(self) -> Iterator[Event]:
        """Train to the end. A signal saves a checkpoint and raises Stop."""
        yield from self._restore()
        progress, settings = self.progress, self.settings
        self._ticked = self.clock()
        horizon = progress.horizon(settings, self.task.plan)
        yield Began(progress.step, progress.evaluated_step, horizon)
        try:
            while True:
                # Evaluating comes first, so that a resumed run makes up for one that a signal cut short.
                ended = horizon is not None and progress.step >= horizon
                scheduled = ended or self._falls_due(settings.eval_every)
                late = progress.elapsed - progress.evaluated_at > settings.eval_minutes * 60
                if progress.step > progress.evaluated_step and (
                    scheduled or (late and not settings.eval_every)
                ):
                    yield from self._evaluate(scheduled)
                if not ended and settings.patience and progress.stale >= settings.patience:
                    yield Notice(
                        f"Stopping early: no better {settings.best_by} in {progress.stale} evaluations."
                    )
                    ended = True
                late = progress.elapsed - self._saved_at > settings.save_minutes * 60
                if ended or late or self._falls_due(settings.save_every):
                    yield from self._save()
                if ended:
                    return
                self.runtime.stop_if_signalled()
                yield from self._step(horizon or UNTIMED_HORIZON)
                horizon = progress.horizon(settings, self.task.plan)
        except Stop:
            yield from self._save()
            raise

    def _falls_due(self, every: int | None) -> bool:
        step, plan = self.progress.step, self.task.plan
        if every:
            return step % every == 0
        return plan.locate(step)[1] % (plan.interval or math.inf) == 0

    def _tick(self) -> None:
        """All processes go by the first one's clock, so they make the same decisions."""
        now = self.clock()
        self.progress.elapsed += self.runtime.group.first(now - self._ticked)
        self._ticked = now

    def _step(self, horizon: int) -> Iterator[Event]:
        progress, started = self.progress, self.clock()
        batch = self.task.plan.batch(progress.step)
        mean_loss = yield from self._gradient(batch)
        factor = rate_factor(progress.step, horizon, self.settings) * progress.plateau_factor
        loss, norm = self.learner.update(progress.step, factor, mean_loss)
        tokens, seconds = int(batch.tokens.sum()), self.clock() - started
        progress.step += 1
        progress.examples += len(batch.rows)
        progress.tokens += tokens
        progress.seconds += seconds
        self._tick()
        rate = (self.settings.lr or 0.0) * factor
        compilations = self.learner.compilations()
        yield Stepped(
            progress.step, horizon, batch.epoch + 1, loss, rate, norm, tokens, seconds, compilations
        )

    def _gradient(self, batch: Batch) -> Generator[Event, None, torch.Tensor]:
        """Running out of memory halves the micro-batch and repeats the step."""
        progress, carried = self.progress, self.task.carried
        before = {name: state.clone() for name, state in carried.items() if self.learner.can_repeat}
        while True:
            budget = max(1, self.budget >> progress.halvings)
            try:
                return accumulate(self.task, self.learner, batch, progress.step, budget, self.buckets)
            except TooLarge:
                if budget <= batch.tokens.min():
                    raise torch.OutOfMemoryError from None
            progress.halvings += 1
            self.learner.optimizer.zero_grad()
            assign(carried, before)
            torch.cuda.empty_cache()
            yield Notice(f"Out of memory. Repeating the step with micro-batches of {budget // 2:,} tokens.")

    def _evaluate(self, scheduled: bool) -> Iterator[Event]:
        if self.validate is None:
            return
        with self.learner.using_weights():
            evaluation = self.validate()
        self._tick()
        best = self.progress.judge(evaluation.scores["overall"], self.best_by, self.settings, scheduled)
        if best:
            self.best, self.best_evaluation = self.learner.snapshot(), evaluation
        yield Evaluated(self.progress.step, evaluation.scores, self.best_by, best, evaluation.samples)

    def _save(self) -> Iterator[Event]:
        progress = self.progress
        if self._saved == (progress.step, progress.evaluated_step):
            return
        yield Saving(progress.step)
        tensors = {**self.learner.state(), "carried": self._all_lanes()}
        if self.best and progress.best_step != progress.step:
            tensors["best"] = self.best
        if self.runtime.group.leads:
            checkpoints.save(
                self.folder, checkpoints.Checkpoint(progress, tensors), self.settings.keep_checkpoints
            )
        self._tick()
        self._saved, self._saved_at = (progress.step, progress.evaluated_step), progress.elapsed
        yield Saved(progress.step)

    def _all_lanes(self) -> Tensors:
        """The carried state, each lane from the process that ran it."""
        group, whole = self.runtime.group, {}
        for name, state in self.task.carried.items():
            mine = share(self.task.plan.batch(0).tokens, group.rank, group.size)
            whole[name] = torch.zeros(state.shape)
            whole[name][mine] = state.cpu()[mine]
            group.sum(whole[name])
        return whole

    def _restore(self) -> Iterator[Event]:
        for name, checkpoint in checkpoints.newest_first(self.folder):
            if checkpoint is None:
                yield Notice(
                    f"Checkpoint {name} is damaged. Going back to the state before it.", warning=True
                )
                continue
            progress = self.progress = checkpoint.progress
            self.learner.load(checkpoint.tensors)
            assign(self.task.carried, checkpoint.tensors.get("carried", {}))
            if progress.best_step == progress.step:
                self.best = self.learner.snapshot()
            elif "best" in checkpoint.tensors:
                self.best = {key: tensor.clone() for key, tensor in checkpoint.tensors["best"].items()}
            self._saved, self._saved_at = (progress.step, progress.evaluated_step), progress.elapsed
            yield Notice(f"Resuming from step {progress.step}.")
            return
