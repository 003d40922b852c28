"""A model as the server sees it, and the questions that it can be asked."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.models.backends import Executor
from glotfit.predictor import LabelPredictor, Predictor
from glotfit.runs.records import ModelInfo


@dataclass(frozen=True)
class Question:
    """What is wanted of each row. Only requests with equal questions share a batch."""

    output: Literal["columns", "probabilities", "raw_outputs"] = "columns"
    # These replace the server's own options of the same name.
    prompt_name: str | None = None
    top_k: int | None = None


@dataclass(frozen=True)
class ServedModel:
    name: str
    predictor: Predictor
    info: ModelInfo
    options: PredictOptions
    running: Callable[[], AbstractContextManager[Executor]]  # encloses each batch
    engine: str
    precision: str
    batch_tokens: int  # the most that are taken from the queue at once

    def token_counts(self, question: Question, rows: list[Row]) -> tuple[list[int], list[bool]]:
        """What each row costs, and whether it is cut. This raises for a row that cannot be read."""
        return self.predictor.token_counts(rows, self._options(question))

    def answer(self, question: Question, rows: list[Row]) -> Sequence[Any]:
        """One result for each row: a dict of `predict`'s columns, or an array of a number for each label."""
        options = self._options(question)
        with self.running() as executor:
            if question.output == "columns":
                return [columns for _, columns in self.predictor.predict(rows, executor, options, _ignore)]
            assert isinstance(self.predictor, LabelPredictor)  # only its routes ask the other questions
            if question.output == "probabilities":
                return list(self.predictor.probabilities(rows, executor, options, _ignore))
            return list(self.predictor.raw_outputs(rows, executor, options))

    def _options(self, question: Question) -> PredictOptions:
        asked = {"prompt_name": question.prompt_name, "top_k": question.top_k}
        return self.options.model_copy(update={name: value for name, value in asked.items() if value})


def _ignore(notice: object) -> None:
    """A notice is about a whole batch. Each request learns of its own cut texts from `token_counts`."""
