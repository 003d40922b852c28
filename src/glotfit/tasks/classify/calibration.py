"""Fitting a classifier's calibration and thresholds to scored rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from glotfit.config.train import TrainSettings
from glotfit.metrics import calibration, classification, thresholds
from glotfit.metrics.calibration import EVERY_LANGUAGE, Calibration
from glotfit.metrics.groups import members
from glotfit.tasks.classify.scores import Labelled


def fitted(rows: Labelled, shares: list[float], settings: TrainSettings | None) -> Calibration:
    """The scale and the bias. `settings` are the run's, which say whether its labels were evened out."""
    evened = (
        "label" in getattr(settings, "balance", "") or getattr(settings, "class_weights", "") == "balanced"
    )
    prior = classification.prior_logits(np.array(shares), rows.multilabel)
    shift = (prior if rows.multilabel else prior - prior.mean()) * evened
    usable = rows.known & np.isfinite(rows.logits).all(1)
    return calibration.fit(rows.logits[usable], rows.targets[usable], rows.multilabel, shift)


def with_thresholds(rows: Labelled, precision: float | None) -> tuple[Calibration, list[dict[str, Any]]]:
    """The rows' calibration with thresholds, and an account of each. Several classes need a `precision`."""
    is_multiclass = rows.labels.kind == "multiclass"
    if is_multiclass and precision is None:
        return rows.calibration, []
    # Among several classes a label can be given only where it is the likeliest.
    open_to = (
        classification.decisions(rows.chances, False) if is_multiclass else np.ones(rows.truth.shape, bool)
    )
    groups = members(rows.langs) if len(set(rows.langs)) > 1 else {}
    table = {EVERY_LANGUAGE: [0.0 if is_multiclass else 0.5] * len(rows.labels.names)}
    accounts = []
    for lang, part in ({EVERY_LANGUAGE: np.arange(len(rows.langs))} | groups).items():
        for label in rows.asked:
            wanted, own = int(rows.truth[part, label].sum()), part[open_to[part, label]]
            if lang != EVERY_LANGUAGE and min(wanted, len(part) - wanted) < thresholds.LEAST_FOR_LANGUAGE:
                continue
            values, reached = table.setdefault(lang, list(table[EVERY_LANGUAGE])), False
            if rows.truth[own, label].any():
                values[label], reached = thresholds.choose(
                    rows.chances[own, label], rows.truth[own, label], precision
                )
            about = {"lang": lang, "label": rows.labels.names[label], "rows_with_label": wanted}
            accounts.append(about | {"threshold": values[label], "reached": reached})
    return replace(rows.calibration, thresholds=table), accounts


def outcome(rows: Labelled, account: dict[str, Any]) -> dict[str, float | None]:
    """What `predict` achieves for an account's label, in its language or over all rows."""
    part = slice(None) if account["lang"] == EVERY_LANGUAGE else np.array(rows.langs) == account["lang"]
    label = rows.labels.names.index(account["label"])
    return thresholds.outcome(rows.chosen[part, label], rows.truth[part, label])
