"""An encoder-decoder's keys in glotfit.json."""

from typing import Any, Literal

from pydantic import BaseModel

from glotfit.predictor import Direction
from glotfit.runs.records import ModelInfo


class TextRules(BaseModel, frozen=True):
    """How a translator is given its texts."""

    # numbered-markers: markers stand in for the placeholders, in training and in use.
    # as-written: placeholders are text like any other.
    # retried: they are read as written, but an output that breaks one is made again with markers.
    placeholders: Literal["numbered-markers", "as-written", "retried"]
    split_sentences: bool  # of every text, and not only of one that would be cut
    # Whether `evaluate` scores the model's first output for each whole text, with no splitting or retry.
    score_first_output: bool = False
    # The faults that the model's own training targets have, and that are therefore no damage in an output.
    # With None, every output for a text is written, and only those for a file's messages are checked.
    tolerated: tuple[str, ...] | None = None

    @property
    def marks(self) -> bool:
        return self.placeholders == "numbered-markers"


DEFAULT_TEXT_RULES = TextRules(placeholders="retried", split_sentences=False, score_first_output=True)


class Seq2SeqInfo(ModelInfo):
    max_length: int
    max_target_length: int
    pairs: list[Direction]  # those that it was trained on
    prefix: str | None  # the user's own, in place of the model family's
    own_generation: bool = False  # whether generation_config.json is that of a model from elsewhere
    added_languages: dict[str, str]  # each language that glotfit added, to its token
    text_rules: TextRules = DEFAULT_TEXT_RULES
    resources: tuple[Literal["memory", "glossary"], ...] = ()  # those that are stored beside it
    frames: dict[str, dict[str, Any]]  # the fields of each pair's `Frame`, for code without glotfit
