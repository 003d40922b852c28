"""The settings of `train embed`."""

from typing import Annotated, Literal

from pydantic import Field

from glotfit.config.base import ConfigOnly
from glotfit.config.data import DOCUMENT_OPTIONS, LABEL_OPTIONS, RetrievalOptions
from glotfit.config.models import LongTextOptions, Widths
from glotfit.config.train import ResolvedSettings, TrainSettings


class EmbedSettings(RetrievalOptions, LongTextOptions, TrainSettings):
    unused = LABEL_OPTIONS | DOCUMENT_OPTIONS | {"weight"}

    pooling: Literal["mean", "first"] | None = Field(
        None, description="by default the model's own, else mean"
    )
    temperature: float = Field(0.05, gt=0, description="cosines are divided by this in the loss")
    margin: float = Field(0.0, ge=0, lt=2, description="taken off each true pair's cosine in the loss")
    sampling_temperature: float = Field(
        3.0, ge=1, description="1 draws language pairs by their size, higher values more evenly"
    )
    teacher: str | None = Field(None, description="pull both sides onto this model's vector for the source")
    mine_negatives: int | None = Field(
        None,
        ge=1,
        le=100,
        description="add this many hard negatives to each pair, as the starting model ranks",
    )
    dimensions: Widths = Field(
        [], description="also train and score the vectors' first so many numbers, such as 64,128"
    )
    source_prompt: Annotated[str | None, ConfigOnly] = Field(
        None, description="prefix of each source; by default the model's query prompt"
    )
    target_prompt: Annotated[str | None, ConfigOnly] = Field(
        None, description="prefix of each target; by default the model's passage or document prompt"
    )


class ResolvedEmbedSettings(ResolvedSettings, EmbedSettings):
    """With every open choice made."""
