"""`calibrate`: it finds the model and the scored rows, and `tasks/classify/calibration/` does the fitting.

`commands.evaluate` is imported late, as thresholds on a run's stored records need neither it nor torch.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from glotfit.commands.model import LoadedModel, load
from glotfit.commands.request import scratch_folders
from glotfit.commands.results import read_results, write_report_and_card
from glotfit.commands.training.data import corpus_or_reason
from glotfit.config.commands import CalibrateOptions, LoadOptions, ScoreOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Corpus, Row
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.report.results import Results
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import MODEL_INFO, read_model_info
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.run import (
    Records,
    add_prototypes,
    recalibrate,
    store_calibration,
    unlearned_records,
)
from glotfit.tasks.classify.decisions import Source
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.spec import CLASSIFY

# The options that say what to fit. The others say how to read DATA, and where to run the model.
_TARGETS = {"target_precision", "max_error", "reset"}


def calibrate(path: str | os.PathLike[str], data: Any, options: CalibrateOptions) -> dict[str, Any]:
    """Refit a model's probabilities, and choose its thresholds or when it abstains. Its run follows suit."""
    _validate(options, data)
    run = _whole_run(RunFolder(path))
    screen = Screen()
    with run.lock():
        run.pull()
        is_bare_model = (run.path / MODEL_INFO).is_file()
        results = None if is_bare_model else read_results(run)
        folder = run.path if is_bare_model else run.model
        old_info = _classifier_info(folder)

        # Every split is read, so that a damaged file stops the command before it changes anything.
        stored = {split: results.rows(split) for split in results.splits} if results else {}
        info, result = _recalibrated(old_info, folder, results, stored, data, options, screen.show)
        if results:
            with run.publishing() as staged:
                store_calibration(staged, info, stored, results.metrics)
                disk.write_json(staged.metrics, results.metrics)
                write_report_and_card(staged, screen.show)
        else:
            disk.write_json(folder / MODEL_INFO, info.to_json())
        run.push()
    if old_info.calibration.abstention and options.max_error is None:
        screen.say("The model no longer abstains. --max-error makes it do so again.")
    return result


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


def _recalibrated(
    info: ClassifierInfo,
    folder: Path,
    results: Results | None,
    stored: Records,
    data: Any,
    options: CalibrateOptions,
    notify: Notify,
) -> tuple[ClassifierInfo, dict[str, Any]]:
    """The model's new info, and the command's result. Nothing is written."""
    reading = options.model_dump(exclude_unset=True, exclude=_TARGETS)
    records = stored.get("valid", [])
    if data is None:
        _check_stored_records(results, records, reading, options, notify)
    if options.max_error is not None:
        with scratch_folders() as scratch:
            inputs = _ErrorBoundInputs(folder, results, options, scratch.work, notify)
            info = inputs.with_prototypes(info, stored)
            if data is not None:
                records = inputs.fresh_records(data, reading)
    elif data is not None:
        from glotfit.commands.evaluate import scored_records

        records = scored_records(folder, data, ScoreOptions.parse(reading))

    test_records = stored.get("test", [])
    source: Source = "folds" if results and results.folds else "validation"
    if data is not None:
        source = "data"
        test_hashes = {record["hash"] for record in test_records}
        if overlap := sum(record["hash"] in test_hashes for record in records):
            message = f"{overlap:,} of these rows are the run's test rows, so its test scores now lean high."
            notify(Notice(message, warning=True))
    settings = results.settings if results else None
    outdated = data is None and results is not None and results.refit_step is not None
    return recalibrate(info, records, test_records, settings, options, outdated, source)


def _check_stored_records(
    results: Results | None,
    records: list[Record],
    reading: dict[str, Any],
    options: CalibrateOptions,
    notify: Notify,
) -> None:
    """Refuse, or warn, if the run's validation records cannot stand in for DATA."""
    if not records and not options.reset:
        raise SettingsError(
            "There are no validation rows to calibrate on. Name labelled data that the model was not trained "
            "on, as in: glotfit calibrate RUN held-out.csv"
        )
    # An error bound runs the model even without DATA.
    of_device = DeviceOptions.model_fields if options.max_error else ()
    if idle := [name for name in reading if name not in of_device]:
        raise SettingsError(f"{options.spelling(idle[0])} is for reading DATA, and none is named.")
    if not results or not results.refit_step or options.reset:
        return
    if options.max_error:
        raise SettingsError(
            "This run ended by learning from its validation rows too, so they cannot bound its errors.\n"
            "Name fresh labelled rows, as in: glotfit calibrate RUN fresh.csv --max-error "
            f"{options.max_error:g}\nOr train with --folds 5, which scores every row out of fold."
        )
    message = (
        "The validation rows were scored before training learned from them too, so these thresholds "
        "suit the final model only roughly. For exact ones, name other labelled data."
    )
    notify(Notice(message, warning=True))


@dataclass
class _ErrorBoundInputs:
    """What `--max-error` needs of the model and of its training rows. Each is opened only if needed."""

    folder: Path  # the model's
    results: Results | None  # None for a model outside its run
    options: CalibrateOptions
    workdir: Path
    notify: Notify

    def with_prototypes(self, info: ClassifierInfo, stored: Records) -> ClassifierInfo:
        """The info of a model that knows what its training texts were like. `stored` gains what follows."""
        if info.prototypes:
            return info
        corpus = self._corpus
        if isinstance(corpus, Corpus) and not corpus.train:
            corpus = "this student learned from unlabelled texts alone"
        if not isinstance(corpus, Corpus):
            message = (
                f"The training data cannot be read: {corpus}. So the model will abstain by its "
                "probabilities alone, and may answer a text that is unlike anything in training."
            )
            self.notify(Notice(message, warning=True))
            return info

        scored = [(corpus.test, stored["test"])] if corpus.test else []
        if corpus.valid and not self._was_refitted:
            scored.append((corpus.valid, stored["valid"]))
        model = self._model
        screen = model.screen()
        with screen.watching(), model.running(model.options, screen) as executor:
            assert isinstance(model.predictor, Classifier)
            return add_prototypes(info, model.predictor, executor, self._learned(corpus), scored)

    def fresh_records(self, data: Any, reading: dict[str, Any]) -> list[Record]:
        """The scored rows of `data`, without any that the model learned from."""
        from glotfit.commands.evaluate import model_records

        in_one_process = {name: value for name, value in reading.items() if name != "processes"}
        records = model_records(self._model, data, ScoreOptions.parse(in_one_process))
        corpus = self._corpus
        if not isinstance(corpus, Corpus):
            message = (
                "The bound holds only if the model never learned from these rows, which cannot be checked"
            )
            self.notify(Notice(f"{message}: {corpus}.", warning=True))
            return records
        return unlearned_records(records, self._learned(corpus), self.notify)

    @property
    def _was_refitted(self) -> bool:
        return self.results is not None and self.results.refit_step is not None

    def _learned(self, corpus: Corpus) -> Iterable[Row]:
        if self._was_refitted and corpus.valid:
            return chain(corpus.train, corpus.valid)
        return corpus.train

    @cached_property
    def _model(self) -> LoadedModel:
        placement = set(DeviceOptions.model_fields) - {"processes"}
        return load(
            self.folder, LoadOptions.parse(self.options.model_dump(include=placement, exclude_unset=True))
        )

    @cached_property
    def _corpus(self) -> Corpus | str:
        run = self.results.run if self.results else RunFolder(self.folder)
        return corpus_or_reason(run, self.workdir)
