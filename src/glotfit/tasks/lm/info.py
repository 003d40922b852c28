"""A language model's keys in glotfit.json."""

from typing import Any, Literal

from glotfit.runs.records import ModelInfo


class LanguageModelInfo(ModelInfo):
    shape: dict[str, Any]  # the fields of `LanguageShape`
    backward: bool
    level: Literal["char", "word"]
    delimiter: str  # ends each document
    dictionary: list[str]  # the tokens, by id
