"""`TextClassifier` among scikit-learn's own tools, and the probabilities that it is built on."""

import pickle
import pydoc
import tempfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import glotfit
from glotfit.sklearn import TextClassifier
from tests.tiny import labelled_rows

ROWS = labelled_rows(60, labels=range(3))
TEXTS = [row["text"] for row in ROWS]
CLASSES = np.array([row["label"] for row in ROWS])


@pytest.fixture
def estimator(encoder):
    return TextClassifier(model=encoder(), epochs=3, batch_size=8, lr=3e-3, precision="fp32")


def test_a_model_gives_its_labels_and_their_probabilities(classify, encoder):
    model = glotfit.load(classify(), precision="fp32")
    texts = [*TEXTS[:3], ("red cat", "blue dog")]
    probabilities = model.predict_proba([*texts, None])
    assert model.labels == ["calm", "loud"]
    expected = [[result["p_calm"], result["p_loud"]] for result in model(texts)]
    np.testing.assert_allclose(probabilities, [*expected, [np.nan, np.nan]], atol=1e-6)
    assert model.predict_proba([]).shape == (0, 2)
    assert model([["red cat", "blue dog"]]) == model(np.array([texts[3]])) != model(["red cat"])
    assert model([(None, "red cat"), (None, " ")]) == model(["red cat", ""])

    embedder = glotfit.load(encoder(), task="embed")
    assert embedder.labels is None
    with pytest.raises(glotfit.SettingsError, match="for a classifier"):
        embedder.predict_proba(texts)
    with pytest.raises(glotfit.DataError, match="index 3 is a pair"):
        embedder(texts)


@pytest.mark.parametrize(
    "names",
    [
        [10, -1, 2],
        [True, False, False],
        ["yes", "no", "no"],
        ["a,b", "b", "a|c"],
        ["1.0", "1", " [x]"],
        [0.0, 1.0, 1.0],
    ],
)
def test_labels_keep_their_type(estimator, names):
    y = np.array(names)[CLASSES]
    estimator.fit(TEXTS, y)
    assert estimator.classes_.tolist() == sorted(set(names))
    assert estimator.predict(TEXTS).dtype == y.dtype
    assert estimator.score(TEXTS, y) > 0.8
    np.testing.assert_allclose(estimator.predict_proba([*TEXTS, "", None]).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("as_matrix", [np.array, sparse.csr_matrix])
def test_an_indicator_matrix(estimator, as_matrix):
    y = np.stack([CLASSES == 0, np.zeros(60), CLASSES == 1], 1).astype(int)  # a third of the rows have none
    estimator.fit(TEXTS, as_matrix(y))
    assert estimator.classes_.tolist() == [0, 1, 2]
    assert estimator.predict_proba(TEXTS).shape == y.shape
    assert (estimator.predict(TEXTS) == y).mean() > 0.9


def test_pairs_in_a_frame_and_weights(estimator):
    frame = pd.DataFrame({"a": "cat dog", "b": TEXTS * 2})
    y = np.concatenate([CLASSES, (CLASSES + 1) % 3])
    estimator.set_params(valid="none").fit(frame, y, sample_weight=[1] * 60 + [0.01] * 60)
    assert estimator.score([("cat dog", text) for text in TEXTS], CLASSES) > 0.8


def test_settings_are_parameters(estimator):
    assert is_classifier(estimator)
    assert clone(estimator).get_params() == estimator.get_params()
    assert (
        repr(TextClassifier().set_params(class_weights="balanced"))
        == "TextClassifier(class_weights='balanced')"
    )
    assert "peak learning rate" in pydoc.render_doc(TextClassifier)
    with pytest.raises(TypeError, match="epoch"):
        TextClassifier(epoch=3)
    with pytest.raises(NotFittedError):
        estimator.predict(TEXTS)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (TEXTS, CLASSES[1:], "inconsistent numbers"),
        (TEXTS, CLASSES / 7, "continuous"),
        (TEXTS, CLASSES * 0, "at least 2 classes"),
        (np.zeros((60, 5)), CLASSES, "5 columns"),
    ],
)
def test_refusals(estimator, X, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)


def test_cross_validation_leaves_no_folder(estimator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    scores = cross_val_score(
        estimator, pd.Series(TEXTS), CLASSES, cv=2, scoring="roc_auc_ovr", error_score="raise"
    )
    assert scores.min() > 0.7
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("torch")]


def test_a_search_over_a_pipeline_and_its_pickle(estimator):
    pipeline = make_pipeline(
        FunctionTransformer(np.char.lower), estimator.set_params(head="stock", epochs=12)
    )
    search = GridSearchCV(pipeline, {"textclassifier__max_steps": [1, 48]}, cv=2, error_score="raise")
    loud = np.char.upper(TEXTS)
    search.fit(loud, CLASSES)
    assert search.best_params_ == {"textclassifier__max_steps": 48}
    restored = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(restored.predict_proba(loud), search.predict_proba(loud))


def test_classes_that_a_file_would_merge_or_skip_stay_classes(estimator):
    names = np.array(["Spam", "spam", "N/A"])
    estimator.fit(TEXTS, names[CLASSES])
    assert sorted(estimator.model_.labels) == sorted(names)


def test_out_keeps_the_run(estimator, tmp_path):
    estimator.set_params(out=tmp_path / "run").fit(TEXTS, np.array(["x", "y", "z"])[CLASSES])
    model = glotfit.load(tmp_path / "run", precision="fp32")
    np.testing.assert_allclose(model.predict_proba(TEXTS), estimator.predict_proba(TEXTS), atol=1e-6)
    assert estimator.metrics_["task"] == "classify"
