"""Names and settings of models that several tasks share."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from glotfit.config.base import Options

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECURRENT = "lstm"

LongTexts = Literal["cut", "windows"]
LabelSmoothing = Annotated[
    float, Field(ge=0, lt=1, description="share of each target spread over all classes")
]


class DefaultLengths(NamedTuple):
    """How many tokens a task gives a pretrained model, unless the user or an earlier run says otherwise."""

    text: int
    target: int | None = None  # for a task that generates
    sentence_limit: bool = False  # whether a sentence-transformers model's own limit replaces `text`


class RecurrentOptions(Options):
    embedding_size: int | None = Field(None, ge=1, description="recurrent models: width of the embeddings")
    hidden_size: int | None = Field(None, ge=1, description="recurrent models: width of the hidden state")
    layers: int | None = Field(None, ge=1, description="recurrent models: number of layers")


class LongTextOptions(Options):
    long_texts: LongTexts | None = Field(
        None, description="cut texts at --max-length (the default), or read them in overlapping windows"
    )
