"""The settings that each task adds."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from glotfit.config.base import ConfigOnly, Options
from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECURRENT = "lstm"


def _weights_by_name(value: Any) -> Any:
    if isinstance(value, str) and "=" in value:
        return {name.strip(): weight for name, _, weight in (p.rpartition("=") for p in value.split(","))}
    return value


LabelSmoothing = Annotated[
    float, Field(ge=0, lt=1, description="share of each target spread over all classes")
]


class RecurrentOptions(Options):
    embedding_size: int | None = Field(None, ge=1, description="recurrent models: width of the embeddings")
    hidden_size: int | None = Field(None, ge=1, description="recurrent models: width of the state")
    layers: int | None = Field(None, ge=1, description="recurrent models: number of layers")


class ClassifySettings(RecurrentOptions, TrainSettings):
    scores = ("accuracy", "macro_f1", "roc_auc", "loss")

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


class EmbedSettings(TrainSettings):
    scores = ("retrieval_accuracy", "alignment_error", "spearman", "loss")

    pooling: Literal["mean", "first"] | None = Field(
        None, description="by default the model's own, else mean"
    )
    temperature: float = Field(0.05, gt=0, description="cosines are divided by this in the loss")
    margin: float = Field(0.0, ge=0, lt=2, description="taken off each true pair's cosine in the loss")
    sampling_temperature: float = Field(
        3.0, ge=1, description="1 draws language pairs by their size, higher values more evenly"
    )
    teacher: str | None = Field(None, description="pull both sides onto this model's vector for the source")
    source_prompt: Annotated[str | None, ConfigOnly] = Field(
        None, description="prefix of each source; by default the model's query prompt"
    )
    target_prompt: Annotated[str | None, ConfigOnly] = Field(
        None, description="prefix of each target; by default the model's passage or document prompt"
    )


class Seq2SeqSettings(TrainSettings):
    max_target_length: int | None = Field(None, ge=4, description="tokens kept of each training target")
    max_output_length: int | None = Field(
        None, ge=1, description="most tokens generated; by default from the data"
    )
    beams: int | None = Field(None, ge=1, description="beams of the search; 1 is greedy")
    prefix: Annotated[str | None, ConfigOnly] = Field(
        None, description="text put before each source; by default the model family's"
    )
    add_languages: bool = Field(False, description="give a new token to each language that the model lacks")
    label_smoothing: LabelSmoothing = 0.0
    max_train_rows: int | None = Field(None, ge=1, description="train on the first N rows of each pair")
    max_valid_rows: int = Field(500, ge=1, description="size of the fixed validation sample")
    max_test_rows: int | None = Field(None, ge=1, description="score a fixed sample of the test rows")


class TranslateSettings(Seq2SeqSettings):
    scores = ("bleu", "chrf", "loss")

    both_directions: bool = Field(False, description="also train and score each pair in reverse")


class SummarizeSettings(Seq2SeqSettings):
    scores = ("rouge1", "rouge2", "rougeL", "loss")


class LmSettings(RecurrentOptions, TrainSettings):
    scores = ("loss", "perplexity", "bits_per_char")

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


SETTINGS: dict[str, type[TrainSettings]] = {
    "classify": ClassifySettings,
    "embed": EmbedSettings,
    "translate": TranslateSettings,
    "summarize": SummarizeSettings,
    "lm": LmSettings,
}


def settings_class(task: object) -> type[TrainSettings]:
    if not isinstance(task, str) or task not in SETTINGS:
        problem = "Name a task" if task is None else f"{task!r} is not a task"
        raise SettingsError(f"{problem}. The tasks are {', '.join(SETTINGS)}.")
    return SETTINGS[task]
