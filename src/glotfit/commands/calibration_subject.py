"""The model that `calibrate` works on, and the rows that can calibrate it.

`commands.evaluate` is imported late, as thresholds on a run's stored records need neither it nor torch.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any

from glotfit.commands.model import LoadedModel, load
from glotfit.commands.relatives import with_groups
from glotfit.commands.results import write_predictions
from glotfit.commands.training.data import corpus_or_reason, learned_rows
from glotfit.config.commands import LoadOptions, ScoreOptions
from glotfit.data import Corpus, Row, Split
from glotfit.data.findings import counted
from glotfit.data.rows.split import Spool
from glotfit.errors import DataError
from glotfit.events import Notice, Notify
from glotfit.models.backends import Executor
from glotfit.report.results import Results
from glotfit.runs.calibration import (
    CALIBRATED_ROWS,
    NAMED,
    count_shared,
    forget_named_records,
    row_of,
    with_texts,
)
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.run import (
    HeldOut,
    add_prototypes,
    recalibrate,
    store_calibration,
    with_new_outputs,
)
from glotfit.tasks.classify.data import DATA_SPEC
from glotfit.tasks.classify.decisions import Source
from glotfit.tasks.classify.info import ClassifierInfo, Target
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import ScoredRows


class Calibration:
    """What calibrating any model needs. Its weights are opened only if needed."""

    def __init__(
        self, run: RunFolder, results: Results | None, placement: LoadOptions, workdir: Path, notify: Notify
    ) -> None:
        """`run` has the training rows, and `results` the model. Without those, `run` is a model's folder."""
        self.run = run
        self.results = results
        self.folder = results.run.model if results else run.path
        self.placement = placement
        self.workdir = workdir
        self.notify = notify

    @cached_property
    def _model(self) -> LoadedModel:
        return load(self.folder, self.placement)

    @contextmanager
    def _executor(self) -> Iterator[Executor]:
        model = self._model
        screen = model.screen()
        with screen.watching(), model.running(model.options, screen) as executor:
            yield executor


class Subject(Calibration):
    """The classifier to calibrate, with its scored rows. Its data is opened only if needed."""

    def __init__(
        self, run: RunFolder, results: Results | None, placement: LoadOptions, workdir: Path, notify: Notify
    ) -> None:
        super().__init__(run, results, placement, workdir, notify)
        # Every split is read, so that a damaged file stops the command before it changes anything.
        self.stored = {split: results.rows(split) for split in results.splits} if results else {}
        self.was_refitted = results is not None and results.refit_step is not None
        source: Source = "folds" if results and results.folds else "validation"
        self.validation = HeldOut(self.stored.get("valid", []), source, self.was_refitted)
        self.left_out = 0  # rows that the model had learned

    def stored_rows(self, named: list[Record]) -> HeldOut:
        """The rows that were named earlier, or else the validation rows."""
        if named:
            return HeldOut(named, "data")
        held_out = self.validation
        # The final model has learned the rows of its folds and of a refit, but other weights scored them.
        if held_out.source == "folds" or held_out.outdated or not with_texts(held_out.records):
            return held_out
        return replace(held_out, records=self._unlearned(held_out.records))

    def named(self, data: Any, reading: dict[str, Any], info: ClassifierInfo) -> HeldOut:
        """The rows of `data` that the model has not learned. `reading` are options of `evaluate`."""
        from glotfit.commands.evaluate import model_records, scored_records

        if info.prototypes:
            # New prototypes are in this process alone.
            reading = {name: value for name, value in reading.items() if name != "processes"}
            records = model_records(self._model, data, ScoreOptions.parse(reading))
        else:
            records = scored_records(self.folder, data, ScoreOptions.parse(reading))
        records = self._unlearned(records)
        if not records:
            raise DataError(
                "The model learned from all of these rows, so they cannot show how often it is wrong.\n"
                "Name other labelled data, or train with --folds 5 and name none."
            )
        if not ScoredRows.from_records(records, info).known.any():
            raise DataError(
                "None of these rows has a label that the model knows. Check the data and --label."
            )
        return HeldOut(self._grouped(records), "data")

    def _grouped(self, records: list[Record]) -> list[Record]:
        """The records with one `group` for translations and near-copies, which are not independent."""

        def labelled(record: Record) -> Row:
            group = str(record["group"]) if "group" in record else None
            return replace(row_of(record), labels=(str(record["reference"]),), group=group)

        # A tuned classifier has blurred the texts of a class, so the model that it started from is asked.
        encoder = self.run.start if self.run.start.is_dir() else self.folder
        rows = Split.of(Spool(self.workdir, map(labelled, records)))
        grouped, _ = with_groups(rows, DATA_SPEC, None, str(encoder), self.placement)
        numbers: dict[str, int] = {}
        return [
            record if row.group is None else record | {"group": numbers.setdefault(row.group, len(numbers))}
            for record, row in zip(records, grouped, strict=True)
        ]

    def scored_again(self, records: list[Record]) -> list[Record]:
        """Records of earlier weights, as this model scores those of their texts that it has not learned."""
        if not records or not (unlearned := self._unlearned(records)):
            return []
        with self._running() as (classifier, executor):
            return with_new_outputs(unlearned, classifier, executor)

    def _unlearned(self, records: list[Record]) -> list[Record]:
        """The records of the texts that neither the model nor an ancestor has learned."""
        unlearned = list(
            compress(records, is_unlearned(self.folder, list(map(row_of, records)), self.notify))
        )
        self.left_out = len(records) - len(unlearned)
        return unlearned

    def with_prototypes(
        self, info: ClassifierInfo, target: Target | None, held_out: HeldOut | None = None
    ) -> ClassifierInfo:
        """For an error bound: the info of a model that knows what its training texts were like.

        The stored records, and those of `held_out`, gain their distances from these texts.
        """
        if info.prototypes or not target or not target.max_error:
            return info
        corpus = corpus_or_reason(self.run, self.workdir)
        if isinstance(corpus, Corpus) and not corpus.train:
            corpus = "this student learned from unlabelled texts alone"
        if not isinstance(corpus, Corpus):
            message = (
                f"The training data cannot be read: {corpus}. So the model will abstain by its "
                "probabilities alone, and may answer a text that is unlike anything in training."
            )
            self.notify(Notice(message, warning=True))
            return info

        learned: Iterable[Row] = corpus.train
        scored: list[tuple[Iterable[Row], list[Record]]] = []
        if corpus.test:
            scored.append((corpus.test, self.stored["test"]))
        if corpus.valid and self.was_refitted:
            learned = chain(corpus.train, corpus.valid)
        elif corpus.valid:
            scored.append((corpus.valid, self.stored["valid"]))
        if held_out and held_out.source == "data" and (named := with_texts(held_out.records)):
            scored.append((list(map(row_of, named)), named))
        with self._running() as (classifier, executor):
            return add_prototypes(info, classifier, executor, learned, scored)

    def recalibrated(
        self, info: ClassifierInfo, target: Target | None, held_out: HeldOut
    ) -> tuple[ClassifierInfo, dict[str, Any]]:
        settings = self.results.settings if self.results else None
        return recalibrate(info, target, held_out, self.stored.get("test", []), settings)

    def store(self, staged: RunFolder, info: ClassifierInfo, held_out: HeldOut) -> None:
        """Write the info, the rows that it rests on, and the run's scores under it."""
        assert self.results is not None
        store_calibration(staged, info, self.stored, self.results.metrics)
        named = held_out.records if held_out.source == "data" else []
        # Without named rows or a target, the model is as training left it.
        used = held_out.records if info.target else named
        store_used_rows(staged, self.results, self.stored, used, named, self.notify)

    @contextmanager
    def _running(self) -> Iterator[tuple[Classifier, Executor]]:
        with self._executor() as executor:
            assert isinstance(self._model.predictor, Classifier)
            yield self._model.predictor, executor


def is_unlearned(model_folder: Path, rows: list[Row], notify: Notify) -> list[bool]:
    """For each row, whether neither the model nor an ancestor has learned its text."""
    learned = learned_rows(model_folder)
    if learned is None:
        message = "Calibration holds only if the model never learned these rows, which cannot be checked."
        notify(Notice(message, warning=True))
        return [True] * len(rows)
    is_learned = learned.among(rows)
    if is_learned.any() and not is_learned.all():
        count = counted(int(is_learned.sum()), "row")
        notify(Notice(f"The model learned from {count} here, so calibration leaves them out."))
    return (~is_learned).tolist()


def store_used_rows(
    staged: RunFolder,
    results: Results,
    stored: dict[str, list[Record]],
    used: list[Record],
    named: list[Record],
    notify: Notify,
) -> None:
    """Keep the `named` rows, and write the metrics with how many of each stored split's rows were `used`."""
    forget_named_records(staged)
    if named:
        write_predictions(staged, NAMED, named, results.settings.keep_texts)
    metrics = results.metrics
    for split, records in stored.items():
        metrics[split].pop(CALIBRATED_ROWS, None)
        if count := count_shared(used, records):
            metrics[split][CALIBRATED_ROWS] = count
    disk.write_json(staged.metrics, metrics)
    if tested := (metrics["test"] or {}).get(CALIBRATED_ROWS):
        message = f"{tested:,} of these rows are the run's test rows, so its test scores now lean high."
        notify(Notice(f"{message} They are marked so.", warning=True))
