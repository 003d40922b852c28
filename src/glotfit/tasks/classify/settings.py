"""The settings of `train classify`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from glotfit.config.base import ConfigOnly, Strings
from glotfit.config.data import DOCUMENT_OPTIONS, PAIR_OPTIONS, ClassesOptions
from glotfit.config.models import LabelSmoothing, LongTextOptions, RecurrentOptions, ReplayOptions
from glotfit.config.train import ResolvedSettings, TrainSettings


def _weights_by_name(value: Any) -> Any:
    """`spam=5,ham=1` as a dict. Any other value is left to the validation."""
    if not isinstance(value, str) or "=" not in value:
        return value
    weights = {}
    for item in value.split(","):
        name, _, weight = item.rpartition("=")
        weights[name.strip()] = weight
    return weights


class ClassifySettings(ClassesOptions, ReplayOptions, LongTextOptions, RecurrentOptions, TrainSettings):
    unused = PAIR_OPTIONS | DOCUMENT_OPTIONS

    head: Literal["folded", "stock", "mean"] | None = Field(
        None,
        description="folded: the model's own pooling inside a stock model, the default where it can be; "
        "stock: the library's own; mean: mean pooling in a file of its own",
    )
    refit: bool | None = Field(
        None, description="end by learning from the held-out rows too; by default where there are few rows"
    )
    folds: int | None = Field(
        None, ge=2, description="score every row by K-fold cross-validation, and then train on all rows"
    )
    unlabelled: Strings = Field(
        [], description="self-train on these texts too, with the labels that a first model gives them"
    )
    match_shares: bool | None = Field(
        None,
        description="assume that a language with only unlabelled texts has the classes in the labelled "
        "rows' shares; by default with three or more classes",
    )
    learn_names: Annotated[bool | None, ConfigOnly] = Field(
        None, description="learn from each label's name as one more row; by default where that helps"
    )
    judged_epochs: Annotated[int | None, ConfigOnly] = Field(
        None, ge=1, description="epochs before a refit begins; by default half of them"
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

    @model_validator(mode="after")
    def _folds_replace_validation(self) -> Self:
        if self.folds and self.valid not in ([], ["none"]):
            raise ValueError(
                "--folds validates on the training rows, so it takes no --valid. Give it as --test."
            )
        if self.folds and self.unlabelled:
            raise ValueError("--unlabelled cannot go with --folds. Judge it on --valid or --test rows.")
        if self.folds and self.classes:
            raise ValueError("--classes cannot go with --folds. Judge it on --valid or --test rows.")
        return self

    @property
    def evens_labels(self) -> bool:
        """Whether training makes the labels equally common, which shifts the logits by their log priors."""
        return "label" in self.balance or self.class_weights == "balanced"

    @property
    def reweights_labels(self) -> bool:
        """Whether training departs from the labels' priors in any way."""
        return self.evens_labels or isinstance(self.class_weights, dict)


class ResolvedClassifySettings(ResolvedSettings, ClassifySettings):
    """With every open choice made."""


class ResolvedLstmSettings(ResolvedClassifySettings):
    """With the choices that only `--model lstm` has."""

    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    bidirectional: bool
    dropout: float
    max_length: int
