"""`calibrate`: it finds the model and the scored rows, and the model's task does the fitting.

A run keeps its target and its rows, so a plain `calibrate`, or further training, fits the same again.
"""

import os
import shlex
from pathlib import Path
from typing import Any

from rich.console import Console

from glotfit.commands.calibration_subject import Subject
from glotfit.commands.request import Scratch, scratch_folders
from glotfit.commands.results import read_results, write_report_and_card
from glotfit.config.commands import CalibrateOptions, LoadOptions
from glotfit.config.train import DeviceOptions
from glotfit.data.findings import counted
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.report.results import Results
from glotfit.report.terminal.screen import Screen
from glotfit.runs.calibration import (
    named_records,
    with_texts,
)
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import MODEL_INFO, read_model_info
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.abstention import ROW_NAMES
from glotfit.tasks.classify.calibration.run import (
    HeldOut,
    never_answering,
)
from glotfit.tasks.classify.calibration.terminal import print_calibration
from glotfit.tasks.classify.info import ClassifierInfo, Target
from glotfit.tasks.classify.spec import CLASSIFY
from glotfit.tasks.tag.info import RecallTarget, TaggerInfo
from glotfit.tasks.tag.recall import print_recall
from glotfit.tasks.tag.spec import TAG

# The options that say what to fit. The others say how to read DATA, and where to run the model.
_TARGETS = {"target_precision", "target_recall", "max_error", "positive", "reset"}
_PLACEMENT = set(DeviceOptions.model_fields) - {"processes"}


def calibrate(path: str | os.PathLike[str], data: Any, options: CalibrateOptions) -> dict[str, Any]:
    """Choose what a classifier or a tagger answers. Its run follows suit."""
    _validate(options, data)
    run = _whole_run(RunFolder(path))
    with run.lock(), scratch_folders() as scratch:
        run.pull()
        results = None if (run.path / MODEL_INFO).is_file() else read_results(run)
        info = read_model_info(run.model if results else run.path)
        calibrate_model = _calibrate_tagger if info.task == TAG.name else _calibrate_classifier
        result = calibrate_model(run, results, data, options, scratch)
        run.push()
    return result | {"reset": options.reset}


def print_result(result: dict[str, Any], console: Console) -> None:
    print_model = print_recall if "target_recall" in result else print_calibration
    print_model(result, console)


def _calibrate_classifier(
    run: RunFolder, results: Results | None, data: Any, options: CalibrateOptions, scratch: Scratch
) -> dict[str, Any]:
    """Refit its probabilities, and choose its thresholds or when it abstains."""
    screen = Screen()
    subject = Subject(run, results, _placement(options), scratch.work, screen.show)
    old_info = _classifier_info(subject.folder)
    if options.target_recall:
        raise SettingsError(
            f"{options.spelling('target_recall')} is for taggers. A classifier takes "
            f"{options.spelling('target_precision')} or {options.spelling('max_error')}."
        )
    target = _target(old_info, options, screen.show)
    info = old_info.with_labels(old_info.label_space.with_positive(options.positive))

    if data is not None:
        info = subject.with_prototypes(info, target)
        held_out = subject.named(data, _reading(options), info)
    elif options.reset:
        _refuse_reading_options(options, runs_model=False)
        held_out = subject.validation
    else:
        _refuse_reading_options(options, runs_model=bool(target and target.max_error))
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
    if old_info.calibration.abstention and not info.calibration.abstention:
        screen.say("The model no longer abstains. --max-error makes it do so again.")
    return result | {"learned_rows": subject.left_out}


def _calibrate_tagger(
    run: RunFolder, results: Results | None, data: Any, options: CalibrateOptions, scratch: Scratch
) -> dict[str, Any]:
    """Choose its least probability."""
    from glotfit.commands.calibrate_tagger import TaggerCalibration  # a classifier may need no model

    screen = Screen()
    calibration = TaggerCalibration(run, results, _placement(options), scratch.work, screen.show)
    recall = _wanted_recall(TaggerInfo.of(read_model_info(calibration.folder)), options, screen.show)
    if data is None:
        _refuse_reading_options(options, runs_model=True)
    if recall and data is None:
        calibration.choose(calibration.stored_rows(), recall)
    elif recall:
        calibration.choose(calibration.named_rows(data, _reading(options), scratch.inputs), recall)

    if results:
        with run.publishing() as staged:
            calibration.store(staged)
            write_report_and_card(staged, screen.show)
    else:
        calibration.write_info(calibration.folder)
    return calibration.result


def _wanted_recall(info: TaggerInfo, options: CalibrateOptions, notify: Notify) -> float | None:
    """The one that the options name, or else the model's own. None resets the model."""
    flag = options.spelling("target_recall")
    if info.plain_tags:
        raise SettingsError("This tagger gives every word a tag, so there is no recall to choose.")
    if others := options.changed(["target_precision", "max_error", "positive"]):
        raise SettingsError(f"{options.spelling(others[0])} is for classifiers. A tagger takes {flag}.")
    if options.reset or options.target_recall:
        return options.target_recall
    if info.recall_target is None:
        raise SettingsError(f"Say with {flag} what share of the spans this tagger is to find, such as 0.95.")
    notify(Notice(f"Fitting {info.recall_target} again. {options.spelling('reset')} drops that target."))
    return info.recall_target.recall


def _placement(options: CalibrateOptions) -> LoadOptions:
    return LoadOptions.parse(options.model_dump(include=_PLACEMENT, exclude_unset=True))


def _reading(options: CalibrateOptions) -> dict[str, Any]:
    return options.model_dump(exclude_unset=True, exclude=_TARGETS)


def _validate(options: CalibrateOptions, data: Any) -> None:
    given = options.changed(["target_precision", "target_recall", "max_error"])
    targets = [options.spelling(name) for name in given]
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
        raise SettingsError(f"`calibrate` is for classifiers and taggers, and this is a {info.task} model.")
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


def _refuse_reading_options(options: CalibrateOptions, runs_model: bool) -> None:
    """For a command that names no DATA."""
    of_device = DeviceOptions.model_fields if runs_model else ()
    if idle := [name for name in _reading(options) if name not in of_device]:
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
    target = info.target if info else _recall_target(run)
    if target is None or with_texts(named_records(run)):
        return
    results = read_results(run)
    needs_unlearned_rows = isinstance(target, RecallTarget) or target.max_error
    if results.metrics["valid"] and not (needs_unlearned_rows and results.refit_step):
        return
    raise SettingsError(
        f"{run} has {target}, which new weights would not keep, and it has not stored the texts "
        f"to fit that again.\nDrop it with: glotfit calibrate {shlex.quote(run.name)} --reset\n"
        "Then train further, and run `calibrate` on labelled rows again."
    )


def calibrate_again(run: RunFolder, staged: RunFolder, notify: Notify) -> None:
    """Fit what `calibrate` gave the model in `run` to the one in `staged`, which is to replace it."""
    if recall_target := _recall_target(run):
        _calibrate_tagger_again(run, staged, recall_target, notify)
    elif old_info := _calibrated_info(run):
        _calibrate_classifier_again(run, staged, old_info, notify)


def _calibrate_tagger_again(run: RunFolder, staged: RunFolder, target: RecallTarget, notify: Notify) -> None:
    from glotfit.commands.calibrate_tagger import TaggerCalibration

    results = read_results(staged)
    with scratch_folders() as scratch:
        calibration = TaggerCalibration(run, results, _as_in_training(results), scratch.work, notify)
        calibration.choose(calibration.stored_rows(), target.recall)
        calibration.store(staged)
    notify(Notice(f"Fitted {target} again, on {counted(len(calibration.used), 'row')}."))


def _calibrate_classifier_again(
    run: RunFolder, staged: RunFolder, old_info: ClassifierInfo, notify: Notify
) -> None:
    target = old_info.target
    info = _classifier_info(staged.model).with_labels(old_info.label_space)
    named = with_texts(named_records(run))
    if target is None and not named:
        disk.write_json(staged.model / MODEL_INFO, info.to_json())
        return

    results = read_results(staged)
    with scratch_folders() as scratch:
        subject = Subject(run, results, _as_in_training(results), scratch.work, notify)
        held_out = subject.stored_rows(subject.scored_again(named))
        try:
            _require_rows(held_out, target)
            info = subject.with_prototypes(info, target, held_out)
            info, _ = subject.recalibrated(info, target, held_out)
        except (DataError, SettingsError):
            if not target or not target.max_error:
                raise
            info = never_answering(info, target.max_error, held_out)
            message = (
                f"With the new weights, the run's rows cannot show {target}, so the model now abstains on "
                "every text.\nRun `calibrate` on more labelled rows, or with a higher --max-error. "
                "`calibrate --reset` drops the bound."
            )
            notify(Notice(message, warning=True))
        else:
            rows = counted(len(held_out.records), ROW_NAMES[held_out.source])
            notify(Notice(f"Fitted {target or 'the probabilities'} again, on {rows}."))
            if info.precision_target and (missed := info.precision_target.missed):
                notify(
                    Notice(
                        f"That precision is out of reach for {counted(missed, 'threshold')}.", warning=True
                    )
                )
        subject.store(staged, info, held_out)


def _as_in_training(results: Results) -> LoadOptions:
    return LoadOptions.parse(results.settings.model_dump(include={"device", "plain", "threads"}))


def _recall_target(run: RunFolder) -> RecallTarget | None:
    info = read_model_info(run.model)
    return TaggerInfo.of(info).recall_target if info.task == TAG.name else None


def _calibrated_info(run: RunFolder) -> ClassifierInfo | None:
    info = read_model_info(run.model)
    if info.task != CLASSIFY.name:
        return None
    info = ClassifierInfo.of(info)
    return info if info.is_calibrated else None
