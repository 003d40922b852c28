"""A glossary: finding its terms in a source, and their translations in an output."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from glotfit.data.edits import Edit
from glotfit.tasks.seq2seq.translation.entries import Entry

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_WORD_CHARACTER = rf"[\w--[{_UNSPACED}]]"
# A word, or any other character with its marks. So terms are found in scripts without spaces too.
_TOKEN = regex.compile(rf"(?V1){_WORD_CHARACTER}+|\S\p{{M}}*")
_IN_WORD = regex.compile(rf"(?V1){_WORD_CHARACTER}")


@dataclass(frozen=True)
class Term:
    source: str
    targets: tuple[str, ...]  # any will do, and the first is enforced

    @property
    def is_name(self) -> bool:
        return self.source == self.targets[0]

    @property
    def minds_case(self) -> bool:
        """As Word and IT do, which word and it are not."""
        if self.is_name:
            return not self.source.islower()
        return any(map(str.isupper, self.source[1:])) and not self.source.istitle()

    def is_in(self, translation: str) -> bool:
        """It may have an ending, or end a compound, as Hut does in Hutes and in Strohhut."""
        spelt = _spelt if self.is_name and self.minds_case else _folded
        text = spelt(translation)
        for target in map(spelt, self.targets):
            start = text.find(target)
            while start >= 0:
                end = start + len(target)
                if not (start and _IN_WORD.match(text, start - 1) and _IN_WORD.match(text, end)):
                    return True
                start = text.find(target, end)
        return False


class Occurrence(NamedTuple):
    start: int
    end: int
    term: Term

    def edit(self, text: str) -> Edit:
        """The translation in the term's place, with a capital if only that place gives the term one."""
        target = self.term.targets[0]
        if text[self.start].isupper() and self.term.source.islower() and target.islower():
            target = target[0].upper() + target[1:]
        return Edit(self.start, self.end, target)


class Glossary:
    """For one language pair."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        targets: dict[str, dict[str, None]] = {}
        for entry in entries:
            targets.setdefault(entry.source, {})[entry.target] = None
        self._terms: dict[tuple[str, ...], list[Term]] = {}
        self._longest: dict[str, int] = {}  # in tokens, of the terms that begin with each token
        for source, own in targets.items():
            key = tuple(map(_folded, _TOKEN.findall(source)))
            self._terms.setdefault(key, []).append(Term(source, tuple(own)))
            self._longest[key[0]] = max(len(key), self._longest.get(key[0], 0))

    def find(self, text: str) -> list[Occurrence]:
        """Whole words, from left to right. Of terms that begin at one place, the longest counts."""
        tokens = list(_TOKEN.finditer(text)) if self._terms else []
        keys = [_folded(token[0]) for token in tokens]
        found: list[Occurrence] = []
        for first, key in enumerate(keys):
            start = tokens[first].start()
            if found and start < found[-1].end:
                continue
            for last in reversed(range(first, min(first + self._longest.get(key, 0), len(keys)))):
                end = tokens[last].end()
                if term := self._term(tuple(keys[first : last + 1]), text[start:end]):
                    found.append(Occurrence(start, end, term))
                    break
        return found

    def _term(self, key: tuple[str, ...], written: str) -> Term | None:
        """One that is spelt just so goes before one of another case."""
        terms = self._terms.get(key, [])
        exact = [term for term in terms if _spelt(term.source) == _spelt(written)]
        return next(iter(exact or [term for term in terms if not term.minds_case]), None)


def _spelt(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split())).replace("’", "'")


def _folded(text: str) -> str:
    return _spelt(text).casefold()
