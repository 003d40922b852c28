"""`calibrate`, and the calibration that ends a run."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from glotfit.commands.describe import describe
from glotfit.commands.request import given
from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import by_column
from glotfit.progress import phase
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, read_predictions, write_records
from glotfit.runs.records import MODEL_INFO, ModelInfo, find_model_info, read_model_info
from glotfit.runs.results import SPLITS, Results, predictions_path
from glotfit.tasks import task_spec
from glotfit.tasks.calibrator import Calibrator


def calibrate_new(run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:
    """Calibrate a newly trained model on its validation rows, if its task can be and it has any.

    The scores that follow replace those in `metrics`.
    """
    info = read_model_info(run.model)
    calibrator = _calibrator(info)
    if calibrator and metrics["valid"] and not calibrator.obstacle(info):
        outdated = metrics["train"]["refit_step"] is not None
        info = calibrator.fit(info, read_predictions(predictions_path(run, "valid")), settings, outdated)
        _store(run, calibrator, info, metrics)


def note_lost_calibration(model_folder: Path, notify: Notify) -> None:
    """Say so if the model in this folder, which new weights are to replace, has thresholds."""
    info = find_model_info(model_folder)
    calibrator = _calibrator(info) if info else None
    if info and calibrator and calibrator.has_thresholds(info):
        notify(Notice("The thresholds were for the old weights. Choose new ones with `calibrate`."))


def calibrate(path: str | os.PathLike[str], data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Refit a model's probabilities and choose or remove its thresholds. A run's results follow suit."""
    parsed = CalibrateOptions.parse(given(options))
    if parsed.reset and (data is not None or parsed.target_precision is not None):
        other = "DATA" if data is not None else parsed.spelling("target_precision")
        raise SettingsError(f"{parsed.spelling('reset')} undoes `calibrate`, so it takes no {other}.")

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

        info, result = _recalibrated(calibrator, info, folder, results, data, parsed, screen.show)
        if results:
            with run.publishing() as staged:
                _store(staged, calibrator, info, results.metrics)
                disk.write_json(staged.metrics, results.metrics)
                describe(staged, screen.show)
        else:
            disk.write_json(folder / MODEL_INFO, info.to_json())
        run.push()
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
    data: Any,
    options: CalibrateOptions,
    notify: Notify,
) -> tuple[ModelInfo, dict[str, Any]]:
    """The model's new info, and the command's result. Nothing is written."""
    # Every split is read, so that a damaged file stops the command before it changes anything.
    stored = {split: results.rows(split) for split in results.splits} if results else {}
    test_records = stored.get("test", [])
    reading = options.model_dump(exclude_unset=True, exclude={"target_precision", "reset"})
    if data is not None:
        records = _scored_records(folder, data, reading)
        test_hashes = {record["hash"] for record in test_records}
        if overlap := sum(record["hash"] in test_hashes for record in records):
            message = f"{overlap:,} of these rows are the run's test rows, so its test scores now lean high."
            notify(Notice(message, warning=True))
    elif "valid" not in stored and not options.reset:
        raise SettingsError(
            "There are no validation rows to calibrate on. Name labelled data that the model was not trained "
            "on, as in: glotfit calibrate RUN held-out.csv"
        )
    elif reading:
        raise SettingsError(
            f"{options.spelling(next(iter(reading)))} is for reading DATA, and none is named."
        )
    else:
        records = stored.get("valid", [])
        if results and results.refit_step and not options.reset:
            message = (
                "The validation rows were scored before training learned from them too, so these thresholds "
                "suit the final model only roughly. For exact ones, name other labelled data."
            )
            notify(Notice(message, warning=True))
    settings = results.settings if results else None
    outdated = data is None and results is not None and results.refit_step is not None
    return calibrator.recalibrate(info, records, test_records, settings, options, outdated)


def _scored_records(folder: Path, data: Any, options: dict[str, Any]) -> list[Record]:
    from glotfit.commands.evaluate import scored_records  # only this path needs torch

    return scored_records(folder, data, options)


def _store(run: RunFolder, calibrator: Calibrator, info: ModelInfo, metrics: dict[str, Any]) -> None:
    """Write the info, and score the run's stored rows into `metrics` as `predict` will now answer them."""
    disk.write_json(run.model / MODEL_INFO, info.to_json())
    for split, word in SPLITS.items():
        if metrics.get(split):
            with phase(f"Scoring the {word} rows as calibrated"):
                metrics[split] |= _rescore(
                    predictions_path(run, split), calibrator, info, metrics[split].get("by")
                )


def _rescore(path: Path, calibrator: Calibrator, info: ModelInfo, by: str | None) -> dict[str, Any]:
    scores, records = calibrator.rescore(info, read_predictions(path))
    write_records(path, records)

    def scores_of(positions: Iterable[int]) -> dict[str, Any]:
        return calibrator.rescore(info, [records[position] for position in positions])[0]

    if by is None:
        return scores
    return scores | by_column(by, [record.get("by") for record in records], scores_of)
