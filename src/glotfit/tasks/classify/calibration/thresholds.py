"""Choosing the probability from which a label is given, and the account of what that achieves.

Each label and language that has the rows gets its own threshold, and the rare labels share one.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glotfit.data import LabelSpace
from glotfit.metrics import classification
from glotfit.metrics.groups import members
from glotfit.progress import track
from glotfit.tasks.classify.calibration.error_bound import design_effect
from glotfit.tasks.classify.decisions import EVERY_LANGUAGE
from glotfit.tasks.classify.info import PrecisionTarget
from glotfit.tasks.classify.scores import Outcome, ScoredRows, outcomes, pooled

# A language gets its own threshold with this many rows that have the label, and as many that lack it.
LEAST_FOR_LANGUAGE = 30
# A precision counts only over this many chosen rows. A label with fewer gets no threshold of its own.
LEAST_CHOSEN = 10
# A gain in F1 is clear of noise if chance would give it less often than this. The level is strict, as the
# threshold that is tested is the best of many.
_CHANCE = 0.01

# By language, each label's outcome.
_Outcomes = dict[str, list[Outcome]]


@dataclass(frozen=True)
class LabelThreshold:
    lang: str  # or EVERY_LANGUAGE
    label: int
    value: float
    reached: bool  # the target precision; with no target, whether there was a row to choose by


@dataclass(frozen=True)
class Thresholds:
    individual: list[LabelThreshold]  # those for EVERY_LANGUAGE first
    shared_labels: list[int]  # the labels with too few rows for a threshold of their own
    shared_value: float

    def by_language(self, labels: LabelSpace) -> dict[str, list[float]]:
        """As `Calibration.thresholds` holds them. A language takes the common ones where it has none."""
        table = {EVERY_LANGUAGE: [self.shared_value] * len(labels.names)}
        for threshold in self.individual:
            if threshold.lang not in table:
                table[threshold.lang] = list(table[EVERY_LANGUAGE])
            table[threshold.lang][threshold.label] = threshold.value
            if labels.kind == "binary":  # the second class's threshold decides, whichever is the positive
                table[threshold.lang][1 - threshold.label] = 1 - threshold.value
        return table


def choose_thresholds(rows: ScoredRows, groups: np.ndarray, precision: float | None) -> Thresholds:
    """The thresholds with the most recall at `precision`, or else with a clearly better F1."""
    is_binary = rows.labels.kind == "binary"
    gains = partial(gains_f1, is_binary=is_binary, design_effect=design_effect(~rows.is_right, groups))
    if rows.labels.kind == "multiclass":
        # Among several classes, a label can be given only where it is the likeliest.
        eligible = classification.decisions(rows.probabilities, multilabel=False)
        neutral = 0.0
    else:
        eligible = np.ones(rows.truth.shape, bool)
        neutral = 0.5

    def choose_for(cells: tuple[np.ndarray | slice, int] | np.ndarray, usual: float) -> tuple[float, bool]:
        truth = rows.truth[cells]
        if not truth.any():
            return usual, False
        probabilities = rows.probabilities[cells]
        value, reached = best_threshold(probabilities, truth, precision)
        if precision is None and not gains(probabilities >= usual, probabilities >= value, truth):
            value = usual
        return value, reached

    def individual(lang: str, lang_rows: np.ndarray, label: int, usual: float) -> LabelThreshold:
        cells = lang_rows[eligible[lang_rows, label]], label
        return LabelThreshold(lang, label, *choose_for(cells, usual))

    all_rows = np.arange(len(rows.langs))
    if is_binary:
        has_own = np.array(rows.labels.names) == rows.labels.positive_class.label
        is_shared = np.array([False, False])
    else:
        has_own = _has_enough(rows.truth, eligible, LEAST_CHOSEN)
        is_shared = ~has_own
    own_labels = np.flatnonzero(has_own).tolist()
    thresholds = [
        individual(EVERY_LANGUAGE, all_rows, label, neutral)
        for label in track(own_labels, "Choosing thresholds", len(own_labels), "labels")
    ]

    common = {threshold.label: threshold.value for threshold in thresholds}
    languages = members(rows.langs)
    if len(languages) > 1:
        for lang, lang_rows in languages.items():
            truth = rows.truth[lang_rows]
            enough = has_own & _has_enough(truth, eligible[lang_rows], LEAST_FOR_LANGUAGE)
            enough &= (~truth).sum(0) >= LEAST_FOR_LANGUAGE
            for label in np.flatnonzero(enough).tolist():
                thresholds.append(individual(lang, lang_rows, label, common[label]))

    if precision is not None:
        thresholds = _keeping_precision(thresholds, rows, precision)

    shared_value = neutral
    if is_shared.any():
        # The rare labels' own rows choose, unless even together they are too few.
        cells = eligible & is_shared
        if (rows.truth & cells).sum() < LEAST_CHOSEN:
            cells = eligible
        shared_value, _ = choose_for(cells, neutral)
    return Thresholds(thresholds, np.flatnonzero(is_shared).tolist(), shared_value)


def _keeping_precision(
    thresholds: list[LabelThreshold], rows: ScoredRows, precision: float
) -> list[LabelThreshold]:
    """Without the languages' thresholds of a label that reaches `precision` only under the common one."""
    table = Thresholds(thresholds, [], 0.0).by_language(rows.labels)
    answered = replace(rows, calibration=replace(rows.calibration, thresholds=table))
    by_label = outcomes(answered.chosen, answered.truth)
    spoilt = {
        own.label
        for own in thresholds
        if own.lang == EVERY_LANGUAGE and own.reached and (by_label[own.label].precision or 0) < precision
    }
    return [own for own in thresholds if own.lang == EVERY_LANGUAGE or own.label not in spoilt]


def _has_enough(truth: np.ndarray, eligible: np.ndarray, least_true: int) -> np.ndarray:
    """For each label, whether these rows can choose its threshold."""
    enough_rows = (truth.sum(0) >= least_true) & (eligible.sum(0) >= LEAST_CHOSEN)
    return np.asarray(enough_rows & (truth & eligible).any(0))


def gains_f1(
    before: np.ndarray, after: np.ndarray, truth: np.ndarray, is_binary: bool, design_effect: float = 1.0
) -> bool:
    """Whether choosing the cases `after`, and not those `before`, raises F1 by more than noise.

    Adding cases raises F1 exactly if their precision is over half of F1, and dropping them if it is under.
    So an exact binomial test of the cases that change decides. All arrays are flat booleans.
    """
    from scipy.stats import binomtest

    changed = truth[before != after]
    cases, true_cases = round(len(changed) / design_effect), round(changed.sum() / design_effect)
    if truth.sum() < LEAST_CHOSEN or not cases:
        return False
    old, new = _f1(before, truth), _f1(after, truth)
    # Of two classes, the other must not lose more than this one gains, or macro F1 would fall.
    if is_binary and new + _f1(~after, ~truth) < old + _f1(~before, ~truth):
        return False
    side = "greater" if after.sum() > before.sum() else "less"
    break_even = (old + new) / 4
    return bool(binomtest(true_cases, cases, break_even, side).pvalue < _CHANCE)


def _f1(chosen: np.ndarray, truth: np.ndarray) -> float:
    return outcomes(chosen[:, None], truth[:, None])[0].f1 or 0.0


def best_threshold(
    probabilities: np.ndarray, truth: np.ndarray, precision: float | None
) -> tuple[float, bool]:
    """The threshold with the best F1, or with the most recall at `precision`; and whether that is reached.

    Where it is not, this is the most precise threshold. Both arrays are flat, and `truth` has a true case.
    """
    cases = np.sort(probabilities)
    true_cases = np.sort(probabilities[truth])
    # Lowering a threshold past a false case helps only to choose enough cases.
    fewest = min(LEAST_CHOSEN, len(true_cases))
    candidates = np.union1d(true_cases, cases[-LEAST_CHOSEN:])[::-1]
    chosen = len(cases) - np.searchsorted(cases, candidates)
    right = len(true_cases) - np.searchsorted(true_cases, candidates)

    if precision is None:
        reached = True
        best = np.argmax(right / (chosen + len(true_cases)))
    else:
        precisions = right / chosen
        acceptable = (precisions >= precision) & (chosen >= LEAST_CHOSEN)
        reached = bool(acceptable.any())
        if not reached:
            most_precise = precisions[chosen >= fewest].max()
            acceptable = (precisions >= min(precision, most_precise)) & (chosen >= fewest)
        best = np.argmax(np.where(acceptable, right, -1))

    # Halfway to the next case, so that rounding on other hardware does not move these rows across it.
    left_out = len(cases) - chosen[best]
    next_lower = cases[left_out - 1] if left_out else 0
    return float(candidates[best] + next_lower) / 2, reached


@dataclass(frozen=True)
class ThresholdAccount:
    """What the chosen thresholds achieve."""

    thresholds: Thresholds
    precision: float | None  # the target
    splits: dict[str, ScoredRows]  # the "fitted" rows and any "test" rows, under these thresholds

    def by_label(self) -> list[dict[str, Any]]:
        """An entry for each label, and then for each label of a language that has its own threshold."""
        names = self.splits["fitted"].labels.names
        fitted = self._outcomes["fitted"]
        shared_value = self.thresholds.shared_value
        shared = [
            LabelThreshold(EVERY_LANGUAGE, label, shared_value, self._reaches(fitted[EVERY_LANGUAGE][label]))
            for label in self.thresholds.shared_labels
        ]
        in_order = sorted(
            [*shared, *self.thresholds.individual],
            key=lambda threshold: (threshold.lang != EVERY_LANGUAGE, threshold.lang, threshold.label),
        )
        shared_labels = set(self.thresholds.shared_labels)
        entries = []
        for threshold in in_order:
            entry = {
                "lang": threshold.lang,
                "label": names[threshold.label],
                "rows_with_label": fitted[threshold.lang][threshold.label].wanted,
                "threshold": threshold.value,
                "reached": threshold.reached,
                "shared": threshold.label in shared_labels,
            }
            for split, by_language in self._outcomes.items():
                entry[split] = by_language[threshold.lang][threshold.label].to_json()
            entries.append(entry)
        return entries

    def shared(self) -> dict[str, Any] | None:
        """What the shared threshold achieves over all its labels together."""
        labels = self.thresholds.shared_labels
        if not labels:
            return None
        by_split = {
            split: pooled([by_language[EVERY_LANGUAGE][label] for label in labels])
            for split, by_language in self._outcomes.items()
        }
        return {
            "threshold": self.thresholds.shared_value,
            "labels": len(labels),
            "rows_with_label": by_split["fitted"].wanted,
            "reached": self._reaches(by_split["fitted"]),
            **{split: outcome.to_json() for split, outcome in by_split.items()},
        }

    def precision_target(self) -> PrecisionTarget | None:
        """For the model's record: how many thresholds miss the target, if there is one."""
        if self.precision is None:
            return None
        reached = [threshold.reached for threshold in self.thresholds.individual]
        if shared := self.shared():
            reached.append(shared["reached"])
        return PrecisionTarget(precision=self.precision, thresholds=len(reached), missed=reached.count(False))

    @cached_property
    def _outcomes(self) -> dict[str, _Outcomes]:
        return {split: _outcomes_by_language(rows) for split, rows in self.splits.items()}

    def _reaches(self, outcome: Outcome) -> bool:
        if self.precision is None:
            return outcome.wanted > 0
        return outcome.chosen >= LEAST_CHOSEN and outcome.right / outcome.chosen >= self.precision


def _outcomes_by_language(rows: ScoredRows) -> _Outcomes:
    """For each language that has thresholds."""
    positions = members(rows.langs) | {EVERY_LANGUAGE: np.arange(len(rows.langs))}
    by_language = {}
    for lang in rows.calibration.thresholds:
        own = positions.get(lang, np.arange(0))
        by_language[lang] = outcomes(rows.chosen[own], rows.truth[own])
    return by_language
