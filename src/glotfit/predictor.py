"""What every task's predictor is: rows in, answers or scores out. A backend runs its model.

`Predictor` has what every task has. Each subclass here adds one kind of answer, and shared code asks for that
kind with `isinstance`.

This module does not import torch, as an export answers without it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glotfit.config.commands import EvaluateOptions, GenerateOptions, PredictOptions
from glotfit.data import LabelSpace, Row
from glotfit.events import Notify
from glotfit.models.backends import Backend, Executor, Item, TorchBackend
from glotfit.runs.predictions import Record, new_record

if TYPE_CHECKING:
    from glotfit.models.recurrent.flair import FlairModel

# Rows in memory at once when streaming: enough to find batches of like length.
BLOCK_ROWS = 2048

# A source language and a target language.
Direction = tuple[str, str]


@dataclass
class Evaluation:
    """What `Predictor.evaluate` found."""

    scores: dict[str, Any]  # "overall" and "by_lang", and what else belongs in metrics.json
    rows: Iterable[Row]  # what was scored; can be read again
    details: Callable[[int, Row], dict[str, Any]]  # the "reference" and raw "output" of the n-th row
    warnings: list[str] = field(default_factory=list)
    samples: list[dict[str, str]] = field(default_factory=list)  # printed while training
    # For `--by`: what `scores` would be for the rows at these positions alone. By default they are rerun.
    scores_of: Callable[[np.ndarray], dict[str, Any]] | None = None

    def records(self) -> Iterator[Record]:
        """The lines of the run's file in `predictions/`."""
        group_numbers: dict[str, int] = {}  # a group's name may be an id, or other text of the user's
        for position, row in enumerate(self.rows):
            record = new_record(row, self.details(position, row))
            if row.group is not None:
                record["group"] = group_numbers.setdefault(row.group, len(group_numbers))
            yield record if row.by is None else record | {"by": row.by}


class Predictor(ABC):
    """A model with all that it needs to be saved, opened again, and to answer."""

    backend: Backend

    # Of the options of `predict` and `evaluate` that only some tasks have, those that this one uses.
    own_options: ClassVar[frozenset[str]] = frozenset()
    # The labels that data is read against, if the model has any.
    labels: LabelSpace | None = None
    # Whether an input may be a pair of texts, as `Row.second` makes it.
    takes_pairs: bool = False
    # Whether it learned from pairs. None where that is not known.
    learned_pairs: bool | None = None

    @abstractmethod
    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        """Each row with its output columns, which are None for a row that has a problem."""

    @abstractmethod
    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        """Score labelled rows, which can be read more than once."""

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        """How many tokens `predict` reads of each row, and whether it cuts the row. `serve` batches by them.

        By default a character counts as a token.
        """
        return [len(row.text) + 1 for row in rows], [False] * len(rows)

    def data_options(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """The options to read data with: the user's, and where those are silent, what the model knows."""
        return options

    def prepare(self, options: EvaluateOptions, notify: Notify) -> None:  # noqa: B027
        """Read the files that the options name, so that a bad one stops a command before its work."""

    @property
    def longest(self) -> int | None:
        """The most tokens in any sequence that the network is given, if there is a limit."""
        return getattr(self, "max_length", None)

    @property
    def torch_backend(self) -> TorchBackend:
        """The backend of a predictor that is trained, saved or exported."""
        assert isinstance(self.backend, TorchBackend)
        return self.backend

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the model's files, and return the keys of glotfit.json that `Task.open` needs."""
        return self.torch_backend.save(folder)

    def snippet(self) -> str:
        """Python for the card, which uses the saved model without glotfit. It reads `folder` and `texts`."""
        return self.torch_backend.snippet()


class LabelPredictor(Predictor):
    """It gives a score for each of a fixed set of labels, or the number of a regression."""

    labels: LabelSpace

    @property
    @abstractmethod
    def output_names(self) -> list[str]:
        """What `raw_outputs` has a column for."""

    @abstractmethod
    def raw_outputs(self, rows: list[Row], executor: Executor, options: EvaluateOptions) -> np.ndarray:
        """[rows, outputs]: logits before calibration, or numbers."""

    @property
    @abstractmethod
    def label_names(self) -> list[str] | None:
        """What `probabilities` has a column for. None for a regression, which has no probabilities."""

    @abstractmethod
    def probabilities(
        self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions, notify: Notify
    ) -> np.ndarray:
        """[rows, labels], with NaN for a row that has a problem."""


class VectorPredictor(Predictor):
    """Each prediction is a vector. A Python caller gets them as an array, and a .npy file can hold them."""

    @property
    @abstractmethod
    def vector_width(self) -> int:
        """The width of the model's whole vectors."""

    @abstractmethod
    def output_width(self, options: PredictOptions) -> int:
        """The width of each prediction under these options, which may shorten it."""

    @property
    @abstractmethod
    def prompt_names(self) -> list[str]:
        """What the option `prompt_name` may be."""

    @property
    @abstractmethod
    def retrieval_prompt_names(self) -> tuple[str | None, str | None]:
        """The `prompt_name` for a query, and that for a document."""


class TagPredictor(Predictor):
    """It gives each token a tag, so that its predictions can be written as CoNLL."""

    @abstractmethod
    def tagged_tokens(self, row: Row, columns: dict[str, Any]) -> dict[str, Any]:
        """What `write_conll` needs, from a row's output columns."""


class TextPredictor(Predictor):
    """Each prediction is a text that the model wrote. A Python caller gets them as a list of strings."""

    # Those that it was trained on.
    directions: Sequence[Direction]


class TranslationPredictor(TextPredictor):
    """It writes each text in another language.

    Beside `prediction`, a row may have `untranslated` and its `fault`, a memory's `approved` and
    `suggestions`, and a glossary's `missed_terms`.
    """

    @property
    def known_directions(self) -> Sequence[Direction]:
        """`directions`, or for a model from elsewhere all that it can be told. Empty if that is unknown."""
        return self.directions

    @abstractmethod
    def check_direction(self, source: str | None, target: str | None) -> Direction:
        """The pair as the model spells it. A language that is not given is its own, if it has only one.

        Raises a `GlotfitError` for a pair that the model lacks.
        """


class LanguageModel(Predictor):
    """It also serves `generate` and `word_vectors`."""

    @abstractmethod
    def generate(self, options: GenerateOptions, notify: Notify) -> str:
        """The prompt with its continuation."""

    @abstractmethod
    def samples(self, notify: Notify) -> list[Record]:
        """Texts that the model wrote, for the report of a finished run."""

    @abstractmethod
    def word_vectors(self, sentences: list[list[str]]) -> list[np.ndarray]:
        """For each sentence, given as its words, a [words, width] array."""

    @abstractmethod
    def as_flair(self) -> FlairModel:
        """Its sizes, its dictionary and its weights, as another task may use them."""


def label_names(predictor: Predictor) -> list[str] | None:
    """The labels that the predictor gives probabilities for, if it gives any."""
    return predictor.label_names if isinstance(predictor, LabelPredictor) else None


def row_blocks(items: Iterable[Item], size: int = BLOCK_ROWS) -> Iterator[list[Item]]:
    """The items in lists of `size`, so that no more are in memory at once."""
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block


def fixed_sample(rows: Iterable[Item], size: int) -> list[Item]:
    """At most `size` rows, in their own order. They are the same every time, whatever the run's seed."""
    total = sum(1 for _ in rows)
    chosen = set(np.random.default_rng(0).choice(total, min(size, total), replace=False).tolist())
    return [row for position, row in enumerate(rows) if position in chosen]
