"""Scores of a classifier, from its logits."""

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from glotfit.metrics.groups import Scores, defined


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    logits = logits.astype(np.float64)
    return np.asarray(expit(logits) if multilabel else softmax(logits, axis=-1))


def decisions(values: np.ndarray, multilabel: bool) -> np.ndarray:
    """[rows, labels] probabilities or shares, to true where the label is chosen."""
    if multilabel:
        return values >= 0.5
    # Of two equal shares the positive one wins, as in the multi-label case.
    chosen = values[:, 1] >= values[:, 0] if values.shape[1] == 2 else values.argmax(1)
    return np.asarray(np.arange(values.shape[1]) == chosen[:, None])


def score(
    logits: np.ndarray,
    targets: np.ndarray,
    known: np.ndarray,
    multilabel: bool,
    answers: tuple[np.ndarray, np.ndarray] | None = None,
) -> Scores:
    """`logits` and `targets` are [rows, labels]. A row whose label is not `known` counts as wrong.

    `answers` are the calibrated probabilities and decisions. The loss is always that of the logits.
    """
    from sklearn.metrics import roc_auc_score

    logits = logits.astype(np.float64)
    chances = answers[0] if answers else probabilities(logits, multilabel)
    chosen = answers[1] if answers else decisions(chances, multilabel)
    truth = decisions(targets, multilabel) & known[:, None]
    if multilabel:
        losses = -(targets * log_expit(logits) + (1 - targets) * log_expit(-logits)).mean(1)
    else:
        losses = -(targets * log_softmax(logits, axis=1)).sum(1)

    involved = truth.sum(0) + chosen.sum(0)
    f1 = 2 * (truth & chosen).sum(0)[involved > 0] / involved[involved > 0]
    # A label needs rows with it and rows without it to have an AUC.
    ranked = np.flatnonzero(truth.any(0) & ~truth.all(0) & np.isfinite(chances).all(0))
    if not multilabel and truth.shape[1] == 2:
        ranked = ranked[ranked == 1]
    aucs = [roc_auc_score(truth[:, label], chances[:, label]) for label in ranked]
    return {
        "rows": len(logits),
        "loss": defined(losses[known].mean()) if known.any() else None,
        "accuracy": float(((truth == chosen).all(1) & known).mean()),
        "macro_f1": float(f1.mean()) if len(f1) else None,
        "roc_auc": float(np.mean(aucs)) if aucs else None,
    }


def prior_logits(shares: np.ndarray, multilabel: bool) -> np.ndarray:
    """The logits of a model that knows only how common each label is: the majority baseline."""
    shares = np.clip(shares, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(shares / (1 - shares) if multilabel else shares))
