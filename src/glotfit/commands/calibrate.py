"""`calibrate`, and the calibration that ends a classifier's run."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from glotfit.commands.describe import describe
from glotfit.commands.request import given
from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import TrainSettings
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import MODEL_NOTES, RunFolder, read_notes
from glotfit.runs.predictions import Record, read_records, write_records
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import SPLITS, Results
from glotfit.tasks.classify import calibration as tuning
from glotfit.tasks.classify.scores import Labelled, named


def calibrate_new(run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:
    """Fit the scale and the bias to the validation rows, and put the scores that follow into `metrics`."""
    notes = read_notes(run.model)
    rows = Labelled.of(list(read_records(run.predictions / "valid.jsonl")), ModelInfo.parse(notes))
    notes["calibration"] = asdict(tuning.fitted(rows, notes["shares"], settings))
    _store(run, run.model, notes, metrics)


def calibrate(path: str | os.PathLike[str], data: Any, options: dict[str, Any]) -> dict[str, Any]:
    run, parsed = RunFolder(path), CalibrateOptions.parse(given(options))
    if not run.remote:
        run.model_folder()  # refuses a wrong path before the lock would make it
    with run.lock():
        run.pull()
        # A bare model folder has no scores to keep in step.
        results = None if (run.path / MODEL_NOTES).is_file() else Results(run)
        folder = run.model if results else run.path
        notes = read_notes(folder, needed=True)
        if notes["task"] != "classify":
            raise SettingsError(f"`calibrate` is for classifiers, and this is a {notes['task']} model.")
        rows = Labelled.of(_records(results, folder, data, parsed), ModelInfo.parse(notes))
        if not rows.known.any():
            raise DataError(
                "None of these rows has a label that the model knows. Check the data and --label."
            )
        rows = replace(
            rows, calibration=tuning.fitted(rows, notes["shares"], results.settings if results else None)
        )
        calibration, accounts = tuning.with_thresholds(rows, parsed.target_precision)
        notes["calibration"] = asdict(calibration)
        scored = {"fitted": replace(rows, calibration=calibration)}
        if results:
            for split in results.splits:
                results.rows(split)  # a damaged file must stop this before anything has changed
        stored = _store(run, folder, notes, results.metrics if results else {})
        scored |= {"test": stored["test"]} if "test" in stored else {}
        if results:
            disk.write_json(run.metrics, results.metrics)
            describe(run, Screen().show)
            run.push()
    return {
        "rows": len(rows.langs),
        "target_precision": parsed.target_precision,
        "scale": calibration.scale,
        "bias": calibration.bias,
        "calibration": {name: own.scores(notes["shares"])["calibration"] for name, own in scored.items()},
        "thresholds": [
            own | {name: tuning.outcome(on, own) for name, on in scored.items()} for own in accounts
        ],
    }


def _records(results: Results | None, folder: Path, data: Any, options: CalibrateOptions) -> list[Record]:
    reading = options.model_dump(exclude_unset=True, exclude={"target_precision"})
    if data is not None:
        from glotfit.commands.model import together

        records: list[Record] = together(folder, "_scored_rows", data, reading)
        tested = (
            {own["hash"] for own in results.rows("test")} if results and "test" in results.splits else set()
        )
        if shared := sum(own["hash"] in tested for own in records):
            message = f"{shared:,} of these rows are the run's test rows, so its test scores now lean high."
            Screen().show(Notice(message, warning=True))
        return records
    if results is None or "valid" not in results.splits:
        raise SettingsError(
            "There are no validation rows to calibrate on. Name labelled data that the model was not trained "
            "on, as in: glotfit calibrate RUN held-out.csv"
        )
    if reading:
        raise SettingsError(
            f"{options.spelling(next(iter(reading)))} is for reading DATA, and none is named."
        )
    return results.rows("valid")


def _store(
    run: RunFolder, folder: Path, notes: dict[str, Any], metrics: dict[str, Any]
) -> dict[str, Labelled]:
    """Write the notes, and score the run's stored rows as `predict` will now answer them."""
    disk.write_json(folder / MODEL_NOTES, notes)
    scored = {}
    for split in filter(metrics.get, SPLITS):
        path = run.predictions / f"{split}.jsonl"
        records = list(read_records(path))
        rows = scored[split] = Labelled.of(records, ModelInfo.parse(notes))
        metrics[split] = rows.scores(notes["shares"])
        answers = ({"prediction": named(rows.labels, chosen)} for chosen in rows.chosen)
        write_records(path, (record | answer for record, answer in zip(records, answers, strict=True)))
    return scored
