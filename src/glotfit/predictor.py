"""What every task's predictor is: rows in, answers or scores out. A backend runs its model.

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

from glotfit.config.commands import (
    EvaluateOptions,
    GenerateOptions,
    PredictOptions,
)
from glotfit.data import LabelSpace, Row
from glotfit.events import Notify
from glotfit.models.backends import Backend, Executor, Item, TorchBackend, save_weights
from glotfit.runs.predictions import Record, new_record

if TYPE_CHECKING:
    from glotfit.models.recurrent.flair import FlairModel

# Rows in memory at once when streaming: enough to find batches of like length.
BLOCK_ROWS = 2048

_WEIGHTS_SNIPPET = """\
from safetensors.torch import load_file

weights = load_file(f"{folder}/model.safetensors")
"""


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
        for position, row in enumerate(self.rows):
            record = new_record(row, self.details(position, row))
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
    # Whether it gives each token a tag, so that its predictions can be written as CoNLL.
    tags_tokens: ClassVar[bool] = False
    # Whether it writes each text in another language.
    translates: ClassVar[bool] = False
    # For a model that writes texts: each source language and target language that it was trained on.
    directions: Sequence[tuple[str, str]] = ()

    def __getattr__(self, name: str) -> Any:  # MOVED: until every predictor has a backend
        defaults = {"uses_torch": True, "batch_tokens": 2048, "packages": None, "fallback": None}
        defaults |= {"fast_path": False, "overflows_in_fp16": False, "static": False}
        if name == "backend":
            return self
        if "backend" in vars(self) and name == "uses_torch":
            return isinstance(self.backend, TorchBackend)
        if "backend" in vars(self) and name in ("network", "model", *defaults):
            return getattr(self.backend, name)
        if name in defaults:
            return defaults[name]
        raise AttributeError(name)

    @property
    def torch_backend(self) -> TorchBackend:
        """The backend of a predictor that is trained, saved or exported."""
        assert isinstance(self.backend, TorchBackend | Predictor)  # MOVED: only TorchBackend
        return self.backend

    @abstractmethod
    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        """Each row with its output columns, which are None for a row that has a problem."""

    @abstractmethod
    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        """Score labelled rows, which can be read more than once."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the model's files, and return the keys of glotfit.json that `Task.open` needs."""
        save_weights(self.network, folder)
        return {}

    def snippet(self) -> str:
        """Python for the card, which uses the saved model without glotfit. It reads `folder` and `texts`."""
        return _WEIGHTS_SNIPPET

    def gather(self, records: list[dict[str, Any]]) -> Any:
        """What `predict` gives a Python caller, unless its predictions are vectors."""
        return records

    @property
    def label_names(self) -> list[str] | None:
        """The labels that `probabilities` has a column for. None for a model that gives no probabilities."""
        return None

    def probabilities(
        self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions, notify: Notify
    ) -> np.ndarray:
        """[rows, labels], with NaN for a row that has a problem. Needed only beside `label_names`."""
        raise NotImplementedError

    @property
    def output_names(self) -> list[str] | None:
        """What `raw_outputs` has a column for. None for a model that gives no fixed set of scores."""
        return None

    def raw_outputs(self, rows: list[Row], executor: Executor, options: EvaluateOptions) -> np.ndarray:
        """[rows, outputs]: logits before calibration, or numbers. Needed only beside `output_names`."""
        raise NotImplementedError

    def tagged_tokens(self, row: Row, columns: dict[str, Any]) -> dict[str, Any]:
        """What `write_conll` needs, from a row's output columns. Needed only beside `tags_tokens`."""
        raise NotImplementedError

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        """How many tokens `predict` reads of each row, and whether it cuts the row. `serve` batches by them.

        By default a character counts as a token.
        """
        return [len(row.text) + 1 for row in rows], [False] * len(rows)

    @property
    def known_directions(self) -> Sequence[tuple[str, str]]:
        """`directions`, or for a model from elsewhere all that it can be told. Empty if that is unknown."""
        return self.directions

    @property
    def prompt_names(self) -> list[str]:
        """What the option `prompt_name` may be."""
        return []

    @property
    def retrieval_prompt_names(self) -> tuple[str | None, str | None]:
        """The `prompt_name` for a query, and that for a document."""
        return None, None

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """The options to read data with: the user's, and where those are silent, what the model knows."""
        return options

    def samples(self, notify: Notify) -> list[Record]:
        """Texts that the model wrote, for the report of a finished run."""
        return []

    @property
    def vector_width(self) -> int | None:
        """The width of each prediction, if predictions are vectors. A .npy file can then hold them."""
        return None

    def output_width(self, options: PredictOptions) -> int:
        """The same under these options, or 0."""
        return self.vector_width or 0

    @property
    def longest(self) -> int | None:
        """The most tokens in any sequence that the network is given, if there is a limit."""
        return getattr(self, "max_length", None)


class LanguageModel(Predictor):
    """A predictor that also serves `generate` and `word_vectors`."""

    @abstractmethod
    def generate(self, options: GenerateOptions, notify: Notify) -> str:
        """The prompt with its continuation."""

    @abstractmethod
    def word_vectors(self, sentences: list[list[str]]) -> list[np.ndarray]:
        """For each sentence, given as its words, a [words, width] array."""

    @abstractmethod
    def as_flair(self) -> FlairModel:
        """Its sizes, its dictionary and its weights, as another task may use them."""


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
