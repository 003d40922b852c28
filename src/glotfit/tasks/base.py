"""What a task supplies. It knows nothing of processes, precision or optimizers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from torch import Tensor, nn

from glotfit.config.commands import EvaluateOptions, GenerateOptions, PredictOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Finding, LabelSpace, Row
from glotfit.data.rows.cache import Chunks, TokenCache
from glotfit.events import Notify
from glotfit.models.sequences import BatchLayout
from glotfit.plan import Batch, Plan
from glotfit.runs.predictions import Record, new_record
from glotfit.runs.records import ModelInfo

Item = TypeVar("Item")
Result = TypeVar("Result")

# Rows in memory at once when streaming: enough to find batches of like length.
WINDOW = 2048


def windows(items: Iterable[Item], size: int = WINDOW) -> Iterator[list[Item]]:
    iterator = iter(items)
    while window := list(islice(iterator, size)):
        yield window


def runs(rows: Iterable[Row], characters: int) -> Iterator[list[Row]]:
    """Neighbouring rows of one language, in runs of about this many characters."""
    run: list[Row] = []
    size = 0
    for row in rows:
        if run and (size >= characters or row.key != run[-1].key):
            yield run
            run, size = [], 0
        run.append(row)
        size += len(row.text) + 1
    if run:
        yield run


def enough_epochs(steps_in_epoch: int, least: int, most: int, wanted_steps: int) -> int:
    """A small data set needs more passes to take enough steps."""
    return min(max(math.ceil(wanted_steps / steps_in_epoch), least), most)


class Executor(Protocol):
    """Runs inference: the engine chooses the batches, the precision and which process takes which."""

    @property
    def layout(self) -> BatchLayout: ...

    @property
    def processes(self) -> int: ...

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """One result for each item, in the items' order. `tokens` is what each item costs."""


@dataclass
class Evaluation:
    scores: dict[str, Any]  # "overall" and "by_lang", and what else belongs in metrics.json
    rows: Iterable[Row]  # what was scored; can be read again
    details: Callable[[int, Row], dict[str, Any]]  # reference and raw output of the n-th row
    warnings: list[str] = field(default_factory=list)
    samples: list[dict[str, str]] = field(default_factory=list)

    def records(self) -> Iterator[Record]:
        return (new_record(row, self.details(position, row)) for position, row in enumerate(self.rows))


class Predictor(ABC):
    """A model with all that it needs to be saved, opened again, and to answer."""

    network: nn.Module
    fast_path: bool = False
    labels: LabelSpace | None = None
    # Why the fast path is off although `plain` was not asked for.
    fallback: str | None = None
    overflows_in_fp16: bool = False
    # Whether rows may be added to fill up a batch. Its task's `loss` then gives each row's own.
    static: bool = False

    @property
    def longest(self) -> int | None:
        """The most tokens in any sequence that the network is given, if there is a limit."""
        return getattr(self, "max_length", None)

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write the ecosystem's files, and return the notes that `Task.open` will be given."""

    @abstractmethod
    def snippet(self) -> str:
        """Python that uses the saved model without glotfit. It reads the variables `folder` and `texts`."""

    @abstractmethod
    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        """Each row with its output columns, which are None for a row that has a problem."""

    @abstractmethod
    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation: ...

    def gather(self, records: list[dict[str, Any]]) -> Any:
        """What `predict` gives a Python caller."""
        return records

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """The options to read data with: the user's, and where those are silent, what the model knows."""
        return options


class LanguageModel(Predictor):
    @abstractmethod
    def generate(self, options: GenerateOptions, notify: Notify) -> str: ...

    @abstractmethod
    def word_vectors(self, sentences: list[list[str]]) -> list[np.ndarray]: ...


@dataclass(frozen=True)
class Start:
    """A task's starting model, and the settings with every open choice made."""

    predictor: Predictor
    settings: TrainSettings
    findings: list[Finding] = field(default_factory=list)
    folder: Path | None = None  # that the starting model came from


@dataclass(frozen=True)
class TaskInputs:
    corpus: Corpus
    cache: TokenCache
    # Like the cache, but in the run folder: for arrays that a resumed run could not make again.
    keep: Callable[[str, Callable[[], Chunks]], dict[str, np.ndarray]]
    executor: Executor
    notify: Notify


class Task(ABC):
    """How a predictor learns from a corpus."""

    # Whether the baseline is the starting model. If not, `evaluate` gives its own, or there is none.
    scores_start: ClassVar[bool] = False

    predictor: Predictor
    plan: Plan
    # A coupled loss does not split by example: `loss` gets the outputs of the whole global batch.
    coupled: bool = False
    # State that passes from step to step. The first axis of each tensor is the lane.
    carried: dict[str, Tensor]
    # What else belongs under "train" in metrics.json.
    facts: dict[str, Any]
    # The largest micro-batch that is still worth its memory on a CPU.
    micro_batch_tokens: int = 4096

    @staticmethod
    @abstractmethod
    def start(settings: Any, corpus: Corpus, notify: Notify) -> Start:
        """Build the starting model. Torch is seeded. This is the only step that may need the hub."""

    @staticmethod
    @abstractmethod
    def open(folder: Path, notes: ModelInfo, plain: bool) -> Predictor:
        """Open what `Predictor.save` wrote."""

    def __init__(self, predictor: Predictor, settings: TrainSettings, task_inputs: TaskInputs) -> None:
        """Turn the corpus into arrays and make the predictor ready to train."""
        self.predictor = predictor
        self.carried, self.facts = {}, {}

    @abstractmethod
    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """Outputs for some rows of the batch. `network` is the predictor's, in the back end's wrapper."""

    @abstractmethod
    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        """Each row's loss, or their sum. The engine divides once, by `count`."""

    def count(self, batch: Batch) -> int:
        """Examples, or target tokens, in the whole batch."""
        return len(batch.rows)

    def head(self) -> list[nn.Parameter]:
        """The parameters that learn at `head_lr`."""
        return []

    def rows_to_score(self, split: str, rows: Iterable[Row]) -> Iterable[Row]:
        """The rows on which the "valid" or "test" split is scored."""
        return rows
