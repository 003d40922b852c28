"""What `audit` and `suggest` ask of a task whose rows people label."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glotfit.config.commands import AuditOptions
from glotfit.data import Corpus, LabelSpace, Row
from glotfit.events import Notify
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs.predictions import Record


@dataclass(frozen=True)
class Doubts:
    """What `audit` found of the training rows. Each array has an entry for each row."""

    scores: np.ndarray  # the probability that its label is wrong
    columns: Callable[[int], dict[str, Any]]  # the "label" and the "suggested" one of the n-th row
    # The cross-entropy of its label, and what that would be without the text.
    loss: np.ndarray
    guessing_loss: np.ndarray


class Curator(ABC):
    """Finds the labels that are probably wrong, and tells how much a new label would teach."""

    def obstacle(self, labels: LabelSpace | None) -> str | None:
        """Why such labels cannot be judged, as a phrase. Usually None."""
        return None

    @abstractmethod
    def encoder(self, corpus: Corpus, options: AuditOptions, notify: Notify) -> Predictor:
        """The pretrained model whose `vectors` are cross-validated."""

    @abstractmethod
    def cross_validate(self, corpus: Corpus, encoder: Any, executor: Executor, notify: Notify) -> Doubts:
        """Judge each row by models that learned from the corpus's other folds."""

    @abstractmethod
    def judge_records(self, corpus: Corpus, records: list[Record]) -> Doubts:
        """Judge each row by its record, in which a run stored its out-of-fold output."""

    @abstractmethod
    def uncertainty(
        self, predictor: Any, rows: list[Row], executor: Executor
    ) -> tuple[np.ndarray, list[Any]]:
        """For each row, how unsure the model is, from 0 to 1, and its prediction."""

    @abstractmethod
    def vectors(self, predictor: Any, rows: list[Row], executor: Executor) -> np.ndarray:
        """[rows, width]: near each other for rows that the model reads alike."""
