"""What `calibrate` asks of a task whose probabilities can be calibrated. None of it needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from glotfit.config.commands import CalibrateOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Row
from glotfit.metrics.abstention import Source
from glotfit.metrics.groups import Scores
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo


class Calibrator(ABC):
    """A calibration is part of the model's info. `settings` are those of its run, if it has one."""

    def obstacle(self, info: ModelInfo) -> str | None:
        """Why this model has nothing to calibrate, as a message for the user. Usually None."""
        return None

    @abstractmethod
    def fit(
        self, info: ModelInfo, records: list[Record], settings: TrainSettings | None, outdated: bool
    ) -> ModelInfo:
        """The info with its probabilities fitted to the records, and no thresholds. This ends a run.

        `outdated` says that the records are of earlier weights than the model's, from before a refit.
        """

    @abstractmethod
    def recalibrate(
        self,
        info: ModelInfo,
        records: list[Record],
        test_records: list[Record],
        settings: TrainSettings | None,
        options: CalibrateOptions,
        outdated: bool,
        source: Source,
    ) -> tuple[ModelInfo, dict[str, Any]]:
        """The new info, and the command's result. The test records only show what it achieves.

        `source` says where the records are from. With `options.reset` there may be none.
        """

    @abstractmethod
    def has_prototypes(self, info: ModelInfo) -> bool:
        """Whether the model knows what its training texts were like, which abstaining asks."""

    @abstractmethod
    def add_prototypes(
        self,
        info: ModelInfo,
        predictor: Predictor,
        executor: Executor,
        learned: Iterable[Row],
        scored: Iterable[tuple[Iterable[Row], list[Record]]],
    ) -> ModelInfo:
        """The info with prototypes of the `learned` rows. The predictor gets them too.

        The records of each `scored` split gain how far their rows are from those.
        """

    @abstractmethod
    def rescore(self, info: ModelInfo, records: list[Record]) -> tuple[Scores, list[Record]]:
        """A split's scores and records as a model with this info gives them."""

    @abstractmethod
    def has_thresholds(self, info: ModelInfo) -> bool:
        """Whether `calibrate` chose thresholds, which new weights would lose."""

    @abstractmethod
    def abstains(self, info: ModelInfo) -> bool:
        """Whether it chose an error bound, which they would lose too."""
