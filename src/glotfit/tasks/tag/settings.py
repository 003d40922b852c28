"""The settings of `train tag`."""

from typing import ClassVar, Literal

from pydantic import Field

from glotfit.config.base import Strings
from glotfit.config.data import DOCUMENT_OPTIONS, LABEL_OPTIONS, PAIR_OPTIONS
from glotfit.config.models import LongTexts, RecurrentOptions, ReplayOptions
from glotfit.config.train import ResolvedSettings, TrainSettings


class TagSettings(ReplayOptions, RecurrentOptions, TrainSettings):
    unused = (
        PAIR_OPTIONS
        | DOCUMENT_OPTIONS
        | (LABEL_OPTIONS - {"label", "max_labels", "merge_labels", "empty_labels"})
        | {"weight"}
    )
    long_texts: ClassVar[LongTexts] = "windows"  # no setting: a tagger never cuts a text

    empty_labels: Literal["skip", "none"] = Field(
        "none",
        description="tag: skip a doccano or brat text that has no spans, or keep it as having none. "
        "Where both are plausible, it has to be given.",
    )
    char_model: Strings = Field(
        [], description="lstm: a character lm run or Flair file as features; repeat for both directions"
    )


class ResolvedTagSettings(ResolvedSettings, TagSettings):
    """With every open choice made."""

    max_length: int
