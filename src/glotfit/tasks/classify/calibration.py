"""Calibrating a classifier on scored rows, and the account that `calibrate` gives of it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.errors import DataError
from glotfit.metrics import calibration, classification
from glotfit.metrics.abstention import EVERY_LANGUAGE, Source
from glotfit.metrics.calibration import Calibration
from glotfit.metrics.groups import Scores, members
from glotfit.metrics.thresholds import LEAST_CHOSEN, Outcome, outcomes, pooled
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.progress import phase
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.calibrator import Calibrator
from glotfit.tasks.classify import abstaining
from glotfit.tasks.classify.info import ClassifierInfo, PrecisionTarget
from glotfit.tasks.classify.predictor import BaseClassifier
from glotfit.tasks.classify.scores import DISTANCE, ScoredRows
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.thresholds import Threshold, Thresholds, choose_thresholds
from glotfit.tokens import Cuts

# Where fewer rows of a class are expected, finding none says little: it happens 1 time in 20 or more.
_LEAST_EXPECTED_ROWS = 3

# For "fitted" and "test" rows, then by language, each label's outcome.
_Outcomes = dict[str, dict[str, list[Outcome]]]


class ClassifierCalibrator(Calibrator):
    def obstacle(self, info: ModelInfo) -> str | None:
        if ClassifierInfo.of(info).label_space.kind == "regression":
            return "This model is a regression: it gives no probabilities, so there is nothing to calibrate."
        return None

    def fit(
        self, info: ModelInfo, records: list[Record], settings: TrainSettings | None, outdated: bool
    ) -> ClassifierInfo:
        info = ClassifierInfo.of(info)
        rows = ScoredRows.from_records(records, info)
        with phase("Calibrating"):
            return info.with_calibration(fit_calibration(rows, info.shares, settings, outdated))

    def recalibrate(
        self,
        info: ModelInfo,
        records: list[Record],
        test_records: list[Record],
        settings: TrainSettings | None,
        options: CalibrateOptions,
        outdated: bool,
        source: Source,
    ) -> tuple[ClassifierInfo, dict[str, Any]]:
        info = ClassifierInfo.of(info)
        if not options.reset and all(record["reference"] is None for record in records):
            raise DataError(
                "None of these rows has a label that the model knows. Check the data and --label."
            )
        if records:
            info = self.fit(info, records, settings, outdated)
        elif info.is_calibrated:
            info = info.with_calibration(replace(info.calibration, thresholds={}, abstention=None))

        precision = options.target_precision
        splits = {name: own for name, own in (("fitted", records), ("test", test_records)) if own}
        abstention = None
        if options.max_error is None:
            info = info.with_prototypes(None)
        else:
            info, abstention = _with_bound(info, splits, settings, options.max_error, source)

        thresholds = None
        # The likeliest label is wrong least often. Among several classes it also has the best F1.
        keeps_likeliest = options.reset or options.max_error is not None
        if not keeps_likeliest and (precision is not None or info.label_space.kind != "multiclass"):
            thresholds = choose_thresholds(ScoredRows.from_records(records, info), precision)
            table = thresholds.by_language(len(info.shares))
            info = info.with_calibration(replace(info.calibration, thresholds=table))

        errors = {}
        achieved: _Outcomes = {}
        for name, split_records in splits.items():
            errors[name], achieved[name] = _assess(info, split_records)
        result: dict[str, Any] = {
            "rows": len(records),
            "target_precision": precision,
            "scale": info.calibration.scale,
            "bias": info.calibration.bias,
            "calibration": errors,
            "thresholds": [],
            "shared_threshold": None,
            "abstention": abstention,
            "reset": options.reset,
        }
        if thresholds:
            result["thresholds"] = _accounts(info, thresholds, achieved, precision)
            result["shared_threshold"] = _shared_account(thresholds, achieved, precision)
        if thresholds and precision is not None:
            reached = [threshold.reached for threshold in thresholds.individual]
            if thresholds.shared_labels:
                reached.append(_reaches(_shared_outcome(thresholds, achieved["fitted"]), precision))
            target = PrecisionTarget(
                precision=precision, thresholds=len(reached), missed=reached.count(False)
            )
            info = info.with_calibration(info.calibration, target)
        return info, result

    def rescore(self, info: ModelInfo, records: list[Record]) -> tuple[Scores, list[Record]]:
        info = ClassifierInfo.of(info)
        rows = ScoredRows.from_records(records, info)
        rescored = []
        for record, answer in zip(records, rows.answers(), strict=True):
            kept = {key: value for key, value in record.items() if key not in ("confidence", "abstained")}
            rescored.append(kept | answer)
        return rows.scores(info.shares), rescored

    def has_prototypes(self, info: ModelInfo) -> bool:
        return ClassifierInfo.of(info).prototypes is not None

    def add_prototypes(
        self,
        info: ModelInfo,
        predictor: Predictor,
        executor: Executor,
        learned: Iterable[Row],
        scored: Iterable[tuple[Iterable[Row], list[Record]]],
    ) -> ClassifierInfo:
        from glotfit.tasks.classify.prototypes import fit_prototypes  # it imports torch

        assert isinstance(predictor, BaseClassifier)
        predictor.prototypes = fit_prototypes(predictor, learned, executor)
        if predictor.prototypes:
            for rows, records in scored:
                distances = predictor.all_outputs(rows, executor, Cuts())[:, -1]
                for record, distance in zip(records, distances.tolist(), strict=True):
                    record[DISTANCE] = distance
        return ClassifierInfo.of(info).with_prototypes(predictor.prototypes)

    def has_thresholds(self, info: ModelInfo) -> bool:
        return bool(ClassifierInfo.of(info).calibration.thresholds)

    def abstains(self, info: ModelInfo) -> bool:
        return ClassifierInfo.of(info).calibration.abstention is not None


CALIBRATOR = ClassifierCalibrator()


def fit_calibration(
    rows: ScoredRows, shares: list[float], settings: TrainSettings | None = None, outdated: bool = False
) -> Calibration:
    """The scale and the bias that suit these rows. `shares` are the labels' in training."""
    shift = np.zeros(len(shares))
    if isinstance(settings, ClassifySettings) and _evens_labels(settings):
        shift = classification.prior_logits(np.array(shares), rows.multilabel)
        if not rows.multilabel:
            shift -= shift.mean()
    usable = rows.known & np.isfinite(rows.logits).all(1)
    judged = _judged_labels(rows, usable, shares)
    cells = np.ix_(usable, judged)
    # Further training has made the model more confident already.
    fitted = calibration.fit(
        rows.logits[cells], rows.targets[cells], rows.multilabel, shift[judged], may_sharpen=not outdated
    )
    bias = shift.copy()
    bias[judged] = fitted.bias
    return replace(fitted, bias=bias.tolist())


def _with_bound(
    info: ClassifierInfo,
    splits: dict[str, list[Record]],
    settings: TrainSettings | None,
    max_error: float,
    source: Source,
) -> tuple[ClassifierInfo, dict[str, Any]]:
    """The info of a model that abstains, by the "fitted" records, and the account of it."""
    fit = partial(fit_calibration, shares=info.shares, settings=settings)
    with phase("Choosing when to abstain"):
        rows = ScoredRows.from_records(splits["fitted"], info)
        abstention, needed = abstaining.choose_abstention(rows, fit, max_error, source)
    info = info.with_calibration(replace(info.calibration, abstention=abstention))
    scored = {name: ScoredRows.from_records(records, info) for name, records in splits.items()}
    return info, abstaining.account(abstention, needed, scored)


def _evens_labels(settings: ClassifySettings) -> bool:
    """Whether training made the labels equally common, which shifts the raw probabilities."""
    return "label" in settings.balance or settings.class_weights == "balanced"


def _judged_labels(rows: ScoredRows, usable: np.ndarray, shares: list[float]) -> np.ndarray:
    """For each label, whether these rows can correct its bias.

    A small set lacks some classes by chance. Fitting those would make the model avoid them.
    """
    if rows.labels.kind != "multiclass" or not usable.any():
        return np.ones(len(shares), bool)
    expected_rows = np.array(shares) * usable.sum()
    return np.asarray(rows.targets[usable].any(0) | (expected_rows >= _LEAST_EXPECTED_ROWS))


def _assess(info: ClassifierInfo, records: list[Record]) -> tuple[Scores, dict[str, list[Outcome]]]:
    """The calibration errors, and each label's outcome for each language that has thresholds."""
    rows = ScoredRows.from_records(records, info)
    positions = members(rows.langs) | {EVERY_LANGUAGE: np.arange(len(records))}
    by_language = {}
    for lang in info.calibration.thresholds:
        lang_rows = positions.get(lang, np.arange(0))
        by_language[lang] = outcomes(rows.chosen[lang_rows], rows.truth[lang_rows])
    return rows.calibration_errors(), by_language


def _reaches(outcome: Outcome, precision: float | None) -> bool:
    if precision is None:
        return outcome.wanted > 0
    return outcome.chosen >= LEAST_CHOSEN and outcome.right / outcome.chosen >= precision


def _accounts(
    info: ClassifierInfo, thresholds: Thresholds, achieved: _Outcomes, precision: float | None
) -> list[dict[str, Any]]:
    """One for each label, and then for each label of a language that has its own threshold."""
    names = info.label_space.names
    fitted = achieved["fitted"]
    shared = [
        Threshold(
            EVERY_LANGUAGE, label, thresholds.shared_value, _reaches(fitted[EVERY_LANGUAGE][label], precision)
        )
        for label in thresholds.shared_labels
    ]
    in_order = sorted(
        [*shared, *thresholds.individual],
        key=lambda threshold: (threshold.lang != EVERY_LANGUAGE, threshold.lang, threshold.label),
    )
    shared_labels = set(thresholds.shared_labels)
    accounts = []
    for threshold in in_order:
        account = {
            "lang": threshold.lang,
            "label": names[threshold.label],
            "rows_with_label": fitted[threshold.lang][threshold.label].wanted,
            "threshold": threshold.value,
            "reached": threshold.reached,
            "shared": threshold.label in shared_labels,
        }
        for split, by_language in achieved.items():
            account[split] = by_language[threshold.lang][threshold.label].to_json()
        accounts.append(account)
    return accounts


def _shared_outcome(thresholds: Thresholds, by_language: dict[str, list[Outcome]]) -> Outcome:
    return pooled([by_language[EVERY_LANGUAGE][label] for label in thresholds.shared_labels])


def _shared_account(
    thresholds: Thresholds, achieved: _Outcomes, precision: float | None
) -> dict[str, Any] | None:
    """What the shared threshold achieves over all its labels together."""
    if not thresholds.shared_labels:
        return None
    by_split = {name: _shared_outcome(thresholds, by_language) for name, by_language in achieved.items()}
    return {
        "threshold": thresholds.shared_value,
        "labels": len(thresholds.shared_labels),
        "rows_with_label": by_split["fitted"].wanted,
        "reached": _reaches(by_split["fitted"], precision),
        **{name: outcome.to_json() for name, outcome in by_split.items()},
    }
