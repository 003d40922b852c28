"""The end of training: scoring the best weights, and putting the model and its results in place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from glotfit.commands.calibrate import calibrate_new, note_lost_calibration
from glotfit.commands.describe import describe
from glotfit.commands.store import save_model
from glotfit.commands.training.job import write_config
from glotfit.config.train import ResolvedSettings
from glotfit.engine.loop import Loop
from glotfit.engine.process import release_freed_memory
from glotfit.metrics.groups import has_languages, has_teacher, with_baseline
from glotfit.predictor import Evaluation
from glotfit.progress import phase
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, write_records
from glotfit.runs.records import RUN_FORMAT, ModelInfo
from glotfit.runs.results import write_predictions

# By the name of the split that each scores.
Evaluators = dict[str, Callable[[], Evaluation]]


class Finish:
    """Every process calls these methods, as the weights may be spread over them. The first one writes."""

    def __init__(
        self, run: RunFolder, settings: ResolvedSettings, loop: Loop, info: ModelInfo, screen: Screen
    ) -> None:
        self.run = run
        self.settings = settings
        self.loop = loop
        self.info = info
        self.screen = screen
        self.predictor = loop.task.predictor
        self.leads = loop.runtime.group.leads
        # A finished run that is trained further keeps its model until the new one has its scores.
        self.extends = run.finished
        # No checkpoint is loaded yet.
        self.start_weights = loop.learner.snapshot() if loop.task.baselines_need_start else None

    def publish_model(self) -> None:
        with self._publishing() as staged:
            self._save_model(staged)

    def publish(self, evaluators: Evaluators, baselines: dict[str, Any]) -> None:
        if not self.extends:
            self.publish_model()  # it can be used while a large test set is scored
        evaluations = {name: self._evaluation(name, evaluate) for name, evaluate in evaluators.items()}
        if evaluations:
            with self.loop.learner.using_weights(self.start_weights):
                evaluations = self.loop.task.with_baselines(evaluations, self.loop.refitted)
        with self.loop.learner.using_weights(self.loop.kept):
            self.loop.task.facts |= self.loop.task.closing_facts()
        samples = self._samples()
        with self._publishing() as staged:
            if self.extends:
                self._save_model(staged)
            if staged:
                with phase("Writing the results"):
                    self._write_results(staged, evaluations, baselines, samples)

    @contextmanager
    def _publishing(self) -> Iterator[RunFolder | None]:
        if self.leads:
            with self.run.publishing() as staged:
                yield staged
        else:
            yield None

    def _save_model(self, staged: RunFolder | None) -> None:
        release_freed_memory()  # the activations', as saving reads weights that training never touched
        with self.loop.learner.using_weights(self.loop.kept, to_save=True):
            if staged:
                note_lost_calibration(self.run.model, self.screen.show)
                save_model(self.predictor, staged.model, self.info)

    def _evaluation(self, split: str, evaluate: Callable[[], Evaluation]) -> Evaluation:
        if split == "valid" and self.loop.best_evaluation:
            return self.loop.best_evaluation
        self.screen.say(f"Scoring the {split} rows.")
        # After a refit, the validation rows can judge only the weights from before it.
        with self.loop.learner.using_weights(self.loop.best if split == "valid" else self.loop.kept):
            return evaluate()

    def _samples(self) -> list[Record]:
        if not self.settings.keep_texts:
            return []
        with self.loop.learner.using_weights(self.loop.kept):
            return self.predictor.samples(self.screen.show) if self.leads else []

    def _write_results(
        self,
        staged: RunFolder,
        evaluations: dict[str, Evaluation],
        baselines: dict[str, Any],
        samples: list[Record],
    ) -> None:
        self._write_settings(staged)
        disk.remove(staged.predictions)
        metrics: dict[str, Any] = {
            "task": self.info.task,
            "train": self._facts(),
            "valid": None,
            "test": None,
        }
        warnings = []
        for split, evaluation in evaluations.items():
            metrics[split] = evaluation.scores
            setbacks = []
            if baselines:
                metrics[split] = with_baseline(evaluation.scores, baselines[split])
                setbacks = self._setbacks(metrics[split])
            warnings += [f"{split}: {text}" for text in evaluation.warnings + setbacks]
            write_predictions(staged, split, evaluation.records(), self.settings.keep_texts)
        if samples:
            write_records(staged.samples, samples)
        calibrate_new(staged, metrics, self.settings)
        disk.write_json(staged.metrics, metrics | {"warnings": warnings})
        describe(staged, self.screen.show)

    def _write_settings(self, staged: RunFolder) -> None:
        """The results are in today's format, and those of an extension are no longer the old stop's."""
        record = staged.read_record()
        if record.extension:
            write_config(staged, record.task, staged.read_settings().model_copy(update=record.extension))
        values = record.to_json() | {"format_version": RUN_FORMAT}
        values.pop("extension", None)
        disk.write_json(staged.record, values)

    def _facts(self) -> dict[str, Any]:
        progress = self.loop.progress
        return {
            "seconds": progress.seconds,
            "examples": progress.examples,
            "tokens": progress.tokens,
            "steps": progress.step,
            "best_step": self.loop.kept_step,
            "refit_step": self.loop.task.plan.refit_step if self.loop.refitted else None,
            "precision": self.loop.runtime.precision,
            "fast_path": self.predictor.fast_path,
            **self.loop.task.facts,
        }

    def _setbacks(self, scores: dict[str, Any]) -> list[str]:
        """A line naming the languages that score worse than they did with the starting model."""
        if has_teacher(scores):
            return []  # a student is expected to lose something, and its tables say how much
        score = self.loop.best_by
        worse = {}
        for lang, after in scores["by_lang"].items():
            before = scores["baseline_by_lang"][lang]
            if after.get(score.name) is not None and score.signed(after) < score.signed(before):
                worse[lang] = f"({score.format(before[score.name])} to {score.format(after[score.name])})"
        if not worse:
            return []
        if not has_languages(scores["by_lang"]):
            return [f"Training made {score.name} worse {' '.join(worse.values())}. Try a lower --lr."]
        languages = ", ".join(f"{lang} {change}" for lang, change in worse.items())
        advice = "Try a lower --lr, or add data in these languages."
        return [f"Training made {score.name} worse for {languages}. {advice}"]
