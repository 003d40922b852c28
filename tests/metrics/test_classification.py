"""A classifier's scores against scikit-learn's, one label and one language at a time."""

import numpy as np
import pytest
from sklearn import metrics

from glotfit.metrics import blocks, classification


def scores(logits, truth, langs, multilabel, known=None):
    probabilities = classification.probabilities(logits, multilabel)
    known = np.ones(len(logits), bool) if known is None else known
    return classification.scores(
        langs,
        row_losses=classification.losses(logits, truth, multilabel),
        probabilities=probabilities,
        chosen=classification.decisions(probabilities, multilabel),
        truth=truth & known[:, None],
        known=known,
        multilabel=multilabel,
    )


def scikit_learn_scores(logits, truth, multilabel):
    probabilities = classification.probabilities(logits, multilabel)
    labels = range(truth.shape[1])
    if multilabel:
        true, chosen = truth, logits >= 0
        loss = metrics.log_loss(truth.ravel(), probabilities.ravel(), labels=[False, True])
        occurring = np.flatnonzero((true | chosen).any(0))
    else:
        true, chosen = truth.argmax(1), probabilities.argmax(1)
        if len(labels) == 2:
            chosen = (logits[:, 1] >= logits[:, 0]).astype(int)
            labels = [1]
        loss = metrics.log_loss(true, probabilities, labels=range(truth.shape[1]))
        occurring = np.union1d(true, chosen)
    aucs = [
        metrics.roc_auc_score(truth[:, label], probabilities[:, label])
        for label in labels
        if 0 < truth[:, label].sum() < len(truth)
    ]
    return {
        "rows": len(truth),
        "loss": loss,
        "accuracy": metrics.accuracy_score(true, chosen),
        "macro_f1": metrics.f1_score(true, chosen, labels=occurring, average="macro")
        if len(occurring)
        else None,
        "roc_auc": np.mean(aucs) if aucs else None,
    }


@pytest.mark.parametrize("seed", range(24))
def test_every_language_scores_as_in_scikit_learn(seed, monkeypatch):
    """Rare and common labels, ties, and languages of one row."""
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 300)
    random = np.random.default_rng(seed)
    rows, labels, multilabel = random.integers(3, 250), [2, 3, 9][seed % 3], seed % 2 == 1
    shares = random.dirichlet(np.full(labels, 0.6))
    truth = random.multinomial(1, shares, rows) == 1
    if multilabel:
        truth = random.random(truth.shape) < shares
    logits = (random.normal(size=truth.shape) + truth - 0.5).round(random.choice([0, 6]))
    langs = random.choice(["de", "en", "sw"], rows, p=[0.2, 0.78, 0.02])

    found = scores(logits, truth, langs.tolist(), multilabel)
    assert found["overall"] == pytest.approx(scikit_learn_scores(logits, truth, multilabel), abs=1e-12)
    assert list(found["by_lang"]) == sorted(set(langs))
    for lang, values in found["by_lang"].items():
        expected = scikit_learn_scores(logits[langs == lang], truth[langs == lang], multilabel)
        assert values == pytest.approx(expected, abs=1e-12)


def test_a_row_with_an_unknown_label_is_wrong_and_has_no_loss():
    truth = np.eye(3, dtype=bool)
    found = scores(truth * 50.0, truth, ["en"] * 3, False, known=np.array([True, True, False]))["overall"]
    assert (found["accuracy"], found["loss"]) == pytest.approx((2 / 3, 0))


def test_a_label_with_a_probability_that_is_no_number_has_no_auc():
    truth = np.array([[True, True], [False, False], [True, False]])
    logits = np.array([[np.nan, 1], [0, 2], [1, 0]])
    assert scores(logits, truth, ["en"] * 3, True)["overall"]["roc_auc"] == 0.5
