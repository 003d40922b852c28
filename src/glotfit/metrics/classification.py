"""Scores of a classifier. Every matrix here is [rows, labels]."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glotfit.metrics import bootstrap
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, defined, overall_and_by_lang


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """The sigmoid of each logit if a row may have several labels, and else each row's softmax."""
    logits = logits.astype(np.float64)
    # Without scipy, whose import would be a good part of the time that an export takes to answer.
    if multilabel:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def decisions(values: np.ndarray, multilabel: bool) -> np.ndarray:
    """From probabilities or soft labels, true where the label is chosen."""
    if multilabel:
        return values >= 0.5
    if values.shape[1] == 2:
        # Of two equal shares the positive one wins, as in the multi-label case.
        is_positive = values[:, 1] >= values[:, 0]
        return np.column_stack([~is_positive, is_positive])
    return np.asarray(np.arange(values.shape[1]) == values.argmax(1)[:, None])


def losses(logits: np.ndarray, targets: np.ndarray, multilabel: bool) -> np.ndarray:
    """Each row's cross-entropy."""
    from scipy.special import log_expit, log_softmax

    by_row = np.empty(len(logits))
    for block in row_slices(*logits.shape):
        values = logits[block].astype(np.float64)
        wanted = targets[block]
        if multilabel:
            by_row[block] = -(wanted * log_expit(values) + (1 - wanted) * log_expit(-values)).mean(1)
        else:
            by_row[block] = -(wanted * log_softmax(values, axis=1)).sum(1)
    return by_row


def independent_labels(count: int, multilabel: bool) -> slice:
    """The labels that are questions of their own: of two classes, only the positive one."""
    if count == 2 and not multilabel:
        return slice(1, 2)
    return slice(0, count)


def measures(
    probabilities: np.ndarray, chosen: np.ndarray, truth: np.ndarray, unseen: Any, multilabel: bool
) -> dict[str, Measure]:
    """Macro F1 and ROC AUC. `unseen` is None, or a sparse [rows, further labels] that the model lacks."""
    # Beside a third class, the two of a binary model are no longer one question.
    ranked = independent_labels(truth.shape[1], multilabel) if unseen is None else slice(None)
    return {
        "macro_f1": bootstrap.macro_f1(chosen, truth, unseen),
        "roc_auc": bootstrap.roc_auc(probabilities[:, ranked], truth[:, ranked], unseen),
    }


def scores(
    langs: Sequence[str],
    *,
    row_losses: np.ndarray,
    probabilities: np.ndarray,
    chosen: np.ndarray,
    truth: np.ndarray,
    known: np.ndarray,
    multilabel: bool,
    unseen: Any = None,
) -> Scores:
    """`overall` and `by_lang`. A row whose label is not `known` counts as wrong, and has no loss."""
    is_right = (truth == chosen).all(1) & known
    by_name = measures(probabilities, chosen, truth, unseen, multilabel)

    def score(rows: np.ndarray) -> Scores:
        known_losses = row_losses[rows][known[rows]]
        return {
            "rows": len(rows),
            "loss": _mean(known_losses),
            "accuracy": _mean(is_right[rows]),
            **{name: _value(measure, rows) for name, measure in by_name.items()},
        }

    return overall_and_by_lang(langs, score)


def _value(measure: Measure, rows: np.ndarray) -> float | None:
    """The score of these rows, each counted once."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return defined(measure.over(rows)(np.ones((1, len(rows))))[0])


def _mean(values: np.ndarray) -> float | None:
    return defined(values.mean()) if len(values) else None


def prior_logits(priors: np.ndarray, multilabel: bool) -> np.ndarray:
    """The logits of a model that knows only how common each label is: the majority baseline."""
    priors = np.clip(priors, 1e-6, 1 - 1e-6)
    if multilabel:
        return np.asarray(np.log(priors / (1 - priors)))
    return np.asarray(np.log(priors))
