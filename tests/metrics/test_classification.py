import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from glotfit.metrics.classification import score

RANDOM = np.random.default_rng(0)
KNOWN = np.ones(200, bool)


@pytest.mark.parametrize("classes", [2, 5])
def test_single_label_scores_equal_scikit_learn(classes):
    truth = RANDOM.integers(classes, size=200)
    logits = RANDOM.normal(size=(200, classes)) + np.eye(classes)[truth]
    chances = softmax(logits, axis=1)
    assert score(logits, np.eye(classes)[truth], KNOWN, multilabel=False) == pytest.approx(
        {
            "rows": 200,
            "loss": metrics.log_loss(truth, chances),
            "accuracy": metrics.accuracy_score(truth, logits.argmax(1)),
            "macro_f1": metrics.f1_score(truth, logits.argmax(1), average="macro"),
            "roc_auc": metrics.roc_auc_score(
                truth, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
            ),
        }
    )


def test_multilabel_scores_equal_scikit_learn():
    truth = RANDOM.integers(2, size=(200, 3))
    logits = RANDOM.normal(size=(200, 3)) + truth - 0.5
    scores = score(logits, truth.astype(float), KNOWN, multilabel=True)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, logits > 0))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(truth, logits > 0, average="macro"))
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, expit(logits)))
