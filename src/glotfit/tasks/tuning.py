"""What `tune` asks of a task: the starting models that are worth a trial, and how to judge their answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from glotfit.config.models import DEFAULT_ENCODER
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Row
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import Score
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.report.results import Results
from glotfit.runs.predictions import Record
from glotfit.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Candidate:
    """A starting model, with what must be known of it before it is downloaded."""

    name: str
    weights: float
    layer_weights: float  # those outside the embeddings, which decide how long a step takes
    download_bytes: float
    # The least share of its usual steps that is worth training. A sentence encoder is useful from its start.
    least_share: float = 1 / 2


MINILM = Candidate(DEFAULT_ENCODER, 118e6, 21e6, 0.48e9, 1 / 8)
GRANITE_107M = Candidate("ibm-granite/granite-embedding-107m-multilingual", 107e6, 11e6, 0.23e9, 1 / 8)
GRANITE_97M = Candidate("ibm-granite/granite-embedding-97m-multilingual-r2", 97e6, 28e6, 0.22e9, 1 / 8)
GRANITE_311M = Candidate("ibm-granite/granite-embedding-311m-multilingual-r2", 311e6, 110e6, 0.66e9, 1 / 8)
XLM_R_BASE = Candidate("FacebookAI/xlm-roberta-base", 278e6, 85e6, 1.13e9)
XLM_R_LARGE = Candidate("FacebookAI/xlm-roberta-large", 560e6, 303e6, 2.26e9)


class Tuner(ABC):
    # Whether the task's own `Folds` serve a trial. If not, the model is opened anew for each fold.
    has_folds: ClassVar[bool] = False

    def __init__(self, spec: TaskSpec, corpus: Corpus, settings: TrainSettings) -> None:
        self.spec = spec
        self.corpus = corpus
        self.settings = settings

    @abstractmethod
    def candidates(self, few_rows: bool) -> Sequence[Candidate]:
        """The most promising first, as a short budget drops the last. The default may be among them."""

    def trial_settings(self) -> TrainSettings:
        """The user's settings, without what only the final run is to do."""
        return self.settings

    def prepare(self, predictor: Predictor) -> None:  # noqa: B027
        """Make a starting model what it would be after being saved and opened again."""

    def probes(self, few_rows: bool) -> bool:
        """Whether a start that is far behind before its first step will stay behind."""
        return False

    def measures(self, rows: list[Row], records: list[Record]) -> dict[str, Measure]:
        """As `Reporter.measures`. That serves wherever it reads the records alone, as a trial has no run."""
        return self.spec.reporter().measures(cast(Results, None), records)

    def steadier_score(self) -> Score | None:
        """One of the `measures` that ranks models as the task's default score does, but with less noise."""
        return None

    def logits(
        self, predictor: Predictor, rows: list[Row], records: list[Record], executor: Executor
    ) -> np.ndarray | None:
        """What a blend would average, joined along the first axis. None if the task has no blends."""
        return None

    def records_of(self, rows: list[Row], logits: np.ndarray) -> list[Record]:
        """As much of the records of a model with these `logits` as `measures` reads."""
        raise NotImplementedError

    def rows_of_baseline(self) -> int:
        """How many rows the final run passes through the model for its baseline."""
        return 0
