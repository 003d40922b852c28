"""A finished run's scores, predictions and log, read without torch."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from glotfit.config.train import TrainSettings
from glotfit.errors import RunError
from glotfit.metrics.score import LOSS, Score, defined_scores
from glotfit.report.reporter import ReportedTask, find_score
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, read_predictions, read_records
from glotfit.runs.records import ModelInfo, read_model_info

SPLITS = {"test": "test", "valid": "validation"}  # each key and its word, the more trustworthy first


class Results:
    """What a finished run has stored, with its task's `spec` and the `settings` that it was trained with."""

    def __init__(self, run: RunFolder, spec: ReportedTask, settings: TrainSettings) -> None:
        self.run = run
        self.record = run.read_record()
        if not run.finished:
            raise RunError(
                f"{run} is not finished, so it has no scores. Finish it with: {run.resume_command}"
            )
        self.spec = spec
        self.reporter = spec.reporter()
        self.settings = settings
        self.metrics = run.read_metrics()
        self.splits = [split for split in SPLITS if self.metrics.get(split)]

    @property
    def refit_step(self) -> int | None:
        """The step that the validation scores are of, if training then learned from those rows too."""
        step: int | None = self.metrics["train"].get("refit_step")
        return step

    @property
    def folds(self) -> int | None:
        """How many folds there were, if the validation rows are all the training rows, scored out of fold."""
        folds: int | None = self.metrics["train"].get("folds")
        return folds

    @cached_property
    def info(self) -> ModelInfo:
        return read_model_info(self.run.model)

    def rows(self, split: str) -> list[Record]:
        """The records of the rows that were scored."""
        path = predictions_path(self.run, split)
        records = read_predictions(path)
        expected = self.metrics[split]["overall"]["rows"]
        if len(records) != expected:
            raise RunError(f"{path} has {len(records):,} rows, not {expected:,}. Restore it from a copy.")
        return records

    def main_score(self, split: str, measured: Collection[str]) -> Score:
        """The score that chose the best weights if it is among those `measured`, and else their first."""
        defined = [score.name for score in defined_scores(self.spec.scores, self.metrics[split]["overall"])]
        name = self.settings.best_by
        if name is None or name not in measured or name not in defined:
            name = next(iter([*measured, *defined, LOSS.name]))
        return find_score(self.spec, name)

    def log(self, event: str) -> list[Record]:
        """The log's lines of one kind, as far as it can be read: only the curves depend on it."""
        last_step = self.metrics["train"]["steps"]  # later lines are of an extension that is under way
        lines = []
        with suppress(RunError):
            for line in read_records(self.run.log, "event", "step"):
                if line["event"] == event and line["step"] <= last_step:
                    lines.append(line)
        return lines

    def samples(self) -> list[Record]:
        """The texts that the model wrote when the run ended."""
        if not self.run.samples.exists():
            return []
        return list(read_records(self.run.samples, "text"))
