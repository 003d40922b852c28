"""What the LSTM tagger reads of a text. No torch is needed here."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from glotfit.models.recurrent.dictionary import Dictionary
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


def feature_ids(words: Words, vocabulary: np.ndarray) -> np.ndarray:
    """[words, FEATURES]: positions in the vocabulary, with 0 for an unknown feature."""
    hashes = feature_hashes(words)
    ids = np.searchsorted(vocabulary, hashes).clip(max=len(vocabulary) - 1)
    return np.where(vocabulary[ids] == hashes, ids, 0)


class CharReader:
    """The input of a character language model."""

    def __init__(self, info: CharModelInfo) -> None:
        self.dictionary = Dictionary(info.dictionary, "char", info.delimiter)
        self.backward = info.backward

    def __call__(self, words: Words) -> tuple[np.ndarray, np.ndarray]:
        """[characters] ids in reading order, and for each word the step at which its vector is taken.

        As in Flair, that is when the character after the word has been read.
        """
        text = words.text[::-1] if self.backward else words.text
        word_ends = len(text) - words.starts if self.backward else words.ends
        opening = self.dictionary.closing
        ids = np.concatenate([opening, self.dictionary.encode(f"{text} ")])
        return ids.astype(np.int64), word_ends + len(opening)
