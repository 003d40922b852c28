"""An encoder-decoder's keys in glotfit.json."""

from typing import Any, Literal

from pydantic import BaseModel

from glotfit.runs.records import ModelInfo

Direction = tuple[str, str]  # a source language and a target language


class TextRules(BaseModel, frozen=True):
    """How a translator is given its texts. The defaults are those of a model that records none."""

    # Numbered markers stand in for the placeholders in training and in use, or they are text like any other.
    # With None, they were text in training, and an output that breaks one is made again with markers.
    placeholders: Literal["numbered-markers", "as-written"] | None = None
    split_sentences: bool = False  # of every text, and not only of one that would be cut

    @classmethod
    def chosen(cls, protect_placeholders: bool, split_sentences: bool) -> "TextRules":
        placeholders: Any = "numbered-markers" if protect_placeholders else "as-written"
        return cls(placeholders=placeholders, split_sentences=split_sentences)

    @property
    def marks(self) -> bool:
        return self.placeholders == "numbered-markers"


class Seq2SeqInfo(ModelInfo):
    max_length: int
    max_target_length: int
    pairs: list[Direction]  # those that it was trained on
    prefix: str | None  # the user's own, in place of the model family's
    own_generation: bool = False  # whether generation_config.json is that of a model from elsewhere
    added_languages: dict[str, str]  # each language that glotfit added, to its token
    text_rules: TextRules = TextRules()
    frames: dict[str, dict[str, Any]]  # the fields of each pair's `Frame`, for code without glotfit
