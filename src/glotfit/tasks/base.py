"""How to write a task: a `Predictor` that answers, and a `Task` that trains it.

Neither knows of processes, precision, optimizers or checkpoints, which come from the engine.
`train` calls them in this order:

1. `Task.start` builds the first model and fills in the settings that the user left open.
2. `Predictor.save` writes that model into the run, and `Task.open` reads it back. A resumed run
   begins here, so whatever training needs of the model must be in its saved files.
3. `Task.__init__` turns the training rows into arrays, and makes the `Plan` of batches.
4. Each step calls `Task.forward` and `Task.loss` on some rows of a batch at a time.
5. `Predictor.evaluate` scores the validation and test rows, and `Predictor.save` writes the result.

`predict` and `evaluate` need only `Task.open` and the predictor. A new task writes the abstract
methods. Everything else here has a default. With a `Pretrained` in its spec, it also takes models
from the hub and from ordinary folders.

This module does not import torch, as a predictor may run without it: see `TaskSpec.standalone`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np

from glotfit.config.commands import (
    EvaluateOptions,
    ExportOptions,
    GenerateOptions,
    ModelOptions,
    PredictOptions,
)
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Finding, LabelSpace, Row
from glotfit.data.rows.cache import Chunks, TokenCache
from glotfit.events import Notify
from glotfit.plan import Batch, Plan
from glotfit.runs.predictions import Record, new_record
from glotfit.runs.records import ModelInfo

if TYPE_CHECKING:
    from torch import Tensor, nn

    from glotfit.models.recurrent.flair import FlairModel
    from glotfit.models.sequences import BatchLayout

Item = TypeVar("Item")
Result = TypeVar("Result")

WEIGHTS_FILE = "model.safetensors"
# Rows in memory at once when streaming: enough to find batches of like length.
BLOCK_ROWS = 2048

_WEIGHTS_SNIPPET = """\
from safetensors.torch import load_file

weights = load_file(f"{folder}/model.safetensors")
"""


class Executor(Protocol):
    """Runs inference: the engine chooses the batches, the precision and which process takes which."""

    @property
    def layout(self) -> BatchLayout: ...

    @property
    def processes(self) -> int: ...

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """Call `function` on batches of the items, and give one result for each, in the items' order.

        `tokens` is what each item costs.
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

    network: nn.Module
    # The library's model. A predictor with a packed network needs it, to check that against the plain one.
    model: Any
    # False for one that has no `network`, such as an ONNX export. It only answers, and on the CPU.
    uses_torch: ClassVar[bool] = True
    # For such a one: the most tokens in a batch, with its padding.
    batch_tokens: ClassVar[int] = 2048

    # Of the options of `predict` and `evaluate` that only some tasks have, those that this one uses.
    own_options: ClassVar[frozenset[str]] = frozenset()
    # What `snippet` needs installed, if not what the task's other models need.
    packages: ClassVar[str | None] = None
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

    # Whether the network is one of glotfit's packed ones, and if not, why, unless `plain` was asked for.
    fast_path: bool = False
    fallback: str | None = None
    overflows_in_fp16: bool = False
    # Whether rows may be added to fill up a batch of static shape. Its task's `loss` then gives each row's.
    static: bool = False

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


class Pretrained(ABC):
    """How a task recognises and opens a transformers model that glotfit did not save.

    `config` is the library's configuration. The weights are fetched only for `open`, and the folder is
    never written to.
    """

    @abstractmethod
    def misfit(self, config: Any) -> str | None:
        """Why the model cannot do this task, even if the user asks for it. None if it can."""

    @abstractmethod
    def recognizes(self, folder: Path, config: Any) -> bool:
        """Whether the files say that the model was made for this task."""

    @abstractmethod
    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        """A predictor that answers as the model's own library does, and that `Predictor.save` can write."""

    def columns(self, predictor: Predictor) -> dict[str, Any]:
        """The columns to prefer for each role, as a run prefers those of its training data."""
        return {}

    def prepare_export(self, predictor: Predictor, options: ExportOptions) -> None:  # noqa: B027
        """Give the predictor what a run would have learned from its data, and an export needs."""


@dataclass(frozen=True)
class Start:
    """A task's starting model, and the settings with every open choice made."""

    predictor: Predictor
    settings: TrainSettings
    findings: list[Finding] = field(default_factory=list)  # about the data, as this model sees it
    folder: Path | None = None  # that the starting model came from


@dataclass(frozen=True)
class TaskInputs:
    """What `Task.__init__` may use."""

    corpus: Corpus
    cache: TokenCache
    # Like the cache, but in the run folder: for arrays that a resumed run could not make again.
    keep: Callable[[str, Callable[[], Chunks]], dict[str, np.ndarray]]
    executor: Executor
    notify: Notify


class Folds(ABC):
    """What cross-validation asks of a task. Folds count from 0, as in `Corpus.folds`."""

    count: int

    @abstractmethod
    def plan(self, fold: int) -> Plan:
        """The task's plan without the rows of this fold."""

    def starting_weights(self, fold: int) -> dict[str, Tensor]:
        """Stand-ins for the starting weights that were fitted to the rows, by their names in the network."""
        return {}

    @abstractmethod
    def outputs(self, fold: int) -> np.ndarray:
        """What the predictor, which has been trained without them, makes of the fold's rows."""

    @abstractmethod
    def evaluation(self, outputs: list[np.ndarray]) -> Evaluation:
        """Of all the training rows, from the outputs of each fold. It must have `scores_of`."""


class SelfTraining(ABC):
    """What learning from unlabelled rows asks of a task. A teacher is trained first, and labels them."""

    @abstractmethod
    def teacher_plan(self) -> Plan:
        """The task's plan without the unlabelled rows."""

    @abstractmethod
    def teacher_outputs(self) -> dict[str, np.ndarray]:
        """All that is needed later of the predictor, which has been trained by that plan."""

    @abstractmethod
    def student_plan(self, outputs: dict[str, np.ndarray]) -> Plan:
        """Label the unlabelled rows by the teacher's outputs, and give the plan of all rows."""


class Task(ABC):
    """How a predictor learns from a corpus."""

    predictor: Predictor
    plan: Plan  # which rows each step sees; usually an `ExamplePlan`
    folds: Folds | None = None  # for a corpus that has them
    self_training: SelfTraining | None = None  # for a corpus with unlabelled rows

    # Whether the baseline is the starting model. If not, `evaluate` gives its own, or there is none.
    scores_start: ClassVar[bool] = False
    # Whether `with_baselines` needs the predictor to have its starting weights.
    baselines_need_start: bool = False
    # A coupled loss does not split by example: `loss` gets the outputs of the whole global batch.
    coupled: bool = False
    # The largest micro-batch that is still worth its memory on a CPU.
    micro_batch_tokens: int = 4096

    @staticmethod
    @abstractmethod
    def start(settings: Any, corpus: Corpus, notify: Notify) -> Start:
        """Build the starting model, and fill in the settings that the spec's `resolved_settings` require.

        Torch is seeded. This is the only step that may need the hub.
        """

    @staticmethod
    @abstractmethod
    def open(folder: Path, info: ModelInfo, plain: bool) -> Predictor:
        """Open what `Predictor.save` wrote. `plain` asks for the library's own forward pass."""

    def __init__(self, predictor: Predictor, settings: TrainSettings, task_inputs: TaskInputs) -> None:
        """A subclass goes on to turn the corpus into arrays, and sets `plan`."""
        self.predictor = predictor
        # State that passes from step to step. The first axis of each tensor is the stream.
        self.carried: dict[str, Tensor] = {}
        # What else belongs under "train" in metrics.json.
        self.facts: dict[str, Any] = {}

    @abstractmethod
    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """Outputs for some rows of the batch. `network` is the predictor's, in the back end's wrapper."""

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        """Each row's loss, or their sum. The engine divides once, by `count`.

        By default `forward` has returned the loss already.
        """
        return outputs

    def count(self, batch: Batch) -> int:
        """Examples, or target tokens, in the whole batch."""
        return len(batch.rows)

    def head(self) -> list[nn.Parameter]:
        """The parameters that learn at `head_lr`."""
        return []

    def rows_to_score(self, split: str, rows: Iterable[Row]) -> Iterable[Row]:
        """The rows on which the "valid" or "test" split is scored."""
        return rows

    def baseline_scores(self, split: str, score: Callable[[Predictor], dict[str, Any]]) -> dict[str, Any]:
        """With `scores_start`, the baseline of "valid" or "test". `score` scores any predictor on it."""
        return score(self.predictor)

    def closing_facts(self) -> dict[str, Any]:
        """More `facts`, for which the predictor must have its final weights."""
        return {}

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        """The finished run's evaluations, by split, with the scores of any simpler model added.

        `refitted` says that training ended on the validation rows too.
        """
        return evaluations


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


def enough_epochs(steps_in_epoch: int, least: int, most: int, wanted_steps: int) -> int:
    """A default for `epochs`: a small data set needs more passes to take enough steps."""
    return min(max(math.ceil(wanted_steps / steps_in_epoch), least), most)


def save_weights(network: nn.Module, folder: Path) -> None:
    """Write a network that has no library to save it."""
    from safetensors.torch import save_file

    # On a GPU an LSTM's weights are views of one buffer, which safetensors refuses.
    weights = {name: tensor.detach().cpu().clone() for name, tensor in network.state_dict().items()}
    save_file(weights, folder / WEIGHTS_FILE)


def load_weights(network: nn.Module, folder: Path) -> None:
    """Read what `save_weights` wrote."""
    from safetensors.torch import load_file

    network.load_state_dict(load_file(folder / WEIGHTS_FILE))
