"""The linear baseline: what a logistic regression scores on the same rows, with no network trained.

With few rows it reads the starting model's vectors, and with many it reads TF-IDF. Both are held to a small
share of the run's work, by limits on the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glotfit.data import Corpus, Row
from glotfit.metrics import regression
from glotfit.metrics.groups import Scores
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, fixed_sample, row_blocks
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.linear import (
    LOGISTIC_PENALTY,
    MOST_WEIGHTS,
    RIDGE_PENALTY,
    Targets,
    fit_linear,
    fit_on_vectors,
    sparse_tensor,
    token_vectorizer,
)
from glotfit.tasks.classify.model import text_vectors
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import LINEAR_OUTPUT, ScoredRows

# Limits on the numbers in a [rows, labels] matrix, which bind only with very many labels.
MOST_FITTED_NUMBERS = 5_000_000
MOST_STORED_NUMBERS = 1_000_000
_STORED_DECIMALS = 4


class LinearBaseline(ABC):
    features: str  # what it reads, for its name
    most_fitted_rows: int
    most_scored_rows: int

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.penalty = RIDGE_PENALTY if classifier.is_regression else LOGISTIC_PENALTY
        self.name = f"{'ridge' if classifier.is_regression else 'logistic'} regression on {self.features}"

    @abstractmethod
    def fit(self, rows: list[Row]) -> Callable[[list[Row]], Tensor]:
        """Learn from the rows. The result gives [rows, labels] logits for others."""

    def added_to(
        self, evaluations: dict[str, Evaluation], corpus: Corpus, refitted: bool
    ) -> dict[str, Evaluation]:
        """The evaluations with `linear_baseline` in their scores, and its logits in their records.

        For each split, the baseline learns from the same rows as the weights that were scored on it.
        """
        most_rows = min(self.most_fitted_rows, MOST_FITTED_NUMBERS // len(self.classifier.labels.names))
        train = fixed_sample(corpus.train, most_rows)
        logits_of = self.fit(train)
        added = {}
        if corpus.folds is not None:
            added["valid"] = self._scored(evaluations["valid"], self._out_of_fold(corpus, most_rows))
        elif "valid" in evaluations:
            added["valid"] = self._scored(evaluations["valid"], logits_of)
        if "test" in evaluations:
            if refitted and corpus.valid:
                logits_of = self.fit(fixed_sample([*train, *corpus.valid], most_rows))
            added["test"] = self._scored(evaluations["test"], logits_of)
        return added

    def _out_of_fold(self, corpus: Corpus, most_rows: int) -> Callable[[list[Row]], Tensor]:
        """Like the result of `fit`, for training rows: each is predicted from the other folds."""
        folds = corpus.folds
        assert folds is not None

        def logits_of(rows: list[Row]) -> Tensor:
            wanted = {row.texts for row in rows}
            # Equal texts share a fold.
            fold_of = {
                row.texts: fold for row, fold in zip(corpus.train, folds, strict=True) if row.texts in wanted
            }
            own_folds = np.array([fold_of[row.texts] for row in rows])
            logits = torch.empty(len(rows), len(self.classifier.labels.names))
            for fold in np.unique(own_folds):
                positions = np.flatnonzero(own_folds == fold)
                predict = self.fit(fixed_sample(corpus.train.part(folds != fold), most_rows))
                logits[positions] = predict([rows[position] for position in positions])
            return logits

        return logits_of

    def _scored(self, evaluation: Evaluation, logits_of: Callable[[list[Row]], Tensor]) -> Evaluation:
        labels = self.classifier.labels
        most_rows = min(self.most_scored_rows, MOST_STORED_NUMBERS // len(labels.names))
        chosen = set(fixed_sample(range(evaluation.scores["overall"]["rows"]), most_rows))
        sample = {position: row for position, row in enumerate(evaluation.rows) if position in chosen}
        rows = list(sample.values())

        logits = logits_of(rows).double().numpy().round(_STORED_DECIMALS)
        if self.classifier.is_regression:
            logits = labels.mean + labels.spread * logits
        scores = {"name": self.name, **self._scores(rows, logits)["overall"]}
        logits_at = dict(zip(sample, logits, strict=True))

        def details(position: int, row: Row) -> dict[str, Any]:
            if position not in logits_at:
                return evaluation.details(position, row)
            return evaluation.details(position, row) | {LINEAR_OUTPUT: logits_at[position]}

        return replace(evaluation, scores=evaluation.scores | {"linear_baseline": scores}, details=details)

    def _scores(self, rows: list[Row], logits: np.ndarray) -> Scores:
        labels = self.classifier.labels
        if self.classifier.is_regression:
            langs = [row.key for row in rows]
            references = np.array([row.score for row in rows])
            return regression.scores(langs, logits[:, 0], references, labels.spread)
        return ScoredRows.from_rows(rows, labels, logits, Calibration()).scores(self.classifier.priors)


class VectorBaseline(LinearBaseline):
    """It must be used while the classifier has its starting weights."""

    features = "frozen vectors"
    most_fitted_rows = 2500
    most_scored_rows = 1000  # each costs as much as scoring it with the classifier

    def __init__(self, classifier: Classifier, executor: Executor) -> None:
        super().__init__(classifier)
        self.executor = executor
        self._known_vectors: dict[tuple[str, ...], np.ndarray] = {}  # by a row's texts

    def fit(self, rows: list[Row]) -> Callable[[list[Row]], Tensor]:
        linear = fit_on_vectors(self._vectors(rows), Targets.of(rows, self.classifier.labels), self.penalty)
        return lambda new: linear.logits(self._vectors(new))

    def _vectors(self, rows: list[Row]) -> Tensor:
        if new := [row for row in rows if row.texts not in self._known_vectors]:
            vectors = text_vectors(self.classifier, new, self.executor)
            self._known_vectors.update(zip((row.texts for row in new), vectors, strict=True))
        return torch.from_numpy(np.stack([self._known_vectors[row.texts] for row in rows]))


class TfidfBaseline(LinearBaseline):
    """Its terms are the classifier's own tokens and pairs of them, so it needs no spaces between words."""

    features = "TF-IDF"
    most_fitted_rows = 50_000
    most_scored_rows = 20_000

    def fit(self, rows: list[Row]) -> Callable[[list[Row]], Tensor]:
        vectorizer = token_vectorizer(MOST_WEIGHTS // len(self.classifier.labels.names))
        features = sparse_tensor(vectorizer.fit_transform(self._windows(rows)))
        linear = fit_linear(features, Targets.of(rows, self.classifier.labels), self.penalty)
        return lambda new: linear.logits(sparse_tensor(vectorizer.transform(self._windows(new))))

    def _windows(self, rows: list[Row]) -> Iterator[list[list[int]]]:
        """Each row's sequences of ids. A fair baseline reads as much of a long text as the classifier."""
        for block in row_blocks(rows):
            by_row, _ = self.classifier.windows(block)
            yield from map(list, by_row)
