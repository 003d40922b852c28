"""`calibrate`: it finds the model and the scored rows, and `tasks/classify/calibration/` does the fitting.

A run keeps its target and its rows, so a plain `calibrate`, or further training, fits the same again.
"""

import os
import shlex
from pathlib import Path
from typing import Any

from glotfit.commands.calibration_subject import Subject
from glotfit.commands.request import scratch_folders
from glotfit.commands.results import read_results, write_report_and_card
from glotfit.config.commands import CalibrateOptions, LoadOptions
from glotfit.config.train import DeviceOptions
from glotfit.data.findings import counted
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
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
from glotfit.tasks.classify.info import ClassifierInfo, Target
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
        subject = Subject(run, results, LoadOptions.parse(placement), scratch.work, screen.show)
        old_info = _classifier_info(subject.folder)
        target = _target(old_info, options, screen.show)
        info = old_info.with_labels(old_info.label_space.with_positive(options.positive))

        if data is not None:
            info = subject.with_prototypes(info, target)
            held_out = subject.named(data, options.model_dump(exclude_unset=True, exclude=_TARGETS), info)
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
    if info is None or info.target is None or with_texts(named_records(run)):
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
    named = with_texts(named_records(run))
    if target is None and not named:
        disk.write_json(staged.model / MODEL_INFO, info.to_json())
        return

    results = read_results(staged)
    placement = results.settings.model_dump(include={"device", "plain", "threads"})
    with scratch_folders() as scratch:
        subject = Subject(run, results, LoadOptions.parse(placement), scratch.work, notify)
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


def _calibrated_info(run: RunFolder) -> ClassifierInfo | None:
    info = read_model_info(run.model)
    if info.task != CLASSIFY.name:
        return None
    info = ClassifierInfo.of(info)
    return info if info.is_calibrated else None
