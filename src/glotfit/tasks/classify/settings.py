"""The settings of `train classify`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from glotfit.config.base import ConfigOnly
from glotfit.config.models import LabelSmoothing, RecurrentOptions
from glotfit.config.train import ResolvedSettings, TrainSettings


def _weights_by_name(value: Any) -> Any:
    if isinstance(value, str) and "=" in value:
        return {name.strip(): weight for name, _, weight in (p.rpartition("=") for p in value.split(","))}
    return value


class ClassifySettings(RecurrentOptions, TrainSettings):
    head: Literal["stock", "mean"] | None = Field(
        None, description="stock: the library's own; mean: mean pooling, LayerNorm, dropout, linear"
    )
    head_dropout: Annotated[float | None, ConfigOnly] = Field(
        None, ge=0, lt=1, description="dropout in the head alone"
    )
    balance: Literal["none", "label", "lang", "label-lang"] = Field(
        "none", description="draw each epoch so that these groups are equally common"
    )
    label_smoothing: LabelSmoothing = 0.0
    class_weights: Annotated[
        Literal["none", "balanced"] | dict[str, PositiveFloat], BeforeValidator(_weights_by_name)
    ] = Field("none", description="weights in the loss: balanced, or as in spam=5,ham=1")
    bidirectional: bool | None = Field(None, description="lstm: read each text in both directions (default)")
    vocabulary_size: Annotated[int | None, ConfigOnly] = Field(
        None, ge=1, description="lstm: word pieces to learn beyond the single characters"
    )


class ResolvedClassifySettings(ResolvedSettings, ClassifySettings):
    """With every open choice made."""
