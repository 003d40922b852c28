"""Names and settings of models that several tasks share."""

from typing import Annotated

from pydantic import Field

from glotfit.config.base import Options

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECURRENT = "lstm"

LabelSmoothing = Annotated[
    float, Field(ge=0, lt=1, description="share of each target spread over all classes")
]


class RecurrentOptions(Options):
    embedding_size: int | None = Field(None, ge=1, description="recurrent models: width of the embeddings")
    hidden_size: int | None = Field(None, ge=1, description="recurrent models: width of the state")
    layers: int | None = Field(None, ge=1, description="recurrent models: number of layers")
