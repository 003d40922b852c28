"""The rows that an export is trimmed for and checked on."""

from collections.abc import Iterable
from functools import cached_property

from glotfit.commands.request import Scratch, read_corpus
from glotfit.commands.training import record, setup
from glotfit.config.commands import EvaluateOptions, ExportOptions
from glotfit.config.data import DataOptions
from glotfit.data import Corpus, Row, load_split
from glotfit.errors import DataError, GlotfitError, first_line
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import SPLITS, Results
from glotfit.tasks import task_spec
from glotfit.tasks.base import Predictor
from glotfit.tasks.seq2seq.rows import sample

_MADE_UP = [
    "Hello.",
    "Zwei Kinder spielen heute im Garten hinter dem Haus.",
    "Где вокзал?",
    "今日は晴れです。 " * 9,
]


class ExportRows:
    def __init__(
        self,
        run: RunFolder,
        results: Results | None,
        predictor: Predictor,
        notes: ModelInfo,
        options: ExportOptions,
        scratch: Scratch,
    ) -> None:
        self.run, self.results, self.notes, self.options, self.scratch = run, results, notes, options, scratch
        self.named: Iterable[Row] | None = None
        if options.data:
            reading = options.model_dump(include=set(DataOptions.model_fields), exclude_unset=True)
            self.named, findings = load_split(
                task_spec(notes.task).reading(),
                options.data,
                predictor.reading(EvaluateOptions.parse(reading), labelled=True),
                labels=predictor.labels,
                trained_columns=notes["columns"],
                workdir=scratch.work,
            )
            print_findings(findings, Screen().console)

    @cached_property
    def _corpus(self) -> Corpus | str:
        """The run's data, or why it cannot be had."""
        if not self.run.exists:
            return "this model is not in its run's folder"
        try:
            settings = setup.current_settings(self.run)
            corpus = read_corpus(self.notes["task"], settings.data, settings, self.scratch)
        except GlotfitError as error:
            return first_line(error).rstrip(".")
        return "; ".join(record.data_differences(self.run.read_record(), corpus)) or corpus

    def to_trim_for(self) -> Iterable[Row]:
        """The training rows alone, so that the check is of words that the trimming has not seen."""
        if isinstance(self._corpus, Corpus):
            return self._corpus.train
        if self.named is None:
            raise DataError(
                f"--trim needs the run's training data, and {self._corpus}.\n"
                "Correct its path in the run's config.toml, or name data in the same languages with --data."
            )
        Screen().say(
            f"Trimming for --data, as {self._corpus}. The check on those same rows is then too kind."
        )
        return self.named

    def to_check_on(self) -> tuple[list[Row], str, bool]:
        """The rows, what they are in words, and whether they can be scored."""
        size = self.options.check_rows or (200 if self.notes["task"] == "summarize" else 1000)
        if self.named is not None:
            return sample(self.named, size), "rows of --data", True
        for split in self.results.splits[:1] if self.results and self.run.predictions.exists() else ():
            assert self.results
            if "text" in (records := self.results.rows(split))[0]:
                return sample([_row(own, self.notes) for own in records], size), f"{SPLITS[split]} rows", True
        if isinstance(self._corpus, Corpus):
            split = next(name for name in (*SPLITS, "train") if getattr(self._corpus, name))
            return sample(getattr(self._corpus, split), size), f"{SPLITS.get(split, 'training')} rows", True
        source, target = self.notes.get("pairs", [("und", "und")])[0]
        return [Row(text, source, target_lang=target) for text in _MADE_UP], "made-up texts", False


def _row(stored: Record, notes: ModelInfo) -> Row:
    """The row that a record in `predictions/` came from, as far as scoring needs it."""
    row, reference = Row(stored["text"], stored["lang"]), stored.get("reference")
    if notes["task"] == "embed":
        row.targets, row.score = (stored["reference"],), stored.get("score")
    elif notes["task"] in ("translate", "summarize"):
        row.targets, row.summary = tuple(stored["reference"]), notes["task"] == "summarize"
        pairs = (pair for pair in notes["pairs"] if row.lang == (pair[0] if row.summary else "-".join(pair)))
        row.lang, row.target_lang = next(
            pairs, (row.lang, "") if row.summary else row.lang.partition("-")[::2]
        )
    elif notes["task"] == "classify" and reference is None:
        row.labels = ("\0",)  # no label of the model
    elif notes["task"] == "classify" and not notes["labels"]["soft"]:
        row.labels = (reference,) if isinstance(reference, str) else tuple(stored["reference"])
    elif notes["task"] == "classify" and notes["labels"]["kind"] == "binary":
        row.labels = (str(stored["reference"][1]),)
    elif notes["task"] == "classify":
        row.labels, row.shares = tuple(notes["labels"]["names"]), tuple(stored["reference"])
    return row
