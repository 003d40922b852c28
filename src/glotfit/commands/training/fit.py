"""Taking a run that is set up to its end: train, then publish the best weights and their scores."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from glotfit.commands.by_column import evaluate_by, with_by_column
from glotfit.commands.store import open_model
from glotfit.commands.training.finish import Evaluators, Finish
from glotfit.commands.training.folds import CrossValidation
from glotfit.commands.training.stages import EarlierStage, Teaching
from glotfit.config.commands import EvaluateOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus
from glotfit.data.findings import counted
from glotfit.data.rows.cache import Chunks, TokenCache, stored_arrays
from glotfit.engine.disk_space import disk_space_warning
from glotfit.engine.distributed.backends import make_learner
from glotfit.engine.learner import Diverged, trainable
from glotfit.engine.loop import Loop
from glotfit.engine.memory import holding_weights
from glotfit.engine.process import Stop, private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.engine.self_check import fallback_notice, prove_fast_path
from glotfit.engine.task import TaskInputs
from glotfit.engine.threads import usable_cores
from glotfit.errors import Interrupted, RunError, first_line
from glotfit.events import Notice, Saved
from glotfit.predictor import Evaluation, Predictor
from glotfit.report.log import Log
from glotfit.report.terminal.screen import Screen
from glotfit.report.trackers import TrackedRun, Trackers
from glotfit.runs import disk, ownership, publishing
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import ModelInfo
from glotfit.runs.remote import TakenOver
from glotfit.runs.results import SPLITS
from glotfit.tokens.memo import TokenMemo


class Fit:
    """A new run and a resumed one take the same path: both open the starting model from the run folder."""

    def __init__(
        self, run: RunFolder, settings: TrainSettings, corpus: Corpus, runtime: Runtime, screen: Screen
    ) -> None:
        spec = run.read_task().for_settings(dict(settings))
        self.run = run
        self.settings = spec.resolved_settings.parse(settings.model_dump(), f"{run.config}: ")
        self.runtime = runtime
        self.screen = screen

        info = self._open_model()
        screen.say(f"Model: {settings.model}. Device: {runtime.describe()}.")
        if settings.threads and settings.threads > (cores := usable_cores()):
            message = (
                f"--threads {settings.threads} will be slow: this process may use {counted(cores, 'core')}."
            )
            screen.show(Notice(message, warning=True))
        if self.predictor.fallback:
            screen.say(f"Using the plain padded forward pass, not the fast path: {self.predictor.fallback}.")

        cache = TokenCache(run.start)
        task_inputs = TaskInputs(corpus, cache, self._keep, runtime, screen.show)
        self.task = spec.task_class()(self.predictor, self.settings, task_inputs)
        if cache.reused:
            screen.say("Reusing the token cache.")

        splits = {"valid": corpus.valid, "test": corpus.test}
        self._scored_rows = {
            name: self.task.rows_to_score(name, rows) for name, rows in splits.items() if rows
        }
        self.evaluators = self._evaluators()
        validate = self.evaluators.get("valid")
        weights = sum(parameter.numel() for parameter in trainable(self.predictor.network).values())
        if warning := disk_space_warning(run.checkpoints, run.start, weights, settings, validate is not None):
            screen.show(warning)
        best_by = spec.score(self.settings.best_by)
        earlier_trainings = self.task.folds.count if self.task.folds else int(bool(self.task.self_training))
        if earlier_trainings and self.settings.max_minutes:  # they and the final model share the time
            minutes = self.settings.max_minutes / (earlier_trainings + 1)
            self.settings = self.settings.model_copy(update={"max_minutes": minutes})
        with holding_weights():
            learner = make_learner(self.task, self.settings, runtime, screen.show)
        self.loop = Loop(self.task, learner, run.checkpoints, validate, best_by)
        self._finish = Finish(run, self.settings, self.loop, info, screen)
        self._stage: EarlierStage | None = None
        if self.task.self_training:
            self._stage = Teaching(run, self.task, learner, screen, self._upload, self.loop)
        if self.task.folds:
            self._stage = folds = CrossValidation(
                run, self.task, self.task.folds, learner, screen, self._upload
            )
            self.evaluators = {
                "valid": lambda: with_by_column(settings.by, folds.evaluation())
            } | self.evaluators
            self.task.facts["folds"] = self.task.folds.count

    def _open_model(self) -> ModelInfo:
        """Open the starting model. If the fast path fails on this device, the run becomes a plain one."""
        with private_random_state():
            self.predictor, info = open_model(self.run.start, self.settings.plain)
        self.runtime.adapt(self.predictor, self.screen.show)
        with holding_weights():
            fault = prove_fast_path(self.predictor, self.runtime, self.screen.show, learns=True)
        if fault is None:
            return info
        if self.runtime.group.first(self.run.has_work):  # a checkpoint fits only the path that wrote it
            raise RunError(
                f"{self.run} began on the fast path, which fails its check on {self.runtime.device}: "
                f"{fault}.\nGo on with another device, such as: {self.run.resume_command} --device cpu\n"
                "Or train a new run here, which will take the plain path."
            )
        self.screen.show(fallback_notice(fault, self.runtime))
        self.settings = self.settings.model_copy(update={"plain": True})
        return self._open_model()

    def _evaluators(self) -> Evaluators:
        evaluators: Evaluators = {
            name: partial(self._evaluate, name, self.predictor) for name in self._scored_rows
        }
        if "valid" in evaluators:  # they are scored after each epoch
            evaluators["valid"] = TokenMemo().serving(evaluators["valid"])
        return evaluators

    def _evaluate(self, split: str, predictor: Predictor) -> Evaluation:
        rows = self._scored_rows[split]
        return evaluate_by(self.settings.by, predictor, rows, self.runtime, EvaluateOptions.parse({}))

    def _keep(self, name: str, build: Callable[[], Chunks]) -> dict[str, Any]:
        folder = self.run.checkpoints / name
        with disk.writing(self.run.checkpoints):
            arrays = stored_arrays(folder, build)
        if self.runtime.group.leads:
            publishing.adopt(self.run.path, folder)
        return arrays

    def complete(self) -> None:
        """Train to the end, and publish the results. A signal saves the run and raises Interrupted."""
        try:
            with self.runtime.signals.deferred():
                baselines = self._baselines()
                if self._stage:
                    self._stage.complete()
                self._train()
                self._finish.publish(self.evaluators, baselines)
        except Stop as stop:
            message = f"Stopped and saved at {self._place()}. Go on with: {self.run.resume_command}"
            raise Interrupted(message, stop.signal_number) from None
        except Diverged:
            self._diverged()

    def _place(self, further_steps: int = 0) -> str:
        """Such as "step 12", or "step 12 of fold 2"."""
        if self._stage and self._stage.loop:
            return f"step {self._stage.loop.progress.step + further_steps} of {self._stage.name}"
        return f"step {self.loop.progress.step + further_steps}"

    def _diverged(self) -> NoReturn:
        if self._finish.extends:
            outcome = f"The finished model and its scores in {self.run} are unchanged."
        elif self._stage and self._stage.loop:
            outcome = f"There is no model, as {self._stage.name} comes first."
        else:
            self._finish.publish_model()
            step = self.loop.kept_step
            place = self.run.model.relative_to(self.run.home).as_posix()
            outcome = f"The last good weights, of step {step}, are in {self.run}/{place}."
        if self.runtime.group.leads:
            self._upload()
        self.runtime.group.gather(None)
        raise RunError(
            f"The loss or its gradient is not finite at {self._place(further_steps=1)}.\n{outcome}\n"
            "Train again with a lower --lr, or with --precision fp32."
        ) from None

    def _baselines(self) -> dict[str, Any]:
        """The starting model's scores, found once, before any checkpoint is loaded."""
        if not self.task.scores_start or not self.evaluators:
            return {}
        if self.runtime.group.first(self.run.baseline.exists()):
            return dict(disk.read_json(self.run.baseline))
        with self.loop.learner.using_weights():
            baselines = {
                name: self.task.baseline_scores(name, partial(self._scores, name)) for name in self.evaluators
            }
        if self.runtime.group.leads:
            disk.write_json(self.run.baseline, baselines)
        return baselines

    def _scores(self, split: str, predictor: Predictor) -> dict[str, Any]:
        """Of the starting model, or of a student's teacher."""
        whose = "starting model" if predictor is self.predictor else "teacher"
        self.screen.say(f"Scoring the {whose} on the {SPLITS[split]} rows.")
        return self._evaluate(split, predictor).scores

    def _train(self) -> None:
        record = self.run.read_record()
        log = Log(self.run.log, self.settings.log_every)
        tracked = TrackedRun(
            folder=self.run.home,
            name=Path(self.run.name).name,
            identity=record.id,
            file_suffix=ownership.events_suffix(record),
            settings=self.settings.model_dump(),
        )
        trackers = Trackers(self.settings.track, tracked, self.settings.log_every, self.screen.show)
        with self.screen.training(), closing(trackers):
            for event in self.loop.run():
                if self.runtime.group.leads:
                    for consumer in (log, self.screen, trackers):
                        consumer.show(event)
                    if isinstance(event, Saved):
                        self._upload()

    def _upload(self) -> None:
        """An outage must not end the run: the next checkpoint tries again."""
        try:
            self.run.push()
        except TakenOver:
            raise
        except RunError as error:
            message = f"{first_line(error)} {self._place().capitalize()} is saved only in {self.run.path}."
            self.screen.show(Notice(message, warning=True))
