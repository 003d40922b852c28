"""A tagger's keys in glotfit.json."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.decoding import TagSet


class CharModelInfo(BaseModel):
    """A character language model inside a tagger."""

    shape: dict[str, Any]  # the fields of `LanguageShape`
    backward: bool
    delimiter: str
    dictionary: list[str]
    digest: str  # of its weights, by which cached vectors are found


class RecallTarget(BaseModel):
    """What `calibrate --target-recall` was asked for, and what it chose."""

    recall: float = Field(gt=0, le=1)
    min_probability: float = Field(ge=0, le=1)

    def __str__(self) -> str:
        return f"a recall of {self.recall:g}"


class TaggerInfo(ModelInfo):
    head: Literal["stock", "lstm", "blend"]
    tags: list[str]  # the network's outputs
    plain_tags: bool
    own_tags: bool = True  # see `TagSet.native`
    max_length: int
    shape: dict[str, Any] = Field(default_factory=dict)  # of an LSTM: the fields of `LstmShape`
    char_models: list[CharModelInfo] = Field(default_factory=list)
    recall_target: RecallTarget | None = None

    @property
    def min_probability(self) -> float | None:
        return self.recall_target.min_probability if self.recall_target else None

    @property
    def tag_set(self) -> TagSet:
        return TagSet(self.tags, self.plain_tags, self.own_tags)
