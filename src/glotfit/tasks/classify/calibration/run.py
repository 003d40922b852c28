"""Calibrating a model by the records of its scored rows, and bringing its run's scores into line."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.errors import DataError
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import Scores, by_column, rescored
from glotfit.models.backends import Executor
from glotfit.progress import phase
from glotfit.report.results import SPLITS
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, read_predictions, write_records
from glotfit.runs.records import MODEL_INFO, find_model_info, read_model_info
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.abstention import abstention_account, choose_abstention
from glotfit.tasks.classify.calibration.scaling import fit_calibration
from glotfit.tasks.classify.calibration.thresholds import ThresholdAccount, choose_thresholds
from glotfit.tasks.classify.decisions import Source
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import DISTANCE, ScoredRows
from glotfit.tokens import Cuts

# A run's records, by split.
Records = dict[str, list[Record]]


def calibrate_new_run(run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:
    """Fit a new model's probabilities to its validation rows, if it has any. `metrics` follow suit."""
    info = ClassifierInfo.of(read_model_info(run.model))
    if info.is_regression or not metrics["valid"]:
        return
    stored = {split: read_predictions(predictions_path(run, split)) for split in SPLITS if metrics[split]}
    outdated = metrics["train"]["refit_step"] is not None
    info = _with_scaling(info, stored["valid"], settings, outdated)
    store_calibration(run, info, stored, metrics)


def note_lost_calibration(model_folder: Path, notify: Notify) -> None:
    """Say so if the model in this folder, which new weights are to replace, has thresholds or a bound."""
    info = find_model_info(model_folder)
    if info is None:
        return
    calibration = ClassifierInfo.of(info).calibration
    if calibration.thresholds:
        notify(Notice("The thresholds were for the old weights. Choose new ones with `calibrate`."))
    if calibration.abstention:
        message = "The error bound was for the old weights. To abstain again, run `calibrate --max-error`."
        notify(Notice(message, warning=True))


def recalibrate(
    info: ClassifierInfo,
    records: list[Record],
    test_records: list[Record],
    settings: TrainSettings | None,
    options: CalibrateOptions,
    outdated: bool,
    source: Source,
) -> tuple[ClassifierInfo, dict[str, Any]]:
    """The model's new info, and the result of `calibrate`. The test records only show what it achieves.

    `source` says where the records are from. With `options.reset` there may be none.
    `settings` and `outdated` are as in `fit_calibration`.
    """
    if not options.reset and all(record["reference"] is None for record in records):
        raise DataError("None of these rows has a label that the model knows. Check the data and --label.")
    if records:
        info = _with_scaling(info, records, settings, outdated)
    elif info.is_calibrated:
        info = info.with_calibration(replace(info.calibration, thresholds={}, abstention=None))

    precision = options.target_precision
    abstention = thresholds = None
    if options.max_error is not None:
        fit = partial(fit_calibration, priors=info.priors, settings=settings)
        with phase("Choosing when to abstain"):
            rows = ScoredRows.from_records(records, info)
            abstention, rows_needed = choose_abstention(rows, fit, options.max_error, source)
        info = info.with_calibration(replace(info.calibration, abstention=abstention))
    else:
        info = info.with_prototypes(None)
        # Among several classes, the likeliest one has the best F1 without any threshold.
        if not options.reset and (precision is not None or info.label_space.kind != "multiclass"):
            thresholds = choose_thresholds(ScoredRows.from_records(records, info), precision)
            table = thresholds.by_language(len(info.priors))
            info = info.with_calibration(replace(info.calibration, thresholds=table))

    by_split = {"fitted": records, "test": test_records}
    splits = {split: ScoredRows.from_records(own, info) for split, own in by_split.items() if own}
    result: dict[str, Any] = {
        "rows": len(records),
        "target_precision": precision,
        "scale": info.calibration.scale,
        "bias": info.calibration.bias,
        "calibration": {split: rows.calibration_errors() for split, rows in splits.items()},
        "thresholds": [],
        "shared_threshold": None,
        "abstention": abstention_account(abstention, rows_needed, splits) if abstention else None,
        "reset": options.reset,
    }
    if thresholds:
        account = ThresholdAccount(thresholds, precision, splits)
        result |= {"thresholds": account.by_label(), "shared_threshold": account.shared()}
        info = info.with_calibration(info.calibration, account.precision_target())
    return info, result


def add_prototypes(
    info: ClassifierInfo,
    classifier: Classifier,
    executor: Executor,
    learned: Iterable[Row],
    scored: Iterable[tuple[Iterable[Row], list[Record]]],
) -> ClassifierInfo:
    """The info with prototypes of the `learned` rows. The classifier gets them too.

    The records of each `scored` split gain how far their rows are from those.
    """
    classifier.prototypes = classifier.fit_prototypes(learned, executor)
    for rows, records in scored:
        distances = classifier.all_outputs(rows, executor, Cuts())[:, -1]
        for record, distance in zip(records, distances.tolist(), strict=True):
            record[DISTANCE] = distance
    return info.with_prototypes(classifier.prototypes)


def unlearned_records(records: list[Record], learned: Iterable[Row], notify: Notify) -> list[Record]:
    """The records that can bound a model's errors: those of texts that it did not learn from."""

    def texts_of(row: Row) -> tuple[str, ...]:
        return tuple(text.strip() for text in row.texts)

    texts = [texts_of(Row(record["text"], second=record.get("text_pair"))) for record in records]
    known = set(texts).intersection(map(texts_of, learned))
    fresh = [record for record, own in zip(records, texts, strict=True) if own not in known]
    if not fresh:
        raise DataError(
            "The model learned from all of these rows, so they cannot show how often it is wrong.\n"
            "Name other labelled data, or train with --folds 5."
        )
    if left_out := len(records) - len(fresh):
        message = f"The model learned from {counted(left_out, 'row')} here, so the bound leaves them out."
        notify(Notice(message, warning=True))
    return fresh


def _with_scaling(
    info: ClassifierInfo, records: list[Record], settings: TrainSettings | None, outdated: bool
) -> ClassifierInfo:
    """The info with its probabilities fitted to the records, and with no thresholds or bound."""
    rows = ScoredRows.from_records(records, info)
    with phase("Calibrating"):
        return info.with_calibration(fit_calibration(rows, info.priors, settings, outdated))


def store_calibration(run: RunFolder, info: ClassifierInfo, stored: Records, metrics: dict[str, Any]) -> None:
    """Write the info, and score the run's records into `metrics` as `predict` answers under it."""
    disk.write_json(run.model / MODEL_INFO, info.to_json())
    for split, records in stored.items():
        with phase(f"Scoring the {SPLITS[split]} rows as calibrated"):
            scores = _rescore(predictions_path(run, split), records, info, metrics[split].get("by"))
            metrics[split] = rescored(metrics[split], scores)


def _rescore(path: Path, records: list[Record], info: ClassifierInfo, by: str | None) -> Scores:
    """Write a split's records with their new answers, and return its scores. `by` is the run's `--by`."""
    rows = ScoredRows.from_records(records, info)
    answered = []
    for record, answer in zip(records, rows.answers(), strict=True):
        kept = {key: value for key, value in record.items() if key not in ("confidence", "abstained")}
        answered.append(kept | answer)
    write_records(path, answered)

    scores = rows.scores(info.priors)
    if by is None:
        return scores
    values = [record.get("by") for record in records]
    return scores | by_column(by, values, lambda positions: rows.take(positions).scores(info.priors))
