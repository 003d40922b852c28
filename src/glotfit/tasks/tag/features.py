"""What the LSTM tagger reads of a text. No torch is needed here."""

import re
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glotfit.models.backends import Backend, Executor
from glotfit.models.recurrent.dictionary import Dictionary
from glotfit.tasks.tag.decoding import Emissions
from glotfit.tasks.tag.info import CharModelInfo
from glotfit.tasks.tag.words import Words

FEATURES = 8  # of each word
_LEAST_COUNT = 2  # rarer features stay unknown, so that the model learns what to do with unknown ones
_MOST_FEATURES = 200_000


@lru_cache(maxsize=1 << 16)
def _hashes(word: str, gap: str) -> tuple[int, ...]:
    """Saved models know their features by these, so they must never change."""
    lower = word.casefold()
    classes = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    shape = re.sub(r"(.)\1+", r"\1\1", classes)
    features = (lower, shape, gap, lower[:3], lower[-1:], lower[-2:], lower[-3:], lower[-4:])
    return tuple(zlib.crc32(f"{kind}{value}".encode(errors="replace")) for kind, value in enumerate(features))


def feature_hashes(words: Words) -> np.ndarray:
    """[words, FEATURES]: each word, its shape, whether it touches the one before, and its affixes."""
    rows = []
    previous_end = -1
    for start, end in words.bounds():
        rows.append(_hashes(words.text[start:end], "" if start == previous_end else " "))
        previous_end = end
    return np.array(rows, np.int64).reshape(-1, FEATURES)


def learn_vocabulary(texts: Iterable[Words]) -> np.ndarray:
    """The sorted hashes of the features that recur. A -1 goes first, for all others."""
    counts: Counter[int] = Counter()
    for words in texts:
        counts.update(feature_hashes(words).ravel().tolist())
    known = [feature for feature, count in counts.most_common(_MOST_FEATURES) if count >= _LEAST_COUNT]
    return np.array([-1, *sorted(known)], np.int64)


class CharInput(NamedTuple):
    """One text, for a character language model."""

    ids: np.ndarray  # [characters], in the model's reading order
    steps: np.ndarray  # [words]: the step at which each word's vector is taken


class WordInputs(NamedTuple):
    """One text, for the LSTM."""

    features: np.ndarray  # [words, FEATURES]: positions in the vocabulary, with 0 for an unknown feature
    characters: list[CharInput]  # for each character model


class LstmBackend(Backend):
    """Runs the LSTM with its character models, and has the weights of its CRF."""

    @abstractmethod
    def word_logits(self, batch: list[WordInputs], executor: Executor) -> list[np.ndarray]:
        """For each text, [words, tags]."""

    @abstractmethod
    def transitions(self) -> np.ndarray:
        """Those of the CRF, as `CrfDecoder` takes them."""


class FeatureReader:
    """Turns words into the inputs of an `LstmBackend`. A text is read whole, however long."""

    def __init__(self, vocabulary: np.ndarray, char_models: list[CharModelInfo]) -> None:
        """`vocabulary` is what `learn_vocabulary` gave."""
        self.vocabulary = vocabulary
        self._char_models = [
            (Dictionary(info.dictionary, "char", info.delimiter), info.backward) for info in char_models
        ]

    def read(self, words: Words) -> WordInputs:
        hashes = feature_hashes(words)
        ids = np.searchsorted(self.vocabulary, hashes).clip(max=len(self.vocabulary) - 1)
        features = np.where(self.vocabulary[ids] == hashes, ids, 0)
        characters = [_char_input(words, dictionary, backward) for dictionary, backward in self._char_models]
        return WordInputs(features, characters)

    def emissions(self, texts: list[Words], backend: Backend, executor: Executor) -> list[Emissions]:
        assert isinstance(backend, LstmBackend)

        def run(batch: list[Words]) -> list[np.ndarray]:
            return backend.word_logits([self.read(words) for words in batch], executor)

        by_text = executor.map(run, texts, [len(words) for words in texts])
        return [Emissions(logits, words.joined) for logits, words in zip(by_text, texts, strict=True)]


def _char_input(words: Words, dictionary: Dictionary, backward: bool) -> CharInput:
    """As in Flair, a word's vector is taken when the character after the word has been read."""
    text = words.text[::-1] if backward else words.text
    word_ends = len(text) - words.starts if backward else words.ends
    opening = dictionary.closing
    ids = np.concatenate([opening, dictionary.encode(f"{text} ")])
    return CharInput(ids.astype(np.int64), word_ends + len(opening))
