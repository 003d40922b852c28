"""Scores overall and for each language, in the shape of metrics.json."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Scores = dict[str, Any]

_LOWER_IS_BETTER = ("loss", "perplexity", "bits_per_char", "alignment_error")


def defined(value: Any) -> float | None:
    """A plain float, or None for a score that is undefined."""
    return float(value) if value is not None and math.isfinite(value) else None


def merit(scores: Scores, name: str) -> float:
    """The score with its sign set so that more is better. An undefined one is the worst."""
    value = defined(scores.get(name))
    if value is None:
        return -1e300  # JSON has no infinity
    return -value if name in _LOWER_IS_BETTER else value


def members(keys: Sequence[str]) -> dict[str, np.ndarray]:
    """The positions of each key."""
    found: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return {key: np.array(found[key]) for key in sorted(found)}


def overall_and_by_lang(keys: Sequence[str], score: Callable[[np.ndarray], Scores]) -> Scores:
    """`score` takes the positions of the rows to score. The overall score pools all rows."""
    by_lang = {key: score(rows) for key, rows in members(keys).items()}
    overall = dict(*by_lang.values()) if len(by_lang) == 1 else score(np.arange(len(keys)))
    return {"overall": overall, "by_lang": by_lang}


def with_baseline(scores: Scores, baseline: Scores) -> Scores:
    return {**scores, "baseline": baseline["overall"], "baseline_by_lang": baseline["by_lang"]}


def averaged(by_lang: dict[str, Scores]) -> Scores:
    """Overall scores where rows of different languages cannot be pooled: the mean, weighted by rows."""
    if len(by_lang) == 1:
        return dict(*by_lang.values())
    overall: Scores = {}
    for name in next(iter(by_lang.values())):
        known = [(scores[name], scores["rows"]) for scores in by_lang.values() if scores[name] is not None]
        overall[name] = (
            sum(value * rows for value, rows in known) / sum(r for _, r in known) if known else None
        )
    return overall | {"rows": sum(scores["rows"] for scores in by_lang.values())}
