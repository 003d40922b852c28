"""A classifier's keys in glotfit.json."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from glotfit.config.models import LongTexts
from glotfit.data import LabelSpace
from glotfit.runs.records import MODEL_FORMAT, ModelInfo
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.prototypes import Prototypes


class PrecisionTarget(BaseModel):
    """What `calibrate --target-precision` asked for, and how it went on the rows fitted to."""

    precision: float
    thresholds: int  # how many were chosen
    missed: int  # how many of them do not reach it


class ClassifierInfo(ModelInfo):
    labels: dict[str, Any]  # as `LabelSpace.to_dict` gives them
    shares: list[float]  # the labels' priors in training, or a regression's mean
    max_length: int
    long_texts: LongTexts = "cut"
    head: Literal["folded", "stock", "mean", "lstm", "static"]
    head_dropout: float = 0.0  # of the folded or the mean head
    shape: dict[str, Any] = Field(default_factory=dict)  # of an LSTM: the fields of `LstmShape`
    calibration: Calibration = Calibration()  # the default changes no probability
    precision_target: PrecisionTarget | None = None
    prototypes: Prototypes | None = None  # of the training texts, in a model that abstains

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace.from_dict(self.labels)

    @property
    def priors(self) -> list[float]:
        return self.shares

    @property
    def is_regression(self) -> bool:
        return self.label_space.kind == "regression"

    @property
    def is_calibrated(self) -> bool:
        return "calibration" in self.model_fields_set

    def with_calibration(
        self, calibration: Calibration, precision_target: PrecisionTarget | None = None
    ) -> "ClassifierInfo":
        """A copy in which these replace all that an earlier calibration stored."""
        values = self.to_json() | {"calibration": calibration}
        values.pop("precision_target", None)
        if precision_target:
            values["precision_target"] = precision_target
        if calibration.abstention:
            values["format_version"] = MODEL_FORMAT  # a release that cannot abstain must refuse the model
        return self.parse(values)

    def with_prototypes(self, prototypes: Prototypes | None) -> "ClassifierInfo":
        """A copy with these, or with none."""
        values = self.to_json()
        values.pop("prototypes", None)
        if prototypes:
            values["prototypes"] = prototypes
        return self.parse(values)
