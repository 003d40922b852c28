"""A classifier's keys in glotfit.json."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from glotfit.config.models import LongTexts
from glotfit.data import LabelSpace
from glotfit.runs.records import MODEL_FORMAT, ModelInfo
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.prototypes import Prototypes


@dataclass(frozen=True)
class Target:
    """What `calibrate` is to achieve: an error bound, a precision, or with neither the best F1."""

    max_error: float | None = None
    precision: float | None = None

    def __str__(self) -> str:
        if self.max_error:
            return f"an error bound of {self.max_error * 100:g}%"
        return f"thresholds for {f'a precision of {self.precision:g}' if self.precision else 'the best F1'}"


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
    head: Literal["folded", "stock", "mean", "lstm", "static", "blend"]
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

    @property
    def target(self) -> Target | None:
        """What `calibrate` last fitted, and is to fit again."""
        if abstention := self.calibration.abstention:
            return Target(max_error=abstention.max_error)
        if self.precision_target:
            return Target(precision=self.precision_target.precision)
        return Target() if self.calibration.thresholds else None

    def with_labels(self, labels: LabelSpace) -> "ClassifierInfo":
        """A copy with the same labels, of which more is known."""
        return self.parse(self.to_json() | {"labels": labels.to_dict()})

    def with_calibration(
        self, calibration: Calibration, precision_target: PrecisionTarget | None = None
    ) -> "ClassifierInfo":
        """A copy in which these replace all that an earlier calibration stored."""
        values = self.to_json() | {"calibration": calibration}
        values.pop("precision_target", None)
        if precision_target:
            values["precision_target"] = precision_target
        if calibration.abstention:
            # A release that cannot abstain must refuse the model.
            values["format_version"] = max(self.format_version, MODEL_FORMAT)
        return self.parse(values)

    def uncalibrated(self) -> "ClassifierInfo":
        """A copy with raw probabilities and no target."""
        values = self.to_json()
        return self.parse(
            {key: values[key] for key in values if key not in ("calibration", "precision_target")}
        )

    def with_prototypes(self, prototypes: Prototypes | None) -> "ClassifierInfo":
        """A copy with these, or with none."""
        values = self.to_json()
        values.pop("prototypes", None)
        if prototypes:
            values["prototypes"] = prototypes
        return self.parse(values)
