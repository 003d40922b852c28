"""Taking a run that is set up to its end: train, keep the best weights, score them."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.commands.calibrate import calibrate_new
from glotfit.commands.describe import describe
from glotfit.commands.store import open_model, save_model
from glotfit.config.commands import EvaluateOptions, GenerateOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus
from glotfit.data.rows.cache import Chunks, TokenCache, stored_arrays
from glotfit.engine.disk_space import disk_space_warning
from glotfit.engine.distributed.backends import make_learner
from glotfit.engine.learner import Diverged, trainable
from glotfit.engine.loop import Loop
from glotfit.engine.process import Stop
from glotfit.engine.runtime import Runtime
from glotfit.errors import Interrupted, RunError, first_line
from glotfit.events import Notice, Saved
from glotfit.metrics.groups import merit, with_baseline
from glotfit.report.log import Log
from glotfit.report.terminal.scores import format_score
from glotfit.report.terminal.screen import Screen
from glotfit.report.trackers import Subject, Trackers
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder, read_notes
from glotfit.runs.predictions import without_texts, write_records
from glotfit.runs.remote import TakenOver
from glotfit.tasks.base import Evaluation, LanguageModel, TaskInputs


class Fit:
    """A new run and a resumed one take the same path: both open the starting model from the run folder."""

    def __init__(
        self, run: RunFolder, settings: TrainSettings, corpus: Corpus, runtime: Runtime, screen: Screen
    ) -> None:
        self.spec = run.read_task()
        settings = self.spec.resolved_settings.parse(settings.model_dump(), f"{run.config}: ")
        self.run, self.settings, self.runtime, self.screen = run, settings, runtime, screen
        self.predictor, self.notes = open_model(run.start, settings.plain)
        runtime.adapt(self.predictor, screen.show)
        screen.say(f"Model: {settings.model}. Device: {runtime.describe()}.")
        if self.predictor.fallback:
            screen.say(f"Using the plain padded forward pass, not the fast path: {self.predictor.fallback}.")

        cache = TokenCache(run.start)
        task_inputs = TaskInputs(corpus, cache, self._keep, runtime, screen.show)
        self.task = self.spec.task_class()(self.predictor, settings, task_inputs)
        if cache.reused:
            screen.say("Reusing the token cache.")
        splits = {"valid": corpus.valid, "test": corpus.test}
        self.evaluators: dict[str, Callable[[], Evaluation]] = {
            name: partial(
                self.predictor.evaluate,
                self.task.rows_to_score(name, split),
                runtime,
                EvaluateOptions.parse({}),
            )
            for name, split in splits.items()
            if split
        }
        weights = sum(parameter.numel() for parameter in trainable(self.predictor.network).values())
        if warning := disk_space_warning(
            run.checkpoints, run.start, weights, settings, "valid" in self.evaluators
        ):
            screen.show(warning)
        learner = make_learner(self.task, settings, runtime, screen.show)
        self.loop = Loop(
            self.task,
            learner,
            run.checkpoints,
            self.evaluators.get("valid"),
            self.spec.score(settings.best_by),
        )

    def _keep(self, name: str, build: Callable[[], Chunks]) -> dict[str, Any]:
        with disk.writing(self.run.checkpoints):
            return stored_arrays(self.run.checkpoints / name, build)

    def complete(self) -> None:
        try:
            with self.runtime.signals.deferred():
                baselines = self._baselines()
                self._train()
                self._publish()
                self._score(baselines)
        except Stop as stop:
            message = (
                f"Stopped and saved at step {self.loop.progress.step}. Go on with: {self.run.resume_command}"
            )
            raise Interrupted(message, stop.signal_number) from None
        except Diverged:
            self._publish()
            if self.runtime.group.leads:
                self._upload()
            self.runtime.group.gather(None)
            progress = self.loop.progress
            kept = progress.best_step or progress.step
            raise RunError(
                f"The loss or its gradient is not finite at step {progress.step + 1}.\n"
                f"The last good weights, of step {kept}, are in {self.run}/model.\n"
                "Train again with a lower --lr, or with --precision fp32."
            ) from None

    def _baselines(self) -> dict[str, Any]:
        """The starting model's scores, found once, before any checkpoint is loaded."""
        if not self.task.scores_start or not self.evaluators:
            return {}
        if self.runtime.group.first(self.run.baseline.exists()):
            return dict(disk.read_json(self.run.baseline))
        self.screen.say("Scoring the starting model.")
        with self.loop.learner.using_weights():
            baselines = {name: evaluate().scores for name, evaluate in self.evaluators.items()}
        if self.runtime.group.leads:
            disk.write_json(self.run.baseline, baselines)
        return baselines

    def _train(self) -> None:
        log = Log(self.run.log, self.settings.log_every)
        identity = self.run.read_record()["id"]
        subject = Subject(self.run.path, Path(self.run.name).name, identity, self.settings.model_dump())
        trackers = Trackers(self.settings.track, subject, self.settings.log_every, self.screen.show)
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
            reason = first_line(error)
            step = self.loop.progress.step
            self.screen.show(Notice(f"{reason} Step {step} is saved only in {self.run.path}.", warning=True))

    def _publish(self) -> None:
        with self.loop.learner.using_weights(self.loop.best, to_save=True):
            if self.runtime.group.leads:
                if read_notes(self.run.model).get("calibration", {}).get("thresholds"):
                    self.screen.say(
                        "The thresholds were for the old weights. Choose new ones with `calibrate`."
                    )
                save_model(self.predictor, self.run.model, self.notes.to_json())

    def _score(self, baselines: dict[str, Any]) -> None:
        progress = self.loop.progress
        train = {
            **{name: getattr(progress, name) for name in ("seconds", "examples", "tokens")},
            "steps": progress.step,
            "best_step": progress.best_step or progress.step,
            "precision": self.runtime.precision,
            "fast_path": self.predictor.fast_path,
            **self.task.facts,
        }
        metrics: dict[str, Any] = {"task": self.notes["task"], "train": train, "valid": None, "test": None}
        warnings = []
        for name, evaluate in self.evaluators.items():
            evaluation = self.loop.best_evaluation if name == "valid" else None
            if evaluation is None:
                self.screen.say(f"Scoring the {name} rows.")
                with self.loop.learner.using_weights(self.loop.best):
                    evaluation = evaluate()
            metrics[name] = (
                with_baseline(evaluation.scores, baselines[name]) if baselines else evaluation.scores
            )
            warnings += [f"{name}: {text}" for text in evaluation.warnings + self._setbacks(metrics[name])]
            if self.runtime.group.leads:
                self._write_predictions(name, evaluation)
        if isinstance(self.predictor, LanguageModel) and self.settings.keep_texts:
            self._write_samples(self.predictor)
        if self.runtime.group.leads:
            if self.predictor.labels and metrics["valid"]:
                calibrate_new(self.run, metrics, self.settings)
            # This marks the run finished. What follows can be made again from its files.
            disk.write_json(self.run.metrics, metrics | {"warnings": warnings})
            describe(self.run, self.screen.show)

    def _setbacks(self, scores: dict[str, Any]) -> list[str]:
        """A line naming the languages that score worse than they did with the starting model."""
        if not self.task.scores_start:
            return []
        name, worse = self.settings.best_by or "loss", []
        for lang, after in scores["by_lang"].items():
            before = scores["baseline_by_lang"][lang]
            if after.get(name) is not None and merit(after, name) < merit(before, name):
                worse.append(
                    f"{lang} ({format_score(name, before[name])} to {format_score(name, after[name])})"
                )
        advice = "Try a lower --lr, or add data in these languages."
        return [f"Training made {name} worse for {', '.join(worse)}. {advice}"] if worse else []

    def _write_predictions(self, split: str, evaluation: Evaluation) -> None:
        records = evaluation.records()
        if not self.settings.keep_texts:
            records = (without_texts(record, self.notes["task"]) for record in records)
        write_records(self.run.predictions / f"{split}.jsonl", records)

    def _write_samples(self, model: LanguageModel) -> None:
        asked = [GenerateOptions.parse({"length": 300, "seed": 0, "temperature": t}) for t in (0.5, 0.8, 1.0)]
        with self.loop.learner.using_weights(self.loop.best):
            if self.runtime.group.leads:
                texts = (
                    {"temperature": o.temperature, "text": model.generate(o, self.screen.show)} for o in asked
                )
                write_records(self.run.samples, texts)
