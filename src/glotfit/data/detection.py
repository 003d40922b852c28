"""Detects the languages of texts, with py3langid's naive Bayes model.

Alone, that model takes one short English text in thirty for another language. So its likelihoods are weighed
with the share that each language has in the data, and those shares are estimated from the texts by EM.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from glotfit.data.languages import matching, same_language
from glotfit.data.rows.row import UNDETERMINED

# The beginning of a text is enough to know its language by.
MOST_CHARACTERS = 500

# Odds are in nats. The first two were chosen on training and validation files.
_CLEAR_ODDS = 4  # A language is in the data if a text prefers it by this much to all the commoner ones,
_LEAST_EVIDENCE = 6  # and by this much to being no language at all.
_KNOWN_TEXTS = 20  # What is known of the languages beforehand counts as so many texts.
_UNEXPECTED_SHARE = 1e-3  # Of each language that a model did not meet in training.
_EM_ROUNDS = 10

_CERTAIN = 60  # nats. Beyond it, odds would overflow.
_TEXTS_AT_ONCE = 4096
_FEATURE_BITS = 20  # The other 12 of a 32-bit number are for the text.
_NO_LANGUAGE = "zxx"  # py3langid's class for numbers, markup and the like
_KNOWN_SCRIPTS = (
    "Latin Cyrillic Greek Armenian Georgian Hebrew Arabic Ethiopic Devanagari Bengali Gurmukhi Gujarati "
    "Oriya Tamil Telugu Kannada Malayalam Sinhala Thai Lao Khmer Myanmar Tibetan Han Hiragana Katakana Hangul"
)


class Detector:
    """Gives each text the likeliest of some languages. The answer does not depend on the other texts."""

    def __init__(self, shares: np.ndarray, known: Mapping[str, int]) -> None:
        """`shares` has a number for each of the model's languages. `known` has codes to spell them by."""
        self._model = identifier()
        self._columns = np.flatnonzero(shares)
        self._log_shares = np.log(shares[self._columns])
        self.codes = [_as_spelt(code, list(known)) for code in self._model.codes[self._columns].tolist()]

    @classmethod
    def of_data(cls, sample: Sequence[str], known: Mapping[str, int]) -> "Detector":
        """For the data that this is a sample of. `known` counts rows whose languages are known."""
        return cls(_estimated_shares(identifier().evidence(sample), _known_shares(known)), known)

    @classmethod
    def of_model(cls, known: Mapping[str, int]) -> "Detector":
        """For texts that a model is asked about. `known` counts the rows that it learned from."""
        shares = _known_shares(known)
        return cls(np.where(shares > 0, shares, _UNEXPECTED_SHARE), known)

    def positions(self, texts: Sequence[str]) -> np.ndarray:
        """[texts]: the position of each one's language among `codes`."""
        if len(self.codes) == 1:
            return np.zeros(len(texts), np.int64)
        return np.asarray((self._model.evidence(texts, self._columns) + self._log_shares).argmax(1))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, codes]."""
        odds = self._model.evidence(texts, self._columns) + self._log_shares
        weights = np.exp(odds - odds.max(1, keepdims=True))
        return np.asarray(weights / weights.sum(1, keepdims=True))

    def __call__(self, texts: Sequence[str]) -> list[str]:
        return [self.codes[position] for position in self.positions(texts).tolist()]


def is_one_language(texts: Sequence[str]) -> bool:
    """Whether hardly any other is detected, and most texts show this one by themselves.

    Languages that the model lacks or confuses may be detected as one, but few of their texts show it.
    """
    evidence = identifier().evidence(texts)
    shares = _estimated_shares(evidence, _known_shares({}))
    commonest = shares.argmax()
    shows_it = (evidence.argmax(1) == commonest) & (evidence.max(1) > 0)
    is_known = identifier().codes[commonest] != UNDETERMINED
    return bool(is_known and shares[commonest] >= 0.995 * shares.sum() and shows_it.mean() >= 0.9)


def _estimated_shares(evidence: np.ndarray, known_shares: np.ndarray) -> np.ndarray:
    """[languages], with 0 for each that no text is clearly in. If that is all of them, `und` has 1."""
    model = identifier()
    likelihoods = np.exp((evidence - evidence.max(1, keepdims=True)).clip(-_CERTAIN))
    shares = np.ones(len(model.codes), np.float32)
    for _ in range(_EM_ROUNDS):
        counts = shares * (1 / (likelihoods @ shares) @ likelihoods) + _KNOWN_TEXTS * known_shares
        shares = (counts / counts.sum()).clip(1e-10)

    odds = evidence + np.log(shares)
    choices = odds.argmax(1)
    is_present = np.zeros(len(shares), bool)
    best_so_far = np.full(len(evidence), -np.inf)
    for language in sorted(set(choices.tolist()), key=lambda language: -shares[language]):
        is_clear = (choices == language) & (evidence[:, language] >= _LEAST_EVIDENCE)
        is_clear &= odds[:, language] >= best_so_far + _CLEAR_ODDS
        if is_clear.any() or known_shares[language]:
            is_present[language] = True
            best_so_far = np.maximum(best_so_far, odds[:, language])
    return shares * is_present if is_present.any() else np.asarray(model.codes == UNDETERMINED, np.float32)


def _known_shares(known: Mapping[str, int]) -> np.ndarray:
    """[languages]: their shares of these rows, apart from rows in a language that the model lacks."""
    counts = np.zeros(len(identifier().codes), np.float32)
    for code, rows in known.items():
        if code != UNDETERMINED:
            counts += [rows * same_language(code, own) for own in identifier().codes.tolist()]
    return counts / max(1, float(counts.sum()))


def _as_spelt(code: str, spellings: Sequence[str]) -> str:
    """`eng_Latn` for `en`, if the data has that. Beside both zh_Hans and zh_Hant, zh is neither of them."""
    matches = matching(code, spellings)
    return spellings[matches[0]] if len(matches) == 1 else code


class Identifier:
    """py3langid's model, run on many texts at once, which is far faster than on one after another."""

    def __init__(self) -> None:
        import regex
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        model = LanguageIdentifier.from_model_file(MODEL_FILE)
        # A language with two scripts is here twice.
        self.codes = np.array([UNDETERMINED if code == _NO_LANGUAGE else code for code in model.nb_classes])
        self._undetermined = model.nb_classes.index(_NO_LANGUAGE)
        self._weights = model.nb_ptc  # [features, languages] of log probabilities
        # An automaton over bytes finds the features, which are n-grams.
        self._moves = np.asarray(model.tk_nextmove)
        self._first_move = np.asarray(model.tk_row, np.int32) << 8
        self._feature_of_state = np.asarray(model.tk_output, np.int32)  # or -1
        scripts = "".join(rf"\p{{{script}}}" for script in _KNOWN_SCRIPTS.split())
        self._known_letter = regex.compile(rf"(?V1)[\p{{L}}&&[{scripts}]]")
        self._any_letter = regex.compile(r"(?V1)[\p{L}--\p{Common}]")

    def evidence(self, texts: Sequence[str], columns: np.ndarray | None = None) -> np.ndarray:
        """[texts, columns]: the log odds of each of these languages, or of all, against no language.

        A text with no letters has none for any. One in a script that the model does not know is surely `und`.
        """
        columns = np.arange(len(self.codes)) if columns is None else columns
        texts = [text[:MOST_CHARACTERS] for text in texts]
        scores = self.log_likelihoods(texts, np.append(columns, self._undetermined))
        evidence = scores[:, :-1] - scores[:, -1:]
        is_undetermined = columns == self._undetermined
        evidence[:, is_undetermined] = -_CERTAIN
        for position, text in enumerate(texts):
            if not (text[:1].isalpha() and text[0].isascii()) and not self._known_letter.search(text):
                odds = _CERTAIN if self._any_letter.search(text) else -_CERTAIN
                evidence[position] = odds * is_undetermined
        return np.asarray(evidence)

    def log_likelihoods(self, texts: Sequence[str], columns: np.ndarray) -> np.ndarray:
        """[texts, columns], each over the root of its text's bytes. That is how py3langid calibrates them."""
        cased = (text.lower() if text.isupper() else text for text in texts)
        encoded = [unicodedata.normalize("NFC", text).encode(errors="replace") for text in cased]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        starts = np.cumsum(lengths) - lengths
        stream = np.frombuffer(b"".join(encoded), np.uint8)
        longest_first = np.argsort(-lengths)
        scores = np.empty((len(texts), len(columns)), np.float32)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            block = longest_first[first : first + _TEXTS_AT_ONCE]
            counts, features = self._feature_counts(stream, starts[block], lengths[block])
            scores[block] = counts.log1p() @ self._weights[features[:, None], columns].astype(np.float32)
        return np.asarray(scores / np.sqrt(lengths.clip(1), dtype=np.float32)[:, None])

    def _feature_counts(
        self, stream: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """Sparse [texts, features] counts of the features that occur, and those. Longer texts come first."""
        from scipy.sparse import csr_array

        # All texts take a step of the automaton together, until each ends.
        found = np.full((lengths[0], len(starts)), -1, np.int32)
        states = np.zeros(len(starts), np.uint32)
        for place, going in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
            moves = self._first_move.take(states[:going]) + stream[place:].take(starts[:going])
            states = self._moves.take(moves)
            found[place, :going] = self._feature_of_state.take(states)

        text_bits = np.arange(len(starts), dtype=np.uint32) << _FEATURE_BITS
        pairs, counts = np.unique((found.view(np.uint32) | text_bits)[found >= 0], return_counts=True)
        firsts = np.append(np.searchsorted(pairs, text_bits), len(pairs))
        features = pairs & ((1 << _FEATURE_BITS) - 1)
        occurs = np.bincount(features, minlength=1) > 0
        places = (np.cumsum(occurs) - 1).take(features)
        shape = len(starts), np.count_nonzero(occurs)
        return csr_array((counts.astype(np.float32), places, firsts), shape), np.flatnonzero(occurs)


@cache
def identifier() -> Identifier:
    """It takes half a second to open, so nothing opens it until a text needs it."""
    return Identifier()
