"""The `&` or `_` that underlines a letter of a menu's label. A model reads the label without it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from glotfit.data.placeholders import find_placeholders

_MOST_WORDS = 6
_LONGEST_LABEL = 80
# A whole word of letters with one mark inside it, or before it.
_MARKED_WORD = re.compile(r"(?<![^\s(/-])([^\W\d_]*+)([&_])([^\W\d_]++)(?=[:,?!)…]?(?:\s|$)|\.\.\.|[-/])")
_SENTENCE_END = re.compile(r"(?<!\.)\.\s*$")
_WORD = re.compile(r"[^\W\d_]+")


class AccessKey(NamedTuple):
    label: str  # without the mark
    mark: str
    letter: str
    doubtful_word: str = ""  # such as gar_den, which may as well be a name from a program

    def put_into(self, translation: str) -> str:
        """Before the same letter if it has that, and else before its first that a keyboard has."""
        inside = {at for each in find_placeholders(translation) for at in range(each.start, each.end)}
        places = [at for at, letter in enumerate(translation) if letter.isalpha() and at not in inside]
        same = [at for at in places if translation[at].lower() == self.letter.lower()]
        typed = [at for at in places if translation[at].isascii()]
        cased = [at for at in places if translation[at].lower() != translation[at].upper()]
        if choices := same or typed or cased:
            return translation[: choices[0]] + self.mark + translation[choices[0] :]
        # Chinese, Japanese and Korean menus add the source's letter in brackets.
        words = translation.rstrip(".…:： ")
        return f"{words}({self.mark}{self.letter.upper()}){translation[len(words) :]}"


def access_keys(texts: Sequence[str]) -> list[AccessKey | None]:
    """For each text of a file. Its other texts show whether an underscore is a key or part of a name."""
    marked = [_marked_word(text) for text in texts]
    uses_underscores = any(word and word[2] == "_" and _is_surely_key(word) for word in marked)
    words = set(_WORD.findall(" ".join(texts).lower())) if uses_underscores else set()
    keys: list[AccessKey | None] = []
    for text, word in zip(texts, marked, strict=True):
        if word is None or not (_is_surely_key(word) or (word[2] == "_" and uses_underscores)):
            keys.append(None)
            continue
        is_sure = _is_surely_key(word) or not word[1] or word[1] + word[3] in words
        label = text[: word.start(2)] + text[word.end(2) :]
        keys.append(AccessKey(label, word[2], word[3][0], "" if is_sure else word[0]))
    return keys


def _marked_word(text: str) -> re.Match[str] | None:
    if len(text) > _LONGEST_LABEL or len(text.split()) > _MOST_WORDS or _SENTENCE_END.search(text):
        return None
    words = list(_MARKED_WORD.finditer(text))
    if len(words) != 1:
        return None
    (word,) = words
    is_abbreviation = word[1] and not word[3].islower()  # Q&A, or MAX_SIZE
    is_inside = any(each.start <= word.start(2) < each.end for each in find_placeholders(text))
    return None if is_abbreviation or is_inside else word


def _is_surely_key(word: re.Match[str]) -> bool:
    letters = word[1] + word[3]
    if word[2] == "&":
        return not word[1] or len(letters) > 3 or letters.istitle()
    return letters.istitle() or letters == "OK"
