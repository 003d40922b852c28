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
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Finding, Row
from glotfit.data.rows.cache import Chunks, TokenCache
from glotfit.events import Notify
from glotfit.models.backends import Executor
from glotfit.plan import Batch, Plan
from glotfit.predictor import Evaluation, Predictor
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import ModelInfo

if TYPE_CHECKING:
    from torch import Tensor, nn

    from glotfit.models.sequences import BatchLayout


@dataclass(frozen=True)
class Start:
    """A task's starting model, and the settings with every open choice made."""

    predictor: Predictor
    settings: TrainSettings
    findings: list[Finding] = field(default_factory=list)  # about the data, as this model sees it
    folder: Path | None = None  # that the starting model came from
    # Arrays that were found on the way, by the names under which `TaskInputs.keep` is to give them.
    kept: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class TaskInputs:
    """What `Task.__init__` may use."""

    corpus: Corpus
    cache: TokenCache
    # Like the cache, for arrays that a resumed run could not make again. They go with its checkpoints.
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
    # Whether the validation rows only report, and do not choose the weights.
    keeps_latest_weights: bool = False
    # For GradCache: a contrastive loss does not split by example, so `loss` gets the whole batch's outputs.
    needs_grad_cache: bool = False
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
        self.hidden_state: dict[str, Tensor] = {}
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

    def postprocess(self, run: RunFolder, metrics: dict[str, Any], settings: TrainSettings) -> None:  # noqa: B027
        """Adjust a staged run's model by its stored predictions, and update `metrics` to match."""

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        """The finished run's evaluations, by split, with the scores of any simpler model added.

        `refitted` says that training ended on the validation rows too.
        """
        return evaluations


def enough_epochs(steps_in_epoch: int, least: int, most: int, wanted_steps: int) -> int:
    """A default for `epochs`: a small data set needs more passes to take enough steps."""
    return min(max(math.ceil(wanted_steps / steps_in_epoch), least), most)
