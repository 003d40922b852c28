"""`calibrate`, and the calibration that ends a run."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from glotfit.commands.describe import describe
from glotfit.commands.request import given, scratch_folders
from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import DeviceOptions, TrainSettings
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.abstention import Source
from glotfit.metrics.groups import by_column, rescored
from glotfit.progress import phase
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, read_predictions, write_records
from glotfit.runs.records import MODEL_INFO, ModelInfo, find_model_info, read_model_info
from glotfit.runs.results import SPLITS, Results, predictions_path
from glotfit.tasks import task_spec
from glotfit.tasks.calibrator import Calibrator

# A run's records, by split.
Stored = dict[str, list[Record]]


def calibrate_new(run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:
    """Calibrate a newly trained model on its validation rows, if its task can be and it has any.

    The scores that follow replace those in `metrics`.
    """
    info = read_model_info(run.model)
    calibrator = _calibrator(info)
    if calibrator and metrics["valid"] and not calibrator.obstacle(info):
        outdated = metrics["train"]["refit_step"] is not None
        stored = {split: read_predictions(predictions_path(run, split)) for split in SPLITS if metrics[split]}
        info = calibrator.fit(info, stored["valid"], settings, outdated)
        _store(run, calibrator, info, stored, metrics)


def note_lost_calibration(model_folder: Path, notify: Notify) -> None:
    """Say so if the model in this folder, which new weights are to replace, has thresholds."""
    info = find_model_info(model_folder)
    calibrator = _calibrator(info) if info else None
    if info and calibrator and calibrator.has_thresholds(info):
        notify(Notice("The thresholds were for the old weights. Choose new ones with `calibrate`."))
    if info and calibrator and calibrator.abstains(info):
        message = "The error bound was for the old weights. To abstain again, run `calibrate --max-error`."
        notify(Notice(message, warning=True))


def calibrate(path: str | os.PathLike[str], data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Refit a model's probabilities, and choose its thresholds or when it abstains. Its run follows suit."""
    parsed = CalibrateOptions.parse(given(options))
    targets = [parsed.spelling(name) for name in parsed.changed(["target_precision", "max_error"])]
    if parsed.reset and (data is not None or targets):
        other = "DATA" if data is not None else targets[0]
        raise SettingsError(f"{parsed.spelling('reset')} undoes `calibrate`, so it takes no {other}.")
    if len(targets) > 1:
        raise SettingsError(f"{' and '.join(targets)} each choose what the model answers. Give one of them.")

    run = _whole_run(RunFolder(path))
    screen = Screen()
    with run.lock():
        run.pull()
        is_bare_model = (run.path / MODEL_INFO).is_file()
        results = None if is_bare_model else Results(run)
        folder = run.path if is_bare_model else run.model
        info = read_model_info(folder)
        calibrator = _calibrator(info)
        if calibrator is None:
            raise SettingsError(f"`calibrate` is for classifiers, and this is a {info.task} model.")
        if obstacle := calibrator.obstacle(info):
            raise SettingsError(obstacle)

        # Every split is read, so that a damaged file stops the command before it changes anything.
        stored = {split: results.rows(split) for split in results.splits} if results else {}
        abstained = calibrator.abstains(info)
        info, result = _recalibrated(calibrator, info, folder, results, stored, data, parsed, screen.show)
        if results:
            with run.publishing() as staged:
                _store(staged, calibrator, info, stored, results.metrics)
                disk.write_json(staged.metrics, results.metrics)
                describe(staged, screen.show)
        else:
            disk.write_json(folder / MODEL_INFO, info.to_json())
        run.push()
    if abstained and parsed.max_error is None:
        screen.say("The model no longer abstains. --max-error makes it do so again.")
    return result


def _calibrator(info: ModelInfo) -> Calibrator | None:
    spec = task_spec(info.task)
    return spec.calibrator() if spec.calibrator else None


def _whole_run(named: RunFolder) -> RunFolder:
    """The run itself if its `model/` was named, as the run's scores must stay those of its model."""
    if named.remote:
        return named
    folder = named.model_folder().resolve()  # refuses a wrong path before the lock would make it
    run = RunFolder(folder.parent)
    if not named.exists and run.exists and run.finished and run.model == folder:
        return run
    return named


def _recalibrated(
    calibrator: Calibrator,
    info: ModelInfo,
    folder: Path,
    results: Results | None,
    stored: Stored,
    data: Any,
    options: CalibrateOptions,
    notify: Notify,
) -> tuple[ModelInfo, dict[str, Any]]:
    """The model's new info, and the command's result. Nothing is written."""
    reading = options.model_dump(exclude_unset=True, exclude={"target_precision", "max_error", "reset"})
    records = stored.get("valid", [])
    if data is None:
        _check_stored_rows(results, records, reading, options, notify)
    if options.max_error is not None:
        from glotfit.commands.calibrate_bound import BoundRows  # it imports torch

        with scratch_folders() as scratch:
            bound_rows = BoundRows(folder, results, options, scratch, notify)
            info = bound_rows.with_prototypes(calibrator, info, stored)
            if data is not None:
                records = bound_rows.fresh_records(data, reading)
    elif data is not None:
        records = _scored_records(folder, data, reading)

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
    return calibrator.recalibrate(info, records, test_records, settings, options, outdated, source)


def _check_stored_rows(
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


def _scored_records(folder: Path, data: Any, options: dict[str, Any]) -> list[Record]:
    from glotfit.commands.evaluate import scored_records  # only this path needs torch

    return scored_records(folder, data, options)


def _store(
    run: RunFolder, calibrator: Calibrator, info: ModelInfo, stored: Stored, metrics: dict[str, Any]
) -> None:
    """Write the info, and score the run's stored rows into `metrics` as `predict` will now answer them."""
    disk.write_json(run.model / MODEL_INFO, info.to_json())
    for split, records in stored.items():
        with phase(f"Scoring the {SPLITS[split]} rows as calibrated"):
            path = predictions_path(run, split)
            scores = _rescore(path, records, calibrator, info, metrics[split].get("by"))
            metrics[split] = rescored(metrics[split], scores)


def _rescore(
    path: Path, records: list[Record], calibrator: Calibrator, info: ModelInfo, by: str | None
) -> dict[str, Any]:
    scores, records = calibrator.rescore(info, records)
    write_records(path, records)

    def scores_of(positions: Iterable[int]) -> dict[str, Any]:
        return calibrator.rescore(info, [records[position] for position in positions])[0]

    if by is None:
        return scores
    return scores | by_column(by, [record.get("by") for record in records], scores_of)
