"""A finished run's files."""

from contextlib import suppress
from functools import cached_property

from glotfit.errors import RunError
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, read_records
from glotfit.runs.records import ModelInfo, read_model_info

SPLITS = {"test": "test", "valid": "validation"}  # the more trustworthy first


class Results:
    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.record = run.read_record()
        if not run.finished:
            raise RunError(
                f"{run} is not finished, so it has no scores. Finish it with: {run.resume_command}"
            )
        self.metrics, self.settings, self.task = run.read_metrics(), run.read_settings(), run.read_task().name
        self.spec = run.read_task()
        self.splits = [split for split in SPLITS if self.metrics.get(split)]

    @cached_property
    def notes(self) -> ModelInfo:
        return read_model_info(self.run.model)

    def rows(self, split: str) -> list[Record]:
        path, expected = self.run.predictions / f"{split}.jsonl", self.metrics[split]["overall"]["rows"]
        records = list(read_records(path, "hash", "lang"))
        if len(records) != expected:
            raise RunError(f"{path} has {len(records):,} rows, not {expected:,}. Restore it from a copy.")
        return records

    def log(self, event: str) -> list[Record]:
        """As far as it can be read: nothing depends on it but the curves."""
        lines = []
        with suppress(RunError):
            for line in read_records(self.run.log, "event", "step"):
                if line["event"] == event:
                    lines.append(line)
        return lines

    def samples(self) -> list[Record]:
        return list(read_records(self.run.samples, "text")) if self.run.samples.exists() else []
