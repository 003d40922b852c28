"""The rows that an export is trimmed for, quantized by, and scored on.

No score rests on a row that the model learned, or that the trimming or the choice of a quantization saw.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.commands.training.data import corpus_or_reason, learned_rows
from glotfit.config.commands import EvaluateOptions, ExportOptions
from glotfit.config.data import DataOptions
from glotfit.data import Corpus, Row, Split, load_split
from glotfit.data.findings import counted
from glotfit.data.rows.division import LearnedRows
from glotfit.errors import DataError
from glotfit.exporters.exporter import Exporter
from glotfit.models.trimmed import why_unreadable
from glotfit.predictor import Predictor, fixed_sample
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
# Where `--data` is all there is, one row in this many is set aside for the scores, if that makes enough.
_ONE_SCORED_IN = 4
_LEAST_SCORED = 50
# Each quantization may have to answer the rows that choose among them.
_MOST_CHOOSING_ROWS = 500


@dataclass(frozen=True)
class CheckRows:
    rows: list[Row]
    description: str  # such as "test rows"
    are_scored: bool  # or else only the outputs are compared
    learned: int = 0  # rows that were left out, as the model has learned them
    unreadable: int = 0  # rows that were left out, as the export gives them no answer

    def remarks(self) -> Iterator[str]:
        if self.learned:
            yield f"The check leaves out {counted(self.learned, 'row')} that the model has learned."
        if self.unreadable:
            yield f"It gives no answer for {counted(self.unreadable, 'row')} in other scripts."


@dataclass
class ExportRows:
    """They are read only when they are needed."""

    run: RunFolder
    info: ModelInfo
    predictor: Predictor
    exporter: Exporter[Any]
    options: ExportOptions
    workdir: Path
    screen: Screen

    def __post_init__(self) -> None:
        self._given = self._read_given()
        self._to_fit = None  # the rows of `--data` that stand in for the training rows
        if self._given is None or not (self.options.trim or self.options.int8) or self._corpus_if_any:
            return
        self._to_fit = self._given
        if len(self._given) >= _ONE_SCORED_IN * _LEAST_SCORED:
            is_scored = np.random.default_rng(0).permutation(len(self._given)) % _ONE_SCORED_IN == 0
            self._to_fit = self._given.part(~is_scored)
            self._given = self._given.part(is_scored)

    def to_trim_for(self) -> Iterable[Row]:
        """The training rows alone, so that the check is of words that the trimming has not seen."""
        if self._corpus_if_any:
            return self._corpus_if_any.all_training
        if self._to_fit is not None:
            self.screen.say(f"Trimming for {counted(len(self._to_fit), 'row')} of --data, as {self._corpus}.")
            return self._to_fit
        if not self.run.exists:
            raise DataError(
                f"--trim needs the training data to know which words to keep, and {self._corpus}.\n"
                "Name data in the languages that it is to read with --data."
            )
        raise DataError(
            f"--trim needs the run's training data, and {self._corpus}.\n"
            "Correct its path in the run's config.toml, or name data in the same languages with --data."
        )

    def to_report_on(self, exported: ModelInfo) -> CheckRows:
        """`--data`, or else the test or validation rows. If the model has learned them all, any at hand."""
        if self._given is not None:
            was_trimmed_for = self.options.trim and self._given is self._to_fit
            held_out = {} if was_trimmed_for else {"rows of --data": self._given}
            others = {"rows of --data": self._given}
        else:
            held_out = self._splits("test", "validation")
            others = self._splits("training")
        return self._first_of(held_out, others, exported, self.options.check_rows or self.exporter.check_rows)

    def to_choose_on(self, exported: ModelInfo, reported: CheckRows) -> CheckRows:
        """For a quantization: none of the test rows, and none of those that are reported on."""
        held_out = self._splits("validation")
        if self._to_fit is not None and self._to_fit is not self._given:
            held_out["other rows of --data"] = self._to_fit
        held_out.pop(reported.description, None)
        taken = LearnedRows.of(reported.rows if reported.are_scored else ())
        held_out = {name: split.part(~taken.among(split)) for name, split in held_out.items()}
        size = min(self.options.check_rows or self.exporter.check_rows, _MOST_CHOOSING_ROWS)
        return self._first_of(held_out, self._splits("training"), exported, size)

    def _first_of(
        self, held_out: dict[str, Split], others: dict[str, Split], exported: ModelInfo, size: int
    ) -> CheckRows:
        """A sample of the first split that has rows left. Only those that are `held_out` are scored."""
        for are_scored, splits in ((True, held_out), (False, others)):
            for description, split in splits.items():
                left = split.part(~self._learned.among(split)) if are_scored else split
                sample = fixed_sample(self.exporter.rows_to_check(self.predictor, left), size)
                rows = [row for row in sample if not why_unreadable(row, exported)]
                if rows:
                    return CheckRows(
                        rows, description, are_scored, len(split) - len(left), len(sample) - len(rows)
                    )
        made_up = [self.exporter.made_up_row(text, self.predictor) for text in _MADE_UP_TEXTS]
        readable = [row for row in made_up if not why_unreadable(row, exported)]
        return CheckRows(readable or made_up, "made-up texts", are_scored=False)

    def _splits(self, *words: str) -> dict[str, Split]:
        """Those of these splits that the run has, by their descriptions."""
        corpus = self._corpus_if_any
        if corpus is None:
            return {}
        splits = {"test": corpus.test, "validation": corpus.valid, "training": corpus.train}
        return {f"{word} rows": split for word in words if (split := splits[word])}

    def _read_given(self) -> Split | None:
        """The rows of `--data`."""
        if not self.options.data:
            return None
        reading_options = self.options.model_dump(include=set(DataOptions.model_fields), exclude_unset=True)
        split, findings = load_split(
            task_spec(self.info.task).data_spec(),
            self.options.data,
            self.predictor.data_options(EvaluateOptions.parse(reading_options), labelled=True),
            labels=self.predictor.labels,
            trained_columns=self.info.columns,
            trained_languages=self.info.languages,
            workdir=self.workdir,
        )
        print_findings(findings, self.screen.console)
        return split

    @cached_property
    def _learned(self) -> LearnedRows:
        return learned_rows(self.run.path) or LearnedRows()

    @cached_property
    def _corpus(self) -> Corpus | str:
        """The run's rows, or why they cannot be had."""
        return corpus_or_reason(self.run, self.workdir)

    @property
    def _corpus_if_any(self) -> Corpus | None:
        return self._corpus if isinstance(self._corpus, Corpus) else None
