"""`generate`, and the word vectors of a language model."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from glotfit.commands.model import LoadedModel, load
from glotfit.config.commands import GenerateOptions, LoadOptions
from glotfit.errors import DataError, SettingsError
from glotfit.predictor import LanguageModel
from glotfit.runs.folder import RunFolder
from glotfit.terminal import excerpt


def generate_run(run: str | os.PathLike[str], options: GenerateOptions, owns_process: bool = False) -> str:
    """Only glotfit's own models can generate, so a name is never looked up on the hub."""
    model = load(RunFolder(run).model_folder(), LoadOptions.parse({}))
    with model.session() if owns_process else nullcontext():
        return generate(model, options)


def generate(model: LoadedModel, options: GenerateOptions) -> str:
    """The prompt with the model's continuation."""
    language_model = _language_model(model, "generate")
    screen = model.screen()
    with screen.watching(), model.running(model.options, screen):
        return language_model.generate(options, screen.show)


def word_vectors(model: LoadedModel, sentences: Iterable[Iterable[str]]) -> list[np.ndarray]:
    """For each sentence, given as its words, a [words, width] array."""
    language_model = _language_model(model, "word_vectors")
    words = [_words(sentence) for sentence in _items(sentences)]
    with model.running(model.options, model.screen()):
        return language_model.word_vectors(words)


def _language_model(model: LoadedModel, command: str) -> LanguageModel:
    if not isinstance(model.predictor, LanguageModel):
        raise SettingsError(
            f"`{command}` is for language models, and this is a {model.info.task} model. Use `predict`."
        )
    return model.predictor


def _words(sentence: object) -> list[str]:
    words = _items(sentence)
    if not all(isinstance(word, str) for word in words):
        raise _not_words(sentence)
    return words


def _items(value: object) -> list[Any]:
    # A string would pass for a list of one-letter words.
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise _not_words(value)
    return list(value)


def _not_words(value: object) -> DataError:
    return DataError(
        f"`word_vectors` takes a list of words for each sentence, and got {excerpt(value)}.\n"
        'Call it as in: model.word_vectors([["Two", "words"]])'
    )
