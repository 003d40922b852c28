"""A classifier's scores against scikit-learn's, where the model and the data have different labels."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from glotfit.data import LabelSpace, Row
from glotfit.metrics.bootstrap import OVERALL, resampled
from glotfit.runs.records import MODEL_FORMAT
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.scores import ScoredRows, reference_of

NAMES = list("abcdefgh")
KINDS = ["binary", "multiclass", "multilabel"]


def random_case(kind, seed):
    """Some labels are only the model's, some only the data's, and the model never gives some of its own."""
    random = np.random.default_rng(seed)
    own = random.permutation(NAMES)[: 2 if kind == "binary" else random.integers(3, 7)].tolist()
    in_data = [name for name in NAMES if random.random() < (0.8 if name in own else 0.25)] or own
    rows = []
    for _ in range(random.integers(1, 80)):
        count = random.integers(min(len(in_data), 3) + 1) if kind == "multilabel" else 1
        labels = tuple(random.permutation(in_data)[:count].tolist())
        rows.append(Row("text", str(random.choice(["de", "en", "sw"], p=[0.3, 0.65, 0.05])), labels=labels))
    hints = np.array([[name in row.labels for name in own] for row in rows])
    never = 9 * (random.random(len(own)) < 0.2)
    return LabelSpace(kind, tuple(own)), rows, random.normal(size=hints.shape) + 2 * hints - 1 - never


def scikit_learn(space, rows, probabilities, chosen):
    """The overall scores and `by_label`. A label that the model lacks has the probability 0."""
    true = [row.labels for row in rows]
    given = [[name for name, is_on in zip(space.names, own, strict=True) if is_on] for own in chosen]
    binarizer = MultiLabelBinarizer(classes=NAMES)
    truth = binarizer.fit_transform(true)
    occurring = sorted({name for labels in [*true, *given] for name in labels})
    if space.kind == "multilabel":
        pair = truth, binarizer.transform(given)
        options = {"labels": [NAMES.index(name) for name in occurring], "zero_division": 0}
    else:
        pair = [labels[0] for labels in true], [labels[0] for labels in given]
        options = {"zero_division": 0}

    columns = dict(zip(space.names, probabilities.T, strict=True))
    aucs = [
        metrics.roc_auc_score(is_true, columns.get(name, np.zeros(len(rows))))
        for name, is_true in zip(NAMES, truth.T, strict=True)
        if 0 < is_true.sum() < len(rows)
    ]
    overall = {
        "accuracy": metrics.accuracy_score(*pair),
        "macro_f1": metrics.f1_score(*pair, average="macro", **options) if occurring else None,
        "roc_auc": np.mean(aucs) if aucs else None,
    }
    parts = metrics.precision_recall_fscore_support(*pair, **options) if occurring else [[]] * 4
    by_label = {
        name: pytest.approx(dict(zip(["precision", "recall", "f1", "rows"], values, strict=True)))
        for name, *values in zip(occurring, *parts, strict=True)
    }
    return overall, by_label


def assert_equal(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("kind", KINDS)
def test_scores_baselines_and_stored_records_equal_scikit_learn(kind, seed):
    space, rows, logits = random_case(kind, seed)
    priors = np.random.default_rng(seed).dirichlet(np.ones(len(space.names)))
    scored = ScoredRows.from_rows(rows, space, logits, Calibration())
    scores = scored.scores(priors.tolist())

    overall, by_label = scikit_learn(space, rows, scored.probabilities, scored.chosen)
    assert_equal(scores["overall"], overall)
    assert scores["by_label"] == by_label
    for lang, own_scores in scores["by_lang"].items():
        own = [position for position, row in enumerate(rows) if row.lang == lang]
        own_rows = [rows[position] for position in own]
        expected, _ = scikit_learn(space, own_rows, scored.probabilities[own], scored.chosen[own])
        assert_equal(own_scores, expected)

    usual = priors >= 0.5 if kind == "multilabel" else priors == priors.max()
    baseline, _ = scikit_learn(space, rows, np.tile(priors, (len(rows), 1)), [usual] * len(rows))
    assert_equal(scores["baseline"], baseline)

    # The report, `compare` and `calibrate` have only the records.
    records = [
        {"lang": row.lang, "reference": reference_of(space, row), "output": output}
        for row, output in zip(rows, logits.tolist(), strict=True)
    ]
    facts = {"task": "classify", "columns": {}, "max_length": 8, "head": "stock"}
    info = ClassifierInfo.parse(
        facts | {"format_version": MODEL_FORMAT, "labels": space.to_dict(), "shares": priors.tolist()}
    )
    stored = ScoredRows.from_records(records, info)
    assert stored.scores(priors.tolist()) == scores
    for name, measure in stored.measures().items():
        expected = np.nan if overall[name] is None else overall[name]
        assert resampled(measure, stored.langs)[OVERALL][0] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", KINDS)
def test_a_resample_scores_as_its_rows_do(kind, seed):
    space, rows, logits = random_case(kind, seed)
    scored = ScoredRows.from_rows(rows, space, logits, Calibration())
    drawn = np.random.default_rng(seed).integers(len(rows), size=len(rows))
    drawn_rows = [rows[position] for position in drawn]
    expected, _ = scikit_learn(space, drawn_rows, scored.probabilities[drawn], scored.chosen[drawn])
    counts = np.bincount(drawn, minlength=len(rows))[None].astype(float)
    for name, measure in scored.measures().items():
        with np.errstate(invalid="ignore"):
            (found,) = measure.over(np.arange(len(rows)))(counts)
        assert found == pytest.approx(np.nan if expected[name] is None else expected[name], nan_ok=True)
