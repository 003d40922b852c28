"""Names and settings of models that several tasks share."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from glotfit.config.base import Options, as_strings

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_TAGGER = "FacebookAI/xlm-roberta-base"
DEFAULT_RETRIEVER = "ibm-granite/granite-embedding-97m-multilingual-r2"
RECURRENT = "lstm"

LongTexts = Literal["cut", "windows"]
LabelSmoothing = Annotated[
    float, Field(ge=0, lt=1, description="share of each target spread over all classes")
]


def _split_at_commas(value: Any) -> list[str]:
    return [word for item in as_strings(value) for word in item.replace(",", " ").split()]


def _positive_and_sorted(widths: list[int]) -> list[int]:
    if min(widths, default=1) < 1:
        raise ValueError("Give widths of 1 or more, such as 64,128")
    return sorted(set(widths))


# Widths of vectors: a number, a list, or "64,128".
Widths = Annotated[list[int], BeforeValidator(_split_at_commas), AfterValidator(_positive_and_sorted)]


class DefaultLengths(NamedTuple):
    """How many tokens a task gives a pretrained model, unless the user or an earlier run says otherwise."""

    text: int
    target: int | None = None  # for a task that generates
    sentence_limit: bool = False  # whether a sentence-transformers model's own limit replaces `text`


class RecurrentOptions(Options):
    embedding_size: int | None = Field(None, ge=1, description="recurrent models: width of the embeddings")
    hidden_size: int | None = Field(None, ge=1, description="recurrent models: width of the hidden state")
    layers: int | None = Field(None, ge=1, description="recurrent models: number of layers")


class ReplayOptions(Options):
    forget: bool | None = Field(
        None,
        description="with --model RUN, learn only the new data's labels; "
        "by default the old ones stay unless the data is for another task",
    )


class LongTextOptions(Options):
    long_texts: LongTexts | None = Field(
        None,
        description="learn from texts cut at --max-length, or from their overlapping windows; "
        "by default windows where many are long",
    )
