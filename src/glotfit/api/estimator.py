"""`glotfit.sklearn.TextClassifier`."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from glotfit.api.declaration import showing_progress
from glotfit.api.functions import with_keywords
from glotfit.api.model import Model
from glotfit.api.results import Metrics
from glotfit.api.types import Where
from glotfit.commands.inputs import as_texts
from glotfit.config.data import DATA_KEYS, DataOptions
from glotfit.config.train import DeviceOptions
from glotfit.data.rows import labels
from glotfit.engine.tuning import may_import_torch
from glotfit.tasks import task_spec

# A classifier's settings, but for those that name or read data, which comes to `fit` as arrays.
_FOR_DATA = {*DataOptions.model_fields, *DATA_KEYS, "by", "weight"}
_SETTINGS = {
    name: field for name, field in task_spec("classify").settings.offered().items() if name not in _FOR_DATA
}
# The settings that a fitted model is loaded with, too. It predicts in this process, so starts no others.
_DEVICE_SETTINGS = DeviceOptions.model_fields.keys() - {"processes"}
# Each value of `y` is a class, however it is spelt.
_LABELS_AS_GIVEN = {"label_separator": "none", "merge_labels": False, "missing_labels": "none"}


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Fine-tunes a model on texts, as `glotfit train classify` does.

    Attributes:
        classes_: the labels, sorted and of their own type. For an indicator matrix, its column numbers
        model_: the fitted `glotfit.Model`
        metrics_: the run's metrics.json
    """

    classes_: np.ndarray
    model_: Model
    metrics_: Metrics

    @with_keywords(_SETTINGS)
    def __init__(
        self,
        *,
        out: Where | None = None,
        overwrite: bool = False,
        valid: Literal["none"] | None = None,
        **settings: Any,
    ) -> None:
        """A setting that is None is left to glotfit.

        Args:
            out: keep the run, with its report, in this folder. By default no folder is left behind
            overwrite: replace another run that is in `out`
            valid: "none" holds out no rows, and so leaves the probabilities uncalibrated
        """
        if unknown := settings.keys() - _SETTINGS.keys():
            raise TypeError(
                f"TextClassifier has no setting {min(unknown)!r}. help(TextClassifier) lists them."
            )
        self.out = out
        self.overwrite = overwrite
        self.valid = valid
        # scikit-learn takes the names from the signature, which `with_keywords` has completed.
        for name in _SETTINGS:
            setattr(self, name, settings.get(name))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> Self:
        """Train on the texts, or pairs of texts, in `X`.

        Args:
            X: any iterable of strings or of 2-tuples, or a table of one or two columns
            y: a label for each text, or a [texts, labels] matrix of zeros and ones
            sample_weight: each text's weight in the loss
        """
        if self.valid not in (None, "none"):
            raise ValueError('valid can only be "none" here. To name validation data, use glotfit.train.')
        texts = _texts(X)
        target = _Target(y)
        check_consistent_length(texts, target.cells, sample_weight)
        rows, columns = _table(texts, target.cells, sample_weight)
        settings = self.get_params() | columns | _LABELS_AS_GIVEN | {"label_kind": target.kind}

        with may_import_torch(), showing_progress(), ExitStack() as stack:
            from glotfit.commands.train import train  # it imports torch

            if self.out is None:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="glotfit-"))
                settings["out"] = Path(scratch, "run")
            run = train({"task": "classify", "data": rows, **settings})
            self.model_ = Model(run.path, **{name: settings[name] for name in _DEVICE_SETTINGS})
            self.metrics_ = cast(Metrics, run.read_metrics())
        self.classes_ = target.classes
        self._names = target.names
        self._shares = target.shares
        self._multilabel = target.kind == "multilabel"
        return self

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """[texts, classes], in the order of `classes_`. An empty text gets each class's share in training."""
        check_is_fitted(self, "model_")
        answers = self.model_.predict_proba(_texts(X))
        # The model has its own order, and lacks a class whose texts were all empty.
        positions = {name: position for position, name in enumerate(self._names)}
        probabilities = np.zeros((len(answers), len(self._names)))
        probabilities[:, [positions[name] for name in self.model_.labels]] = answers
        probabilities[np.isnan(answers).any(1)] = self._shares
        return probabilities

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """Each text's likeliest class or, after an indicator matrix, a [texts, labels] one."""
        probabilities = self.predict_proba(X)
        if self._multilabel:
            return (probabilities >= 0.5).astype(int)
        return np.asarray(self.classes_[probabilities.argmax(1)])


class _Target:
    """scikit-learn's `y` as the cells of a label column."""

    def __init__(self, y: Any) -> None:
        check_classification_targets(y)
        self.kind = type_of_target(y)
        if self.kind == "multilabel-indicator":
            matrix = (y.toarray() if sparse.issparse(y) else np.asarray(y)) > 0
            self.kind = "multilabel"
            self.classes = np.arange(matrix.shape[1])
            self.names = [str(number) for number in self.classes]
            self.cells: list[Any] = matrix.astype(int).tolist()
            self.shares = matrix.mean(0)
            return
        self.classes, positions = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError(f"A classifier needs at least 2 classes, and y has {len(self.classes)} class.")
        self.names = _names(self.classes.tolist())
        self.cells = [self.names[position] for position in positions]
        self.shares = np.bincount(positions) / len(positions)


def _names(classes: list[Any]) -> list[str]:
    """What the model calls the classes. Words help it to learn, and other labels are numbered."""
    if all(map(_is_plain_word, classes)):
        return classes
    return [str(position) for position in range(len(classes))]


def _is_plain_word(label: object) -> bool:
    """In a table, brackets would open a list or markup, and `true` would be read as a number."""
    if not isinstance(label, str) or not label.isprintable() or set(label) & set("[{<"):
        return False
    return bool(label) and label == labels.clean_label(label) and labels.share(label) is None


def _texts(X: Any) -> list[Any]:
    """Strings and pairs. A table, as a ColumnTransformer gives it, has a text or a pair in each row."""
    if isinstance(X, str):
        raise ValueError("X is one string. Give a list of texts.")
    if len(getattr(X, "shape", ())) == 2:
        if X.shape[1] > 2 or sparse.issparse(X):
            raise ValueError(f"X has {X.shape[1]:,} columns. Give one of raw texts, or two for pairs.")
        X = np.asarray(X, dtype=object)
        if X.shape[1] == 1:
            X = X[:, 0]
    return list(as_texts(X).items)


def _table(texts: list[Any], cells: list[Any], weights: Any) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The rows to train on, and the settings that name their columns."""
    has_pairs = any(isinstance(text, tuple) for text in texts)
    rows = []
    for text, label in zip(texts, cells, strict=True):
        first, second = text if isinstance(text, tuple) else (text, "")
        rows.append({"text": first, "label": label} | ({"text_pair": second} if has_pairs else {}))
    columns = {"text": ["text", "text_pair"] if has_pairs else "text", "label": "label"}
    if weights is not None:
        columns["weight"] = "weight"
        for row, weight in zip(rows, np.asarray(weights, float).tolist(), strict=True):
            row["weight"] = weight
    return rows, columns
