"""Calibrating a model by the records of its scored rows, and bringing its run's scores into line."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.data.rows.row import UNDETERMINED
from glotfit.metrics.groups import Scores, by_column, rescored
from glotfit.models.backends import Executor
from glotfit.progress import phase
from glotfit.report.results import SPLITS
from glotfit.runs.calibration import row_of
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, read_predictions, record_groups, write_records
from glotfit.runs.records import MODEL_INFO, read_model_info
from glotfit.storage import disk
from glotfit.tasks.classify.calibration.abstention import abstention_account, choose_abstention
from glotfit.tasks.classify.calibration.scaling import fit_calibration
from glotfit.tasks.classify.calibration.thresholds import ThresholdAccount, choose_thresholds
from glotfit.tasks.classify.decisions import EVERY_LANGUAGE, Abstention, Source, respelt
from glotfit.tasks.classify.info import ClassifierInfo, Target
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


@dataclass(frozen=True)
class HeldOut:
    """The scored rows that a model is calibrated on."""

    records: list[Record]
    source: Source
    outdated: bool = False  # scored by the weights from before a refit


def recalibrate(
    info: ClassifierInfo,
    target: Target | None,
    held_out: HeldOut,
    test_records: list[Record],
    settings: TrainSettings | None,
) -> tuple[ClassifierInfo, dict[str, Any]]:
    """The model's new info, and the result of `calibrate`. The test records only show what it achieves.

    With no target, only the probabilities are fitted, and there may be no rows.
    """
    records = held_out.records
    if records:
        info = _with_languages(_with_scaling(info, records, settings, held_out.outdated), records)
    elif settings:  # a run with no validation rows, which training did not calibrate
        info = info.uncalibrated()
    elif info.is_calibrated:
        info = info.with_calibration(replace(info.calibration, thresholds={}, abstention=None))

    max_error = target.max_error if target else None
    precision = target.precision if target else None
    groups = record_groups(records)
    abstention = thresholds = None
    if max_error:
        fit = partial(fit_calibration, priors=info.priors, settings=settings)
        with phase("Choosing when to abstain"):
            rows = ScoredRows.from_records(records, info)
            abstention, rows_needed = choose_abstention(rows, groups, fit, max_error, held_out.source)
        info = info.with_calibration(replace(info.calibration, abstention=abstention))
    else:
        info = info.with_prototypes(None)
        if target:
            thresholds = choose_thresholds(ScoredRows.from_records(records, info), groups, precision)
            table = thresholds.by_language(info.label_space)
            info = info.with_calibration(replace(info.calibration, thresholds=table))

    by_split = {"fitted": records, "test": test_records}
    splits = {split: ScoredRows.from_records(own, info) for split, own in by_split.items() if own}
    result: dict[str, Any] = {
        "rows": len(records),
        "target_precision": precision,
        "max_error": max_error,
        "scale": info.calibration.scale,
        "bias": info.calibration.bias,
        "calibration": {split: rows.calibration_errors() for split, rows in splits.items()},
        "thresholds": [],
        "shared_threshold": None,
        "abstention": abstention_account(abstention, rows_needed, splits) if abstention else None,
    }
    if thresholds:
        account = ThresholdAccount(thresholds, precision, splits)
        result |= {"thresholds": account.by_label(), "shared_threshold": account.shared()}
        info = info.with_calibration(info.calibration, account.precision_target())
    return info, result


def never_answering(info: ClassifierInfo, max_error: float, held_out: HeldOut) -> ClassifierInfo:
    """The info of a model that keeps a bound in the only way left, where no rows show it."""
    abstention = Abstention(max_error, len(held_out.records), held_out.source, {EVERY_LANGUAGE: None})
    return info.with_calibration(replace(info.calibration, thresholds={}, abstention=abstention))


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


def with_new_outputs(records: list[Record], classifier: Classifier, executor: Executor) -> list[Record]:
    """The records of texts that other weights scored, with this classifier's logits."""
    outputs = classifier.all_outputs(list(map(row_of, records)), executor, Cuts())
    return [record | {"output": output} for record, output in zip(records, outputs, strict=True)]


def _with_languages(info: ClassifierInfo, records: list[Record]) -> ClassifierInfo:
    """If thresholds may go by detected languages, the model has to expect those in what it is asked."""
    if not info.languages and not any(record.get("lang_detected") for record in records):
        return info
    counts = Counter(respelt([record["lang"] for record in records], info.languages))
    del counts[UNDETERMINED]
    new = {code: count for code, count in counts.items() if code not in info.languages}
    return info.parse(info.to_json() | {"languages": info.languages | new})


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
    return scores | by_column(by, values, lambda positions: rows.scores_of(positions, info.priors))
