"""The one training loop. It names no task, and tells what happens by yielding events."""

import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import torch

from glotfit.engine import checkpoints
from glotfit.engine.batching import shard
from glotfit.engine.gradients import TooLarge, accumulate
from glotfit.engine.learner import Learner, Tensors, assign
from glotfit.engine.memory import holding_weights, release_cached
from glotfit.engine.optimizer import lr_factor
from glotfit.engine.process import Stop
from glotfit.engine.state import Progress
from glotfit.engine.task import Task
from glotfit.events import Began, Evaluated, Event, Notice, Saved, Saving, Stepped
from glotfit.metrics.score import Score
from glotfit.plan import Batch
from glotfit.predictor import Evaluation

# The schedule's horizon for the first step of a run that has only a time limit.
UNTIMED_HORIZON = 1000


class Loop:
    """Trains `task` with `learner`, and keeps its checkpoints in `folder`, if there is one."""

    def __init__(
        self,
        task: Task,
        learner: Learner,
        folder: Path | None,
        validate: Callable[[], Evaluation] | None,
        best_by: Score,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.task = task
        self.learner = learner
        self.settings = learner.settings
        self.runtime = learner.runtime
        self.folder = folder
        self.validate = validate
        self.best_by = best_by
        self.clock = clock

        self.budget = self.runtime.token_budget(task.micro_batch_tokens)  # tokens in a micro-batch
        self.buckets = self.runtime.buckets(self.budget, self.settings.batch_size)
        if self.buckets:
            self.buckets = self.buckets.settled(task.plan)
        task.hidden_state = {name: state.to(self.runtime.device) for name, state in task.hidden_state.items()}

        self.progress = Progress()
        self.best: Tensors | None = None  # the weights of the best evaluation, or of the last before a refit
        self.best_evaluation: Evaluation | None = None  # unless it came before a resume
        self._saved_steps = (0, 0)  # the step, and the evaluated step, of the newest checkpoint
        self._saved_at = 0.0  # `progress.elapsed` then
        self._clock_read_at = 0.0

    def run(self) -> Iterator[Event]:
        """Train to the end, from the newest checkpoint if there is one. A signal saves and raises Stop."""
        yield from self._restore()
        progress = self.progress
        self._clock_read_at = self.clock()
        horizon = progress.horizon(self.settings, self.task.plan)
        yield Began(progress.step, progress.evaluated_step, horizon)
        try:
            while True:
                ended = horizon is not None and progress.step >= horizon
                if not ended and self._refit_is_late():
                    progress.refit_step = self.task.plan.refit_step = progress.step

                # Evaluating comes first, so that a resumed run makes up for one that a signal cut short.
                refit_is_next = progress.step == self.task.plan.refit_step
                scheduled = ended or refit_is_next or self._falls_due(self.settings.eval_every)
                can_judge = progress.step > progress.evaluated_step and not self.refitted
                if can_judge and (scheduled or self._evaluation_is_late()):
                    yield from self._evaluate(scheduled)
                if not ended and self._is_out_of_patience():
                    score = self.settings.best_by
                    yield Notice(f"Stopping early: no better {score} in {progress.stale} evaluations.")
                    ended = True

                if ended or self._checkpoint_is_late() or self._falls_due(self.settings.save_every):
                    yield from self._save()
                if ended:
                    return

                self.runtime.stop_if_signalled()
                if refit_is_next:
                    yield self._begin_refit()
                yield from self._step(horizon or UNTIMED_HORIZON)
                horizon = progress.horizon(self.settings, self.task.plan)
        except Stop:
            yield from self._save()
            raise

    @property
    def refitted(self) -> bool:
        """Whether training has gone on to learn from the validation rows."""
        refit_step = self.task.plan.refit_step
        return refit_step is not None and self.progress.step > refit_step

    @property
    def kept(self) -> Tensors | None:
        """The weights that make the model. None means the learner's own."""
        return None if self.refitted else self.best

    @property
    def kept_step(self) -> int:
        """The step of those weights."""
        if self.refitted:
            return self.progress.step
        return self.progress.best_step or self.progress.step

    def _begin_refit(self) -> Notice:
        """The refit goes on from the latest weights, so their validation scores are the ones to report."""
        if self.progress.best_step != self.progress.step:
            self.progress.best_step = self.progress.step
            self.best = self.learner.snapshot()
            self.best_evaluation = None
        return Notice("From here on, training learns from the held-out rows too, and is no longer validated.")

    def _refit_is_late(self) -> bool:
        """Under a time limit, the second half of the time is the refit's, however few epochs have passed."""
        plan = self.task.plan
        minutes = self.settings.max_minutes
        is_ahead = plan.can_refit and (plan.refit_step is None or self.progress.step < plan.refit_step)
        return is_ahead and minutes is not None and self.progress.elapsed >= minutes * 60 / 2

    def _is_out_of_patience(self) -> bool:
        patience = self.settings.patience
        return patience is not None and self.progress.stale >= patience

    def _falls_due(self, every: int | None) -> bool:
        """Every so many steps. By default after each epoch, and at the plan's interval within it."""
        if every:
            return self.progress.step % every == 0
        plan = self.task.plan
        _, step_in_epoch = plan.locate(self.progress.step)
        if plan.interval:
            return step_in_epoch % plan.interval == 0
        return step_in_epoch == 0

    def _evaluation_is_late(self) -> bool:
        if self.settings.eval_every:
            return False
        return self.progress.elapsed - self.progress.evaluated_at > self.settings.eval_minutes * 60

    def _checkpoint_is_late(self) -> bool:
        return self.progress.elapsed - self._saved_at > self.settings.save_minutes * 60

    def _read_clock(self) -> None:
        """All processes go by the first one's clock, so they make the same decisions."""
        now = self.clock()
        self.progress.elapsed += self.runtime.group.broadcast(now - self._clock_read_at)
        self._clock_read_at = now

    def _step(self, horizon: int) -> Iterator[Event]:
        progress = self.progress
        started = self.clock()
        batch = self.task.plan.batch(progress.step)
        mean_loss = yield from self._gradient(batch)
        factor = lr_factor(progress.step, horizon, self.settings) * progress.plateau_factor
        with holding_weights():
            loss, norm = self.learner.update(progress.step, factor, mean_loss)
        seconds = self.clock() - started

        tokens = int(batch.tokens.sum())
        progress.step += 1
        progress.examples += len(batch.rows)
        progress.tokens += tokens
        progress.seconds += seconds
        self._read_clock()
        lr = self.settings.lr * factor
        compilations = self.learner.compilations()
        yield Stepped(progress.step, horizon, batch.epoch + 1, loss, lr, norm, tokens, seconds, compilations)

    def _gradient(self, batch: Batch) -> Generator[Event, None, torch.Tensor]:
        """Returns the mean loss. Running out of memory halves the micro-batch and repeats the step."""
        state_before: Tensors = {}
        if self.learner.can_repeat:
            state_before = {name: state.clone() for name, state in self.task.hidden_state.items()}
        while True:
            budget = max(1, self.budget // 2**self.progress.halvings)
            try:
                return accumulate(self.task, self.learner, batch, self.progress.step, budget, self.buckets)
            except TooLarge:
                if budget <= batch.tokens.min():  # each row has a pass to itself already
                    raise torch.OutOfMemoryError from None
            self.progress.halvings += 1
            self.learner.optimizer.zero_grad()
            assign(self.task.hidden_state, state_before)
            release_cached(self.runtime.device)
            yield Notice(f"Out of memory. Repeating the step with micro-batches of {budget // 2:,} tokens.")

    def _evaluate(self, scheduled: bool) -> Iterator[Event]:
        if self.validate is None:
            return
        with self.learner.using_weights():
            evaluation = self.validate()
        self._read_clock()
        overall = evaluation.scores["overall"]
        if self.task.keeps_latest_weights:
            self.progress.best_rank = None
        is_best = self.progress.note_evaluation(overall, self.best_by, self.settings, scheduled)
        if is_best:
            self.best = self.learner.snapshot()
            self.best_evaluation = evaluation
        yield Evaluated(self.progress.step, evaluation.scores, self.best_by, is_best, evaluation.samples)

    def _save(self) -> Iterator[Event]:
        progress = self.progress
        if self.folder is None or self._saved_steps == (progress.step, progress.evaluated_step):
            return
        yield Saving(progress.step)
        tensors = {**self.learner.state(), "carried": self._gather_hidden_state()}
        if self.best and progress.best_step != progress.step:  # else they follow from the others
            tensors["best"] = self.best
        if self.runtime.group.is_main_process:
            checkpoint = checkpoints.Checkpoint(progress, tensors)
            checkpoints.save(self.folder, checkpoint, self.settings.keep_checkpoints)
        self._read_clock()
        self._note_saved()
        yield Saved(progress.step)

    def _note_saved(self) -> None:
        self._saved_steps = (self.progress.step, self.progress.evaluated_step)
        self._saved_at = self.progress.elapsed

    def _gather_hidden_state(self) -> Tensors:
        """The hidden state, each stream from the process that ran it."""
        group = self.runtime.group
        gathered = {}
        for name, state in self.task.hidden_state.items():
            own_streams = shard(self.task.plan.batch(0).tokens, group.rank, group.size)
            whole = torch.zeros(state.shape)
            whole[own_streams] = state.cpu()[own_streams]
            gathered[name] = group.sum(whole)
        return gathered

    def _restore(self) -> Iterator[Event]:
        if self.folder is None:
            return
        for name, checkpoint in checkpoints.newest_first(self.folder):
            if checkpoint is not None:
                self._load(checkpoint)
                yield Notice(f"Resuming from step {self.progress.step}.")
                return
            yield Notice(f"Checkpoint {name} is damaged. Going back to the state before it.", warning=True)

    def _load(self, checkpoint: checkpoints.Checkpoint) -> None:
        self.progress = checkpoint.progress
        if self.progress.refit_step is not None:
            self.task.plan.refit_step = self.progress.refit_step
        with holding_weights():
            self.learner.load(checkpoint.tensors)
        assign(self.task.hidden_state, checkpoint.tensors.get("carried", {}))
        if self.progress.best_step == self.progress.step:
            self.best = self.learner.snapshot()
        elif "best" in checkpoint.tensors:
            # Copies, as the checkpoint's file is mapped and will be deleted.
            self.best = {name: tensor.clone() for name, tensor in checkpoint.tensors["best"].items()}
        self._note_saved()
