"""The settings of `train lm`."""

from typing import Literal

from pydantic import Field

from glotfit.config.data import LABEL_OPTIONS, PAIR_OPTIONS
from glotfit.config.models import RecurrentOptions
from glotfit.config.train import ResolvedSettings, TrainSettings


class LmSettings(RecurrentOptions, TrainSettings):
    unused = LABEL_OPTIONS | PAIR_OPTIONS | {"weight"}

    level: Literal["char", "word"] | None = Field(None, description="what a token is; char by default")
    cell: Literal["lstm", "gru"] | None = Field(None, description="the recurrent cell; lstm by default")
    backward: bool | None = Field(None, description="read the text from its end to its start")
    projection_size: int | None = Field(None, ge=1, description="project the state to this width")
    sequence_length: int = Field(100, ge=1, description="tokens that gradients flow back through")
    max_sequence_length: int | None = Field(
        None, ge=1, description="double the sequence length each epoch, up to this"
    )
    dictionary: str | None = Field(None, description="take the tokens from this file, run or Flair model")
    min_count: int | None = Field(None, ge=1, description="rarer tokens are unknown to the model")
    random_case: bool = Field(False, description="each epoch, lower-case 1% of documents and upper-case 1%")


class ResolvedLmSettings(ResolvedSettings, LmSettings):
    """With every open choice made."""

    level: Literal["char", "word"]
    cell: Literal["lstm", "gru"]
    backward: bool
    embedding_size: int
    hidden_size: int
    layers: int
    dropout: float
