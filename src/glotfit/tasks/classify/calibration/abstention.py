"""`calibrate --max-error`: choosing when a classifier abstains, and the account of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from glotfit.data.findings import counted
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import DataError
from glotfit.metrics.groups import members
from glotfit.tasks.classify.calibration.error_bound import LEVEL, Answers, least_rows
from glotfit.tasks.classify.decisions import (
    EVERY_LANGUAGE,
    LEAST_CONFIDENCE,
    Abstention,
    Calibration,
    Familiarity,
    Source,
    respelt,
)
from glotfit.tasks.classify.scores import ScoredRows

# A language has its own bound with this many times the fewest rows that could show one.
LANGUAGE_MARGIN = 5
# The shares of held-out rows that count as near the training texts, and as not too far from them.
_NEAR_SHARE = 0.8
_FAR_SHARE = 0.98
# "Is it toxic?" has an answer for any text, so there only the very strangest should lose confidence.
_NEAR_SHARE_FOR_YES_OR_NO = 0.95
_LEAST_GAP = 1e-3  # between near and far, where many rows are equally distant
_PARTS = 5
ROW_NAMES = {"validation": "validation row", "folds": "out-of-fold prediction", "data": "fresh row"}


def choose_abstention(
    rows: ScoredRows,
    groups: np.ndarray,
    fit: Callable[[ScoredRows], Calibration],
    max_error: float,
    source: Source,
) -> tuple[Abstention, dict[str, int | None]]:
    """The rule, and for each language that it can give no answers in, about how many rows that needs.

    The model must never have learned from the rows. `fit` calibrates its probabilities on some of them.
    """
    abstention = Abstention(max_error, len(rows.langs), source, thresholds={}, familiarity=_familiarity(rows))
    answers = replace(_cross_fitted_answers(rows, fit, abstention), groups=groups)
    by_language = {EVERY_LANGUAGE: answers}
    languages = members(rows.langs)
    for lang, positions in languages.items():
        has_enough = len(positions) >= _rows_for_a_language(max_error)
        if has_enough and lang != UNDETERMINED and len(languages) > 1:
            by_language[lang] = answers.take(positions)

    thresholds = {lang: own.threshold(max_error) for lang, own in by_language.items()}
    needed = {lang: by_language[lang].rows_needed(max_error) for lang in thresholds if not thresholds[lang]}
    if not any(thresholds.values()):
        raise DataError(_cannot_show(len(rows.langs), max_error, needed[EVERY_LANGUAGE], source))

    joint = thresholds[EVERY_LANGUAGE]
    if joint and languages.keys() - thresholds.keys():
        # The small languages keep the joint bound only with the others, who must not use up its slack.
        thresholds = {lang: value and max(value, joint) for lang, value in thresholds.items()}
    return replace(abstention, thresholds=thresholds), needed


def _rows_for_a_language(max_error: float) -> int:
    return LANGUAGE_MARGIN * least_rows(max_error)


def _familiarity(rows: ScoredRows) -> Familiarity | None:
    if rows.distances is None:
        return None
    near_share = _NEAR_SHARE if rows.labels.kind == "multiclass" else _NEAR_SHARE_FOR_YES_OR_NO
    # A row with a label that the model lacks is just what should be far.
    near, far = np.quantile(rows.distances[rows.known], [near_share, _FAR_SHARE]).tolist()
    return Familiarity(near, max(far, near + _LEAST_GAP))


def _cross_fitted_answers(
    rows: ScoredRows, fit: Callable[[ScoredRows], Calibration], abstention: Abstention
) -> Answers:
    """Each row as answered under a calibration that was fitted to other rows.

    A bias for each label can turn the mistakes of the rows that it was fitted to into right answers.
    """
    part_of = np.random.default_rng(0).permutation(len(rows.langs)) % _PARTS
    confidence = np.empty(len(part_of))
    probability = np.empty(len(part_of))
    is_wrong = np.empty(len(part_of), bool)
    for part in np.unique(part_of):
        own = np.flatnonzero(part_of == part)
        calibration = fit(rows.take(np.flatnonzero(part_of != part)))
        answered = replace(rows.take(own), calibration=replace(calibration, abstention=abstention))
        confidence[own] = answered.confidence
        probability[own] = answered.answer_probability
        is_wrong[own] = ~answered.is_right
    return Answers(np.where(confidence >= LEAST_CONFIDENCE, confidence, 0), probability, is_wrong)


def _cannot_show(rows: int, max_error: float, needed: int | None, source: Source) -> str:
    fact = (
        f"{counted(rows, 'row')} cannot show, with {LEVEL:.0%} confidence, that at most "
        f"{max_error * 100:g}% of the answers are wrong. Nothing was changed."
    )
    if needed is None:
        return (
            f"{fact}\nThat needs at least {least_rows(max_error):,} rows, and a model that is right more "
            "often: even its surest answers here are too often wrong.\n"
            "Raise --max-error, or train on more rows or better labels."
        )
    fix = "Name more labelled data"
    if source == "validation":
        fix += ", train with --folds 5 so that every row counts"
    return f"{fact}\nThat needs about {needed:,} rows like these. {fix}, or raise --max-error."


def abstention_account(
    abstention: Abstention, needed: dict[str, int | None], splits: dict[str, ScoredRows]
) -> dict[str, Any]:
    """The result's `abstention`. `splits` has the "fitted" rows and any "test" rows, under the new rule."""
    thresholds: dict[str, dict[str, Any]] = {
        lang: {"lang": lang, "threshold": value, "rows_needed": needed.get(lang)}
        for lang, value in abstention.thresholds.items()
    }
    for split, rows in splits.items():
        if rows.abstained is None:
            continue
        positions = members(respelt(rows.langs, abstention.thresholds))
        positions[EVERY_LANGUAGE] = np.arange(len(rows.langs))
        for lang in thresholds.keys() & positions.keys():
            own = positions[lang]
            thresholds[lang][split] = {"rows": len(own), **rows.answer_scores(own)}
    languages = set(splits["fitted"].langs)
    joint_languages = languages - thresholds.keys() if len(languages) > 1 else set()
    return {
        "max_error": abstention.max_error,
        "source": abstention.source,
        "detects_unfamiliar": abstention.familiarity is not None,
        "thresholds": list(thresholds.values()),
        "joint_languages": sorted(joint_languages - {UNDETERMINED}),
        "rows_for_a_language": _rows_for_a_language(abstention.max_error),
    }


def bound_note(max_error: float, rows: int, source: Source) -> str:
    """What is promised, what that rests on, and where it holds: for the terminal, the report and the card."""
    basis = f"That rests on {counted(rows, ROW_NAMES[source])}"
    if source == "folds":
        basis += ", by models that were trained as this one was"
    return (
        f"The model abstains so that, with {LEVEL:.0%} confidence, at most {max_error * 100:g}% of its "
        f"answers are wrong. {basis}. The bound holds for data like those held-out rows."
    )
