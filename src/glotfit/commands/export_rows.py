"""The rows that an export is trimmed for and checked on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glotfit.commands.request import Scratch
from glotfit.commands.training import setup
from glotfit.config.commands import EvaluateOptions, ExportOptions
from glotfit.config.data import DataOptions
from glotfit.data import Corpus, Row, load_split
from glotfit.errors import DataError
from glotfit.exporters.exporting import Exporting
from glotfit.predictor import Predictor, fixed_sample
from glotfit.report.results import SPLITS, Results
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import ModelInfo
from glotfit.tasks import task_spec

_MADE_UP_TEXTS = [
    "Hello.",
    "Zwei Kinder spielen heute im Garten hinter dem Haus.",
    "Где вокзал?",
    "今日は晴れです。 " * 9,
]


@dataclass(frozen=True)
class CheckRows:
    rows: list[Row]
    description: str  # such as "test rows"
    have_answers: bool = True


@dataclass
class ExportRows:
    run: RunFolder
    results: Results | None  # None for a model outside its run, or one whose run is unfinished
    info: ModelInfo
    predictor: Predictor
    exporting: Exporting[Any]
    options: ExportOptions
    scratch: Scratch
    screen: Screen

    def to_trim_for(self) -> Iterable[Row]:
        """The training rows alone, so that the check is of words that the trimming has not seen."""
        if isinstance(self._corpus, Corpus):
            return self._corpus.all_training
        if self._given is None and not self.run.exists:
            raise DataError(
                f"--trim needs the training data to know which words to keep, and {self._corpus}.\n"
                "Name data in the languages that it is to read with --data."
            )
        if self._given is None:
            raise DataError(
                f"--trim needs the run's training data, and {self._corpus}.\n"
                "Correct its path in the run's config.toml, or name data in the same languages with --data."
            )
        self.screen.say(
            f"Trimming for --data, as {self._corpus}. The check on those same rows is then too kind."
        )
        return self._given

    def to_check_on(self) -> CheckRows:
        """The first at hand of: `--data`, the rows that the run scored, its data, and made-up texts."""
        size = self.options.check_rows or self.exporting.check_rows
        if self._given is not None:
            return CheckRows(fixed_sample(self._given, size), "rows of --data")
        if stored := self._stored(size):
            return stored
        if isinstance(self._corpus, Corpus):
            splits = {
                "test": self._corpus.test,
                "validation": self._corpus.valid,
                "training": self._corpus.train,
            }
            for word, split in splits.items():
                if split:
                    return CheckRows(fixed_sample(split, size), f"{word} rows")
        rows = [self.exporting.made_up_row(text, self.predictor) for text in _MADE_UP_TEXTS]
        return CheckRows(rows, "made-up texts", have_answers=False)

    @cached_property
    def _given(self) -> Iterable[Row] | None:
        """The rows of `--data`."""
        if not self.options.data:
            return None
        reading_options = self.options.model_dump(include=set(DataOptions.model_fields), exclude_unset=True)
        split, findings = load_split(
            task_spec(self.info.task).reading(),
            self.options.data,
            self.predictor.reading(EvaluateOptions.parse(reading_options), labelled=True),
            labels=self.predictor.labels,
            trained_columns=self.info.columns,
            workdir=self.scratch.work,
        )
        print_findings(findings, self.screen.console)
        return split

    def _stored(self, size: int) -> CheckRows | None:
        """From `predictions/`, if the run kept its texts there and the task can make rows of them."""
        if not hasattr(self.exporting, "stored_row"):
            return None
        if self.results is None or not self.results.splits or not self.run.predictions.exists():
            return None
        split = self.results.splits[0]
        rows = []
        for record in fixed_sample(self.results.rows(split), size):
            row = self.exporting.stored_row(record, self.predictor) if "text" in record else None
            if row is None:
                return None
            rows.append(row)
        return CheckRows(rows, f"{SPLITS[split]} rows")

    @cached_property
    def _corpus(self) -> Corpus | str:
        return setup.corpus_or_reason(self.run, self.scratch)
