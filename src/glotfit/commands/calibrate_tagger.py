"""`calibrate` for a tagger: it finds the rows and runs the model, and `tasks/tag/recall.py` chooses."""

from collections.abc import Iterable
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from glotfit.commands.calibration_subject import Calibration, is_unlearned, store_used_rows
from glotfit.commands.evaluate import evaluate_by
from glotfit.commands.results import write_predictions
from glotfit.commands.training.data import corpus_or_reason
from glotfit.config.commands import EvaluateOptions, LoadOptions
from glotfit.data import Corpus, Row, load_split, stage
from glotfit.data.findings import counted
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import rescored
from glotfit.progress import phase, track
from glotfit.report.results import SPLITS, Results
from glotfit.report.terminal.check import print_findings
from glotfit.runs.calibration import named_records, row_of, with_texts
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, new_record
from glotfit.runs.records import MODEL_INFO
from glotfit.storage import disk
from glotfit.tasks.tag.data import DATA_SPEC
from glotfit.tasks.tag.info import RecallTarget, TaggerInfo
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.recall import Coverage, as_raw_text
from glotfit.tasks.tag.spans import Span, annotate, scorable, true_spans


class TaggerCalibration(Calibration):
    """One calibration of one tagger. `choose` is left out to reset it."""

    def __init__(
        self, run: RunFolder, results: Results | None, placement: LoadOptions, workdir: Path, notify: Notify
    ) -> None:
        super().__init__(run, results, placement, workdir, notify)
        self.target: RecallTarget | None = None
        self.used: list[Record] = []  # the rows that the target rests on
        self.are_named = False  # whether those are other than the validation rows
        self.result: dict[str, Any] = {
            "rows": 0,
            "learned_rows": 0,
            "target_recall": None,
            "min_probability": None,
            "confirmed": False,
            "outcomes": {},
        }

    def named_rows(self, data: Any, reading: dict[str, Any], inputs: Path) -> list[Row]:
        """`reading` are options of `evaluate`."""
        self.are_named = True
        model = self._model
        split, findings = load_split(
            DATA_SPEC,
            stage(data, inputs),
            EvaluateOptions.parse(reading),
            labels=model.predictor.labels,
            trained_columns=model.info.columns,
            trained_languages=model.info.languages,
            workdir=self.workdir,
        )
        print_findings(findings, model.screen().console)
        return list(split)

    def stored_rows(self) -> list[Row]:
        """The rows that were named earlier, or else the validation rows."""
        if named := with_texts(named_records(self.run)):
            self.are_named = True
            self.notify(Notice(f"Using the {counted(len(named), 'row')} last named to `calibrate`."))
            return [annotate(row_of(own), [Span(*span) for span in own["reference"]], None) for own in named]
        if isinstance(self._corpus, Corpus) and self._corpus.valid:
            return list(self._corpus.valid)
        raise SettingsError(
            "There are no validation rows to calibrate on. Name labelled data that the model was not trained "
            "on, as in: glotfit calibrate RUN held-out.conll --target-recall 0.95"
        )

    def choose(self, rows: list[Row], recall: float) -> None:
        records = self._with_every_span(self._unlearned(rows))
        coverage = Coverage.of(records, self._tagger.labels.names)
        if not len(coverage.spans):
            raise DataError("None of these rows has a span of a type that the model knows. Check --label.")
        least, confirmed = coverage.choose(recall)
        self.target = RecallTarget(recall=recall, min_probability=least)
        self.used = [
            own | {"output": [span for span in own["output"] if span[3] >= least]} for own in records
        ]
        self.result |= {
            "rows": len(records),
            "target_recall": recall,
            "min_probability": least,
            "confirmed": confirmed,
            "outcomes": coverage.outcomes(least),
        }

    def write_info(self, model_folder: Path) -> None:
        info = TaggerInfo.of(self._model.info).model_copy(update={"recall_target": self.target})
        disk.write_json(model_folder / MODEL_INFO, info.to_json())

    def store(self, staged: RunFolder) -> None:
        """Write the target, the rows that it rests on, and the run's scores under it."""
        assert self.results is not None
        self.write_info(staged.model)
        keep_texts = self.results.settings.keep_texts
        stored = {split: self.results.rows(split) for split in self.results.splits}
        if isinstance(self._corpus, Corpus):
            for split in stored:
                stored[split] = self._scored_again(split, getattr(self._corpus, split))
                write_predictions(staged, split, stored[split], keep_texts)
            if self.target and "test" in stored:
                # These records hold only the spans that the model gives, and so all of them count.
                coverage = Coverage.of(stored["test"], self._tagger.labels.names)
                self.result["outcomes"]["test"] = coverage.outcome(0)
        else:
            message = f"The run's rows cannot be read: {self._corpus}. So its scores stay as they were."
            self.notify(Notice(message, warning=True))
        named = self.used if self.are_named else []
        store_used_rows(staged, self.results, stored, self.used, named, self.notify)

    def _scored_again(self, split: str, rows: Iterable[Row]) -> list[Record]:
        """The split's records under the target. The run's metrics follow suit."""
        assert self.results is not None
        metrics = self.results.metrics
        with self._executor() as executor, phase(f"Scoring the {SPLITS[split]} rows as calibrated"):
            self._tagger.min_probability = self.target.min_probability if self.target else None
            options = EvaluateOptions.parse({})
            evaluation = evaluate_by(metrics[split].get("by"), self._tagger, rows, executor, options)
        metrics[split] = rescored(metrics[split], evaluation.scores)
        return list(evaluation.records())

    def _unlearned(self, rows: list[Row]) -> list[Row]:
        unlearned = list(compress(rows, is_unlearned(self.folder, rows, self.notify)))
        self.result["learned_rows"] = len(rows) - len(unlearned)
        if not unlearned:
            raise DataError(
                "The model learned from all of these rows, so they cannot show what it misses.\n"
                "Name other labelled data."
            )
        return unlearned

    def _with_every_span(self, rows: list[Row]) -> list[Record]:
        """A record for each row, whose output has every span that some probability would give."""
        records = []
        with self._executor() as executor:
            answers = self._tagger.decoded(map(as_raw_text, rows), executor, min_probability=0)
            for row, (_, _, decoded) in zip(rows, track(answers, "Calibrating", len(rows)), strict=True):
                score_of = dict(zip(decoded.spans, decoded.scores, strict=True))
                details = {
                    "reference": [list(span) for span in self._tagger.labels.respelt(true_spans(row))],
                    "output": [[*span, score_of[span]] for span in scorable(decoded.spans, row)],
                }
                records.append(new_record(row, details))
        return records

    @cached_property
    def _corpus(self) -> Corpus | str:
        return corpus_or_reason(self.run, self.workdir)

    @property
    def _tagger(self) -> Tagger:
        assert isinstance(self._model.predictor, Tagger)
        return self._model.predictor
