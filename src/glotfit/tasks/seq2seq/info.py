"""An encoder-decoder's keys in glotfit.json."""

from typing import Any

from glotfit.runs.records import ModelInfo

Direction = tuple[str, str]  # a source language and a target language


class Seq2SeqInfo(ModelInfo):
    max_length: int
    max_target_length: int
    pairs: list[Direction]  # those that it was trained on
    prefix: str | None  # the user's own, in place of the model family's
    own_generation: bool = False  # whether generation_config.json is that of a model from elsewhere
    added_languages: dict[str, str]  # each language that glotfit added, to its token
    frames: dict[str, dict[str, Any]]  # the fields of each pair's `Frame`, for code without glotfit
