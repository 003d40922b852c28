"""Running a trial: the usual task and loop, in memory, with no checkpoints.

A start stays open from one trial to the next. So its trials and folds share its tokens, its first heads and
the outputs of its frozen layers.
"""

import gc
import hashlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from glotfit.commands.tuning.budget import Cost
from glotfit.commands.tuning.held_out import HeldOut
from glotfit.config.commands import EvaluateOptions
from glotfit.config.train import ResolvedSettings, TrainSettings
from glotfit.data import Corpus, Row, Split
from glotfit.data.rows.cache import Chunks, TokenCache, stored_arrays
from glotfit.engine.distributed.backends import make_learner
from glotfit.engine.distributed.group import Group
from glotfit.engine.learner import trainable
from glotfit.engine.loop import Loop
from glotfit.engine.memory import holding_weights, release_cached
from glotfit.engine.precision import new_run_precision, training_runtime
from glotfit.engine.process import private_random_state, release_freed_memory
from glotfit.engine.runtime import seed_torch
from glotfit.engine.self_check import prove_fast_path
from glotfit.engine.task import Start, TaskInputs
from glotfit.events import Notice, Notify, Stepped
from glotfit.progress import phase
from glotfit.runs.predictions import Record
from glotfit.tasks.tuning import Tuner

# The stages at which a trial is scored, beside the end of each fold.
PROBE = "probe"
HALF = "half"
END = "end"
# A trial runs in this process alone.
_ONE_PROCESS = {"processes": None, "strategy": "ddp", "zero_stage": None, "deepspeed_config": None}
_BYTES_IN_CHECKPOINT = 16  # for a trained weight: itself, its best value, and AdamW's two moments
_TIMED_STEPS = 8
_TIMED_ROWS = (16, 128)


@dataclass
class Answers:
    """A trial's, for the rows that it has been scored on so far."""

    rows: list[Row] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    logits: list[np.ndarray | None] = field(default_factory=list)  # of each fold

    def all_logits(self) -> np.ndarray | None:
        found = [own for own in self.logits if own is not None]
        return np.concatenate(found) if found and len(found) == len(self.logits) else None


def _silent(_: Notice) -> None:
    """The final run says all that there is to say of the data and the model."""


class OpenStart:
    """A starting model with its task, which can be trained from its first weights any number of times."""

    def __init__(
        self, tuner: Tuner, settings: TrainSettings, corpus: Corpus, folder: Path, notify: Notify
    ) -> None:
        began = time.monotonic()
        self.tuner = tuner
        start = self._start(settings, corpus, notify)
        self.predictor = start.predictor
        network = self.predictor.torch_backend.network
        precision = new_run_precision(settings, self.runtime, network, tuner.spec.learns_in_int8)
        self.settings = tuner.spec.resolved_settings.parse(
            start.settings.model_dump() | {"precision": precision}
        )
        self.weights = sum(parameter.numel() for parameter in network.parameters())
        tables = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
        self.layer_weights = self.weights - sum(table.numel() for table in tables)

        def keep(name: str, build: Callable[[], Chunks]) -> dict[str, np.ndarray]:
            place = folder / f"{name}-{corpus.train.fingerprint[:16]}"
            return stored_arrays(place, [start.kept[name]].copy if name in start.kept else build)

        cache = TokenCache(folder / "model", folder / "tokens")  # `folder` is this start's alone
        inputs = TaskInputs(corpus, cache, keep, self.runtime, _silent)
        self.task = tuner.spec.task_class()(self.predictor, self.settings, inputs)
        self.whole_plan = self.task.plan
        with holding_weights():
            self.learner = make_learner(self.task, self.settings, self.runtime, _silent)
            self.first_weights = self.learner.snapshot()
        self.seconds = time.monotonic() - began

    def _start(self, settings: TrainSettings, corpus: Corpus, notify: Notify) -> Start:
        self.runtime = training_runtime(settings, Group())
        if self.runtime.compiles:
            settings = settings.model_copy(update={"plain": True})
        with private_random_state():
            seed_torch(settings.seed)
            start = self.tuner.spec.task_class().start(settings, corpus, notify)
        self.tuner.prepare(start.predictor)
        self.runtime.adapt(start.predictor, _silent)
        with holding_weights():
            fault = prove_fast_path(start.predictor, self.runtime, _silent, learns=True)
        return self._start(settings.model_copy(update={"plain": True}), corpus, notify) if fault else start

    def restart(self, fold: int, changes: dict[str, Any]) -> None:
        """Go back to the first weights, with a new optimizer for these settings."""
        weights = self.first_weights
        if folds := self.task.folds:
            self.task.plan = folds.plan(fold)
            weights = weights | folds.starting_weights(fold)
        with holding_weights():
            self.learner = make_learner(
                self.task, self.settings.model_copy(update=changes), self.runtime, _silent
            )
            self.learner.restart(weights)

    def steps(self) -> Iterator[Stepped]:
        loop = Loop(self.task, self.learner, None, None, self.tuner.spec.score(self.settings.best_by))
        return (event for event in loop.run() if isinstance(event, Stepped))

    def answer(self, split: Split, answers: Answers, with_logits: bool = False) -> None:
        """Add those of the present weights."""
        with self.learner.using_weights():
            rows = self.task.rows_to_score("valid", split)
            evaluation = self.predictor.evaluate(rows, self.runtime, EvaluateOptions.parse({}))
            scored, records = list(evaluation.rows), list(evaluation.records())
            if with_logits:
                answers.logits.append(self.tuner.logits(self.predictor, scored, records, self.runtime))
        answers.rows += scored
        answers.records += records


class Contender:
    """Trains and scores one start, fold by fold, and times what it does."""

    def __init__(
        self,
        tuner: Tuner,
        held_out: HeldOut,
        changes: dict[str, Any],
        workdir: Path,
        notify: Notify = _silent,
    ) -> None:
        """`changes` names the start, unless that is the default."""
        self.tuner = tuner
        self.held_out = held_out
        self.changes = changes
        self._folder = workdir / hashlib.sha256(ascii(changes).encode()).hexdigest()[:16]
        self._given = tuner.trial_settings().model_copy(update=_ONE_PROCESS | changes)
        self._shares_folds = tuner.has_folds and held_out.folds > 1
        self._open_fold = 0
        self._start: OpenStart | None = None
        self._step_seconds: list[float] = []
        self._row_seconds = 0.0
        self.length = 0.0  # the share of its steps that the latest trial took

        start = self._open(0, notify)
        self.settings: ResolvedSettings = start.settings
        # The final run has other rows than a trial, and so another number of steps in an epoch.
        opened_rows = len((held_out.corpus if self._shares_folds else held_out.without(0)).train)
        self._steps_in_epoch = math.ceil(start.whole_plan.steps_in(0) * len(tuner.corpus.train) / opened_rows)

    def close(self) -> None:
        """Free the model's memory, before another is opened."""
        if self._start:
            device = self._start.runtime.device
            self._start = None
            gc.collect()
            release_cached(device)
            release_freed_memory()

    @property
    def is_timed(self) -> bool:
        return bool(self._step_seconds)

    def cost(self) -> Cost:
        """By the latest steps and scoring."""
        start = self._open(self._open_fold)
        steps = self._usual_steps(self._steps_in_epoch, self.settings.epochs)
        trained = sum(weight.numel() for weight in trainable(start.learner.network).values())
        return Cost(
            opening=start.seconds,
            # The first step also sets up kernels and the optimizer.
            step=float(np.mean(self._step_seconds[1:] or self._step_seconds)),
            row=self._row_seconds,
            steps=steps,
            epochs=steps / self._steps_in_epoch,
            layer_weights=start.layer_weights,
            model_bytes=4 * start.weights,
            checkpoint_bytes=_BYTES_IN_CHECKPOINT * trained,
        )

    def time_briefly(self, seconds: float) -> None:
        """Take a few steps and score a few rows, each for about so long at most, so that `cost` is known."""
        start = self._open(0)
        start.restart(0, {"epochs": None, "max_steps": _TIMED_STEPS})
        for step in start.steps():
            self._step_seconds.append(step.seconds)
            if len(self._step_seconds) > 2 and sum(self._step_seconds) > seconds:
                break
        for rows in _TIMED_ROWS:
            began = time.monotonic()
            self._answer(0, rows * self.held_out.folds, Answers())
            if (time.monotonic() - began) * _TIMED_ROWS[1] / rows > seconds:
                break

    def probe(self, most_rows: int) -> Answers:
        """Those of the start as it is before its first step."""
        answers = Answers()
        for fold in range(self.held_out.folds):
            if self._shares_folds:
                self._open(fold).restart(fold, {})
            elif not fold:
                self._open(self._open_fold).restart(0, {})  # it has learned nothing, so any fold's will do
            self._answer(fold, most_rows, answers)
        return answers

    def stages(
        self,
        changes: dict[str, Any],
        length: float,
        seconds: float,
        most_rows: int,
        on_step: Callable[[], None],
    ) -> Iterator[tuple[str, Answers]]:
        """Train for this share of the steps, within about so many seconds, and yield at each stage."""
        folds = self.held_out.folds
        answers = Answers()
        self._step_seconds = []
        self.length = length  # unless the clock cuts it short
        for fold in range(folds):
            start = self._open(fold)
            plan = start.task.folds.plan(fold) if start.task.folds else start.whole_plan
            usual = self._usual_steps(plan.steps_in(0), changes.get("epochs", self.settings.epochs))
            steps = math.ceil(length * usual)
            stop = {"epochs": None, "max_steps": steps, "max_minutes": seconds / folds / 60}
            start.restart(fold, changes | stop)
            with phase(f"Trying {self.settings.model}", steps, "steps") as progress:
                for step in start.steps():
                    self._step_seconds.append(step.seconds)
                    progress.advance(1)
                    on_step()
                    if folds == 1 and length == 1 and step.step == steps // 2:
                        yield HALF, self._answer(fold, most_rows, Answers())
            self.length = min(self.length, step.step / usual)
            del start  # the next fold may open its own
            self._answer(fold, most_rows, answers, with_logits=True)
            yield (END if fold == folds - 1 else f"fold {fold + 1}"), answers

    def _usual_steps(self, steps_in_epoch: int, epochs: int | None) -> int:
        return min(filter(None, [self.settings.max_steps, steps_in_epoch * (epochs or 0)]))

    def _open(self, fold: int, notify: Notify = _silent) -> OpenStart:
        if self._start and (self._shares_folds or fold == self._open_fold):
            return self._start
        self.close()
        corpus = self.held_out.corpus if self._shares_folds else self.held_out.without(fold)
        settings = self._given
        if self.tuner.has_folds:
            folds = self.held_out.folds if self._shares_folds else None
            settings = settings.model_copy(update={"folds": folds, "valid": []})
        self._start = OpenStart(self.tuner, settings, corpus, self._folder, notify)
        self._open_fold = fold
        return self._start

    def _answer(self, fold: int, most_rows: int, answers: Answers, with_logits: bool = False) -> Answers:
        split = self.held_out.judged(fold, most_rows)
        before = len(answers.rows)
        began = time.monotonic()
        self._open(self._open_fold).answer(split, answers, with_logits)
        self._row_seconds = (time.monotonic() - began) / (len(answers.rows) - before + passages_in(split))
        return answers


def passages_in(split: Split) -> int:
    """Scoring a retriever embeds all of these too."""
    return sum(len(corpus.rows) for corpus in split.corpora)
