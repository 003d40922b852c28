"""Choosing a classifier's thresholds: for each label and language that has the rows, and one for the rest."""

from dataclasses import dataclass

import numpy as np

from glotfit.metrics import classification
from glotfit.metrics.calibration import EVERY_LANGUAGE
from glotfit.metrics.groups import members
from glotfit.metrics.thresholds import LEAST_CHOSEN, LEAST_FOR_LANGUAGE, choose
from glotfit.progress import track
from glotfit.tasks.classify.scores import ScoredRows


@dataclass(frozen=True)
class Threshold:
    lang: str  # or EVERY_LANGUAGE
    label: int
    value: float
    reached: bool  # the target precision; with no target, whether there was a row to choose by


@dataclass(frozen=True)
class Thresholds:
    individual: list[Threshold]  # those for EVERY_LANGUAGE first
    shared_labels: list[int]  # the labels with too few rows for a threshold of their own
    shared_value: float

    def by_language(self, labels: int) -> dict[str, list[float]]:
        """As `Calibration.thresholds` holds them. A language takes the common ones where it has none."""
        table = {EVERY_LANGUAGE: [self.shared_value] * labels}
        for threshold in self.individual:
            if threshold.lang not in table:
                table[threshold.lang] = list(table[EVERY_LANGUAGE])
            table[threshold.lang][threshold.label] = threshold.value
        return table


def choose_thresholds(rows: ScoredRows, precision: float | None) -> Thresholds:
    """The thresholds with the best F1, or with the most recall at `precision`."""
    if rows.labels.kind == "multiclass":
        # Among several classes, a label can be given only where it is the likeliest.
        eligible = classification.decisions(rows.probabilities, multilabel=False)
        neutral = 0.0
    else:
        eligible = np.ones(rows.truth.shape, bool)
        neutral = 0.5

    def choose_for(cells: tuple[np.ndarray | slice, int] | np.ndarray) -> tuple[float, bool]:
        truth = rows.truth[cells]
        if not truth.any():
            return neutral, False
        return choose(rows.probabilities[cells], truth, precision)

    def individual(lang: str, lang_rows: np.ndarray, label: int) -> Threshold:
        return Threshold(lang, label, *choose_for((lang_rows[eligible[lang_rows, label]], label)))

    all_rows = np.arange(len(rows.langs))
    if rows.labels.kind == "binary":
        has_own = np.array([False, True])
        is_shared = np.array([False, False])
    else:
        has_own = _has_enough(rows.truth, eligible, LEAST_CHOSEN)
        is_shared = ~has_own
    own_labels = np.flatnonzero(has_own).tolist()
    thresholds = [
        individual(EVERY_LANGUAGE, all_rows, label)
        for label in track(own_labels, "Choosing thresholds", len(own_labels), "labels")
    ]

    languages = members(rows.langs)
    if len(languages) > 1:
        for lang, lang_rows in languages.items():
            truth = rows.truth[lang_rows]
            enough = has_own & _has_enough(truth, eligible[lang_rows], LEAST_FOR_LANGUAGE)
            enough &= (~truth).sum(0) >= LEAST_FOR_LANGUAGE
            thresholds += [individual(lang, lang_rows, label) for label in np.flatnonzero(enough).tolist()]

    shared_value = neutral
    if is_shared.any():
        # The rare labels' own rows choose, unless even together they are too few.
        cells = eligible & is_shared
        if (rows.truth & cells).sum() < LEAST_CHOSEN:
            cells = eligible
        shared_value, _ = choose_for(cells)
    return Thresholds(thresholds, np.flatnonzero(is_shared).tolist(), shared_value)


def _has_enough(truth: np.ndarray, eligible: np.ndarray, least_true: int) -> np.ndarray:
    """For each label, whether these rows can choose its threshold."""
    enough_rows = (truth.sum(0) >= least_true) & (eligible.sum(0) >= LEAST_CHOSEN)
    return np.asarray(enough_rows & (truth & eligible).any(0))
