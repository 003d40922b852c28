"""Scores overall and for each language, in the shape of metrics.json."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Scores = dict[str, Any]

# The value of `baseline_is` in the scores of a student.
TEACHER = "teacher"


def defined(value: Any) -> float | None:
    """A plain float, or None for a score that is undefined."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)


def has_languages(keys: Iterable[str]) -> bool:
    """Whether any of these keys of `by_lang` names a language. Data with none has `und` or `und-und`."""
    return any(set(key.split("-")) != {"und"} for key in keys)


def members(keys: Sequence[str]) -> dict[str, np.ndarray]:
    """The positions of each key, in the order of the keys' names."""
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return {key: np.array(positions[key]) for key in sorted(positions)}


def overall_and_by_lang(keys: Sequence[str], score: Callable[[np.ndarray], Scores]) -> Scores:
    """`score` takes the positions of the rows to score. The overall score pools all rows."""
    by_lang = {key: score(rows) for key, rows in members(keys).items()}
    if len(by_lang) == 1:
        return {"overall": dict(by_lang[keys[0]]), "by_lang": by_lang}
    return {"overall": score(np.arange(len(keys))), "by_lang": by_lang}


def with_baseline(scores: Scores, baseline: Scores) -> Scores:
    """`scores` with the `baseline`, `baseline_by_lang` and the like of metrics.json."""
    scores = {**scores, "baseline": baseline["overall"], "baseline_by_lang": baseline["by_lang"]}
    for part in ("by_column", "by_dimensions"):
        if part in baseline:
            scores[f"baseline_{part}"] = baseline[part]
    if "is" in baseline:
        scores["baseline_is"] = baseline["is"]
    return scores


def has_teacher(scores: Scores) -> bool:
    """Whether a split's baseline is the model's teacher."""
    return scores.get("baseline_is") == TEACHER


def rescored(scores: Scores, new: Scores) -> Scores:
    """A split's scores with new ones in their place. A teacher stays the baseline."""
    if has_teacher(scores):
        new = {key: value for key, value in new.items() if not key.startswith("baseline")}
    return scores | new


def by_column(column: str, values: Sequence[str | None], scores_of: Callable[[np.ndarray], Scores]) -> Scores:
    """The keys that `--by` adds to a split's scores. A row with no value is from a file without the column.

    `scores_of` takes the positions of some rows, and gives their `overall` scores and any `baseline`.
    """
    positions = np.flatnonzero([value is not None for value in values])
    groups = members([value for value in values if value is not None])
    parts = {value: scores_of(positions[groups[value]]) for value in sorted(groups, key=_value_order)}
    if not parts:
        return {}
    scores = {"by": column, "by_column": {value: part["overall"] for value, part in parts.items()}}
    if baselines := {value: part["baseline"] for value, part in parts.items() if "baseline" in part}:
        scores["baseline_by_column"] = baselines
    return scores


def _value_order(value: str) -> tuple[float, str]:
    """Whole numbers by their size, so that 10 follows 9, and then words."""
    if value.isdecimal():
        return float(value), value
    return math.inf, value


def averaged(by_lang: dict[str, Scores]) -> Scores:
    """Overall scores where rows of different languages cannot be pooled: the mean, weighted by rows."""
    languages = list(by_lang.values())
    if len(languages) == 1:
        return dict(languages[0])
    overall: Scores = dict.fromkeys(languages[0])
    for name in overall:
        scored = [scores for scores in languages if scores[name] is not None]
        if scored:
            total = sum(scores[name] * scores["rows"] for scores in scored)
            overall[name] = total / sum(scores["rows"] for scores in scored)
    overall["rows"] = sum(scores["rows"] for scores in languages)
    return overall
