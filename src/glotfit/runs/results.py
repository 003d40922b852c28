"""A finished run's scores, predictions and log, read without torch."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from glotfit.errors import RunError
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, read_predictions, read_records, write_records
from glotfit.runs.records import ModelInfo, read_model_info

SPLITS = {"test": "test", "valid": "validation"}  # each key and its word, the more trustworthy first


def predictions_path(run: RunFolder, split: str) -> Path:
    """The file of the "valid" or "test" split's records."""
    return run.predictions / f"{split}.jsonl"


def write_predictions(run: RunFolder, split: str, records: Iterable[Record], keep_texts: bool) -> None:
    """Store a split's records. Without `keep_texts`, only the fields that are known to hold no text."""
    if not keep_texts:
        spec = run.read_task()
        allowed = {"hash", "lang", "by", *spec.reporting().fields_without_text}
        allowed.update(score.name for score in spec.scores)
        records = ({key: value for key, value in record.items() if key in allowed} for record in records)
    write_records(predictions_path(run, split), records)


class Results:
    """What a finished run has stored."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.record = run.read_record()
        if not run.finished:
            raise RunError(
                f"{run} is not finished, so it has no scores. Finish it with: {run.resume_command}"
            )
        self.spec = run.read_task()
        self.metrics = run.read_metrics()
        self.settings = run.read_settings()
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
