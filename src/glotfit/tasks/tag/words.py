"""The words of a text, as offsets. A model tags these, whether or not the data came in tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

Bounds = tuple[int, int]  # the first character, and the one after the last

# Where no space shows the end of a name, each character is a word. A Korean name runs on into its particle.
_IDEOGRAPHS = r"\p{Han}\p{Hiragana}"
_SYLLABLES = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Hangul}"
_KATAKANA = r"\p{Katakana}ー"
_WORD = regex.compile(
    rf"(?V1)(?:(?=[{_KATAKANA}])\X)+"
    rf"|(?:(?=[[\p{{L}}\p{{N}}]--[{_IDEOGRAPHS}{_SYLLABLES}{_KATAKANA}]])\X|\xad)+"
    r"|(?=[^\s\p{Cc}\p{Cf}])\X"
)
_SYLLABLE = regex.compile(f"[{_SYLLABLES}]")
_SPACELESS = regex.compile(rf"(?V1)[[{_IDEOGRAPHS}{_SYLLABLES}{_KATAKANA}、-〿！-｠]--\p{{Hangul}}]")


def split_words(text: str) -> list[Bounds]:
    """Runs of letters and digits, and each other sign. An emoji, or a letter with its marks, stays whole."""
    return [match.span() for match in _WORD.finditer(text)]


def locate(tokens: Sequence[str], text: str | None) -> tuple[str, list[Bounds]]:
    """A text with the place of each token. That is `text` if it holds just these, and else their join."""
    if text is not None and (bounds := _places_in(text, tokens)):
        return text, bounds
    parts: list[str] = []
    bounds = []
    end = 0
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if previous and not (_SPACELESS.match(previous[-1]) and _SPACELESS.match(token)):
            parts.append(" ")
            end += 1
        parts.append(token)
        bounds.append((end, end + len(token)))
        end += len(token)
    return "".join(parts), bounds


def _places_in(text: str, tokens: Sequence[str]) -> list[Bounds] | None:
    bounds = []
    end = 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0 or text[end:start].strip():
            return None
        end = start + len(token)
        bounds.append((start, end))
    return None if text[end:].strip() else bounds


@dataclass(frozen=True)
class Words:
    """A text as a model reads it. A given token, such as `U.S.`, may be several words."""

    text: str
    starts: np.ndarray  # [words]
    ends: np.ndarray  # [words]
    # [words]: whether a word belongs to the same given token as the one before, so that no span parts them.
    joined: np.ndarray
    tokens: Sequence[Bounds] | None  # if the data came in tokens

    @classmethod
    def of(cls, text: str, tokens: Sequence[Bounds] | None = None) -> "Words":
        bounds = []
        joined = []
        for start, end in [(0, len(text))] if tokens is None else tokens:
            inside = split_words(text[start:end])
            bounds += [(start + first, start + last) for first, last in inside]
            joined += [tokens is not None and position > 0 for position in range(len(inside))]
        starts, ends = np.array(bounds, np.int64).reshape(-1, 2).T
        return cls(text, starts, ends, np.array(joined, bool), tokens)

    def __len__(self) -> int:
        return len(self.starts)

    def bounds(self) -> list[Bounds]:
        return list(zip(self.starts.tolist(), self.ends.tolist(), strict=True))

    def is_inner_syllable(self, word: int) -> bool:
        """Whether a word is only a letter or a syllable that follows another of its kind."""
        start = int(self.starts[word])
        return bool(start and _SYLLABLE.match(self.text, start) and _SYLLABLE.match(self.text, start - 1))
