"""A classifier's keys in glotfit.json."""

from typing import Any, Literal

from glotfit.data import LabelSpace
from glotfit.metrics.calibration import Calibration
from glotfit.runs.records import ModelInfo


class ClassifierInfo(ModelInfo):
    labels: dict[str, Any]  # as `LabelSpace.to_dict` gives them
    shares: list[float]  # how common each label was in training
    max_length: int
    head: Literal["stock", "mean", "lstm"]
    head_dropout: float = 0.0  # of the mean head
    shape: dict[str, Any] = {}  # of an LSTM: the fields of `LstmShape`
    calibration: Calibration = Calibration()  # the default changes no probability

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace.from_dict(self.labels)
