"""`calibrate`: it finds the model and the scored rows, and `tasks/classify/calibration/` does the fitting.

A run keeps its target and its rows, so a plain `calibrate`, or further training, fits the same again.
`commands.evaluate` is imported late, as thresholds on a run's stored records need neither it nor torch.
"""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any

from glotfit.commands.model import LoadedModel, load
from glotfit.commands.request import scratch_folders
from glotfit.commands.results import read_results, write_predictions, write_report_and_card
from glotfit.commands.training.data import corpus_or_reason, learned_rows
from glotfit.config.commands import CalibrateOptions, LoadOptions, ScoreOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Corpus, Row
from glotfit.data.findings import counted
from glotfit.errors import DataError, SettingsError, first_line
from glotfit.events import Notice, Notify
from glotfit.models.backends import Executor
from glotfit.report.results import Results
from glotfit.report.terminal.screen import Screen
from glotfit.runs.calibration import (
    CALIBRATED_ROWS,
    NAMED,
    count_shared,
    forget_named_records,
    named_records,
    row_of,
)
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import MODEL_INFO, read_model_info
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.abstention import ROW_NAMES
from glotfit.tasks.classify.calibration.run import (
    HeldOut,
    add_prototypes,
    never_answering,
    recalibrate,
    store_calibration,
    with_new_outputs,
)
from glotfit.tasks.classify.decisions import Source
from glotfit.tasks.classify.info import ClassifierInfo, Target
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tasks.classify.spec import CLASSIFY

# The options that say what to fit. The others say how to read DATA, and where to run the model.
_TARGETS = {"target_precision", "max_error", "positive", "reset"}
_PLACEMENT = set(DeviceOptions.model_fields) - {"processes"}


def calibrate(path: str | os.PathLike[str], data: Any, options: CalibrateOptions) -> dict[str, Any]:
    """Refit a model's probabilities, and choose its thresholds or when it abstains. Its run follows suit."""
    _validate(options, data)
    run = _whole_run(RunFolder(path))
    screen = Screen()
    with run.lock(), scratch_folders() as scratch:
        run.pull()
        results = None if (run.path / MODEL_INFO).is_file() else read_results(run)
        placement = options.model_dump(include=_PLACEMENT, exclude_unset=True)
        subject = _Subject(run, results, LoadOptions.parse(placement), scratch.work, screen.show)
        old_info = _classifier_info(subject.folder)
        target = _target(old_info, options, screen.show)
        info = old_info.with_labels(old_info.label_space.with_positive(options.positive))

        if data is not None:
            info = subject.with_prototypes(info, target)
            held_out = subject.named(data, options, info)
        elif options.reset:
            _refuse_reading_options(options, target)
            held_out = subject.validation
        else:
            _refuse_reading_options(options, target)
            held_out = subject.stored_rows(named_records(run))
            _require_rows(held_out, target)
            _describe_rows(held_out, target, screen.show)
            info = subject.with_prototypes(info, target, held_out)

        info, result = subject.recalibrated(info, target, held_out)
        if results:
            with run.publishing() as staged:
                subject.store(staged, info, held_out)
                write_report_and_card(staged, screen.show)
        else:
            disk.write_json(subject.folder / MODEL_INFO, info.to_json())
        run.push()
    if old_info.calibration.abstention and not info.calibration.abstention:
        screen.say("The model no longer abstains. --max-error makes it do so again.")
    return result | {"learned_rows": subject.left_out, "reset": options.reset}


def _validate(options: CalibrateOptions, data: Any) -> None:
    targets = [options.spelling(name) for name in options.changed(["target_precision", "max_error"])]
    if options.reset and (data is not None or targets):
        other = "DATA" if data is not None else targets[0]
        raise SettingsError(f"{options.spelling('reset')} undoes `calibrate`, so it takes no {other}.")
    if len(targets) > 1:
        raise SettingsError(f"{' and '.join(targets)} each choose what the model answers. Give one of them.")


def _whole_run(named: RunFolder) -> RunFolder:
    """The run itself if its `model/` was named, as the run's scores must stay those of its model."""
    if named.remote:
        return named
    folder = named.model_folder().resolve()  # refuses a wrong path before the lock would make it
    run = RunFolder(folder.parent)
    if not named.exists and run.exists and run.finished and run.model == folder:
        return run
    return named


def _classifier_info(folder: Path) -> ClassifierInfo:
    info = read_model_info(folder)
    if info.task != CLASSIFY.name:
        raise SettingsError(f"`calibrate` is for classifiers, and this is a {info.task} model.")
    info = ClassifierInfo.of(info)
    if info.is_regression:
        raise SettingsError(
            "This model is a regression: it gives no probabilities, so there is nothing to calibrate."
        )
    return info


def _target(info: ClassifierInfo, options: CalibrateOptions, notify: Notify) -> Target | None:
    """The one that the options name, or else the model's own. None leaves it with no thresholds."""
    if options.reset:
        return None
    labels = info.label_space
    if options.max_error or options.target_precision:
        target = Target(options.max_error, options.target_precision)
    elif info.target not in (None, Target()):
        target = info.target
        notify(Notice(f"Fitting {target} again. {options.spelling('reset')} drops that target."))
    elif labels.kind == "multiclass":
        return None  # the likeliest class has the best F1 without any threshold
    else:
        target = Target()
    if labels.kind == "binary" and not target.max_error:
        labels.positive_position(options.positive)  # the thresholds are for that class, so it must be known
    return target


def _refuse_reading_options(options: CalibrateOptions, target: Target | None) -> None:
    """For a command that names no DATA. An error bound runs the model even so."""
    of_device = DeviceOptions.model_fields if target and target.max_error else ()
    given = options.model_dump(exclude_unset=True, exclude=_TARGETS)
    if idle := [name for name in given if name not in of_device]:
        raise SettingsError(f"{options.spelling(idle[0])} is for reading DATA, and none is named.")


def _require_rows(held_out: HeldOut, target: Target | None) -> None:
    """Refuse the run's stored rows if they cannot stand in for DATA."""
    if not held_out.records:
        raise SettingsError(
            "There are no validation rows to calibrate on. Name labelled data that the model was not trained "
            "on, as in: glotfit calibrate RUN held-out.csv"
        )
    if held_out.outdated and target and target.max_error:
        raise SettingsError(
            "This run ended by learning from its validation rows too, so they cannot bound its errors.\n"
            "Name fresh labelled rows, as in: glotfit calibrate RUN fresh.csv --max-error "
            f"{target.max_error:g}\nOr train with --folds 5, which scores every row out of fold."
        )


def _describe_rows(held_out: HeldOut, target: Target | None, notify: Notify) -> None:
    """Say so if the stored rows are not simply this model's validation rows."""
    if held_out.source == "data":
        notify(Notice(f"Using the {counted(len(held_out.records), 'row')} last named to `calibrate`."))
    elif held_out.outdated and target:
        message = (
            "The validation rows were scored before training learned from them too, so thresholds from them "
            "suit the final model only roughly. For exact ones, name other labelled data."
        )
        notify(Notice(message, warning=target.precision is not None))


# Training a calibrated run further


def require_calibration_rows(run: RunFolder) -> None:
    """Before a finished run is trained further: refuse if no rows could then fit its target again."""
    info = _calibrated_info(run)
    if info is None or info.target is None or _with_texts(named_records(run)):
        return
    results = read_results(run)
    if results.metrics["valid"] and not (info.target.max_error and results.refit_step):
        return
    raise SettingsError(
        f"{run} has {info.target}, which new weights would not keep, and it has not stored the texts "
        f"to fit that again.\nDrop it with: glotfit calibrate {shlex.quote(run.name)} --reset\n"
        "Then train further, and run `calibrate` on labelled rows again."
    )


def calibrate_again(run: RunFolder, staged: RunFolder, notify: Notify) -> None:
    """Fit what `calibrate` gave the model in `run` to the one in `staged`, which is to replace it."""
    old_info = _calibrated_info(run)
    if old_info is None:
        return
    target = old_info.target
    info = _classifier_info(staged.model).with_labels(old_info.label_space)
    named = _with_texts(named_records(run))
    if target is None and not named:
        disk.write_json(staged.model / MODEL_INFO, info.to_json())
        return

    results = read_results(staged)
    placement = results.settings.model_dump(include={"device", "plain", "threads"})
    with scratch_folders() as scratch:
        subject = _Subject(run, results, LoadOptions.parse(placement), scratch.work, notify)
        held_out = subject.stored_rows(subject.scored_again(named))
        try:
            _require_rows(held_out, target)
            info = subject.with_prototypes(info, target, held_out)
            info, _ = subject.recalibrated(info, target, held_out)
        except (DataError, SettingsError) as error:
            if not target or not target.max_error:
                raise
            info = never_answering(info, target.max_error, held_out)
            message = (
                f"The new weights cannot show {target}, so the model now abstains on every text. "
                f"{first_line(error)}\nRun `calibrate` on more labelled rows, or with a higher --max-error. "
                "`calibrate --reset` drops the bound."
            )
            notify(Notice(message, warning=True))
        else:
            rows = counted(len(held_out.records), ROW_NAMES[held_out.source])
            notify(Notice(f"Fitted {target or 'the probabilities'} again, on {rows}."))
        subject.store(staged, info, held_out)


def _calibrated_info(run: RunFolder) -> ClassifierInfo | None:
    info = read_model_info(run.model)
    if info.task != CLASSIFY.name:
        return None
    info = ClassifierInfo.of(info)
    return info if info.is_calibrated else None


def _with_texts(records: list[Record]) -> list[Record]:
    """Under `--no-keep-texts`, none."""
    return [record for record in records if "text" in record]


class _Subject:
    """The model to calibrate, with its scored rows. Its weights and its data are opened only if needed."""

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
        if held_out.source == "folds" or held_out.outdated or not _with_texts(held_out.records):
            return held_out
        return replace(held_out, records=self._unlearned(held_out.records))

    def named(self, data: Any, options: CalibrateOptions, info: ClassifierInfo) -> HeldOut:
        """The rows of `data` that the model has not learned."""
        from glotfit.commands.evaluate import model_records, scored_records

        reading = options.model_dump(exclude_unset=True, exclude=_TARGETS)
        if info.prototypes:
            reading.pop("processes", None)  # new prototypes are in this process alone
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
        return HeldOut(records, "data")

    def scored_again(self, records: list[Record]) -> list[Record]:
        """Records of earlier weights, as this model scores those of their texts that it has not learned."""
        if not records or not (unlearned := self._unlearned(records)):
            return []
        with self._running() as (classifier, executor):
            return with_new_outputs(unlearned, classifier, executor)

    def _unlearned(self, records: list[Record]) -> list[Record]:
        """The records of the texts that neither the model nor an ancestor has learned."""
        learned = learned_rows(self.folder)
        if learned is None:
            message = "Calibration holds only if the model never learned these rows, which cannot be checked."
            self.notify(Notice(message, warning=True))
            return records
        unlearned = list(compress(records, ~learned.among(map(row_of, records))))
        self.left_out = len(records) - len(unlearned)
        if unlearned and self.left_out:
            rows = counted(self.left_out, "row")
            self.notify(Notice(f"The model learned from {rows} here, so calibration leaves them out."))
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
        if held_out and held_out.source == "data" and (named := _with_texts(held_out.records)):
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
        metrics = self.results.metrics
        store_calibration(staged, info, self.stored, metrics)
        forget_named_records(staged)
        if held_out.source == "data":
            write_predictions(staged, NAMED, held_out.records, self.results.settings.keep_texts)

        # Without named rows or a target, the model is as training left it.
        used = held_out.records if held_out.source == "data" or info.target else []
        for split, records in self.stored.items():
            metrics[split].pop(CALIBRATED_ROWS, None)
            if count := count_shared(used, records):
                metrics[split][CALIBRATED_ROWS] = count
        disk.write_json(staged.metrics, metrics)
        if count := (metrics["test"] or {}).get(CALIBRATED_ROWS):
            message = f"{count:,} of these rows are the run's test rows, so its test scores now lean high."
            self.notify(Notice(f"{message} They are marked so.", warning=True))

    @contextmanager
    def _running(self) -> Iterator[tuple[Classifier, Executor]]:
        model = self._model
        screen = model.screen()
        with screen.watching(), model.running(model.options, screen) as executor:
            assert isinstance(model.predictor, Classifier)
            yield model.predictor, executor

    @cached_property
    def _model(self) -> LoadedModel:
        return load(self.folder, self.placement)
