"""Tells which spellings are one label: `Spam` and `spam`, or `yes` and `Y`."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from glotfit.data.columns.names import words

_ABBREVIATIONS = {"pos": "positive", "neg": "negative", "neu": "neutral"}
# Each way to answer: its words for no, and for yes.
_ANSWERS = [
    (words(no), words(yes))
    for no, yes in [
        ("0", "1"),
        ("false f", "true t"),
        ("no n", "yes y"),
        ("nein", "ja"),
        ("nee nej", "ja"),
        ("non", "oui"),
        ("no", "si sí sì"),
        ("não", "sim"),
        ("nie", "tak"),
        ("hayır", "evet"),
        ("нет", "да"),
        ("falsch", "wahr"),
        ("faux", "vrai"),
        ("否", "是"),
        ("いいえ", "はい"),
        ("لا", "نعم"),
    ]
]
NO = frozenset().union(*(no for no, _ in _ANSWERS))
YES = frozenset().union(*(yes for _, yes in _ANSWERS))


def loosely(label: str) -> str:
    """A label without its case or a final stop, and with a space wherever its words are joined."""
    folded = unicodedata.normalize("NFKC", label).casefold().strip()
    spaced = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", folded)  # `-1` keeps its sign.
    bare = re.sub(r"(?<=\w)[.,;]$", "", spaced)
    return _ABBREVIATIONS.get(bare, bare)


def truth(label: str) -> bool | None:
    """Whether a label says yes or no, if it says either."""
    word = loosely(label)
    return word in YES if word in YES or word in NO else None


def are_answers(labels: Collection[str]) -> bool:
    """Whether each label is a yes or a no with its opposite among them, as `N` beside `T` and `F` is not."""
    present = set(map(loosely, labels))
    paired = [no | yes for no, yes in _ANSWERS if no & present and yes & present]
    return bool(present) and present <= frozenset().union(*paired)


def has_variants(labels: Collection[str]) -> bool:
    return len(set(map(loosely, labels))) < len(labels) or (len(labels) > 2 and are_answers(labels))


def usual_spellings(counts: Mapping[str, int]) -> list[str]:
    """The commonest spelling of each label. Yes and no are said as the first row says them."""
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: -counts[label]):
        usual.setdefault(loosely(label), label)
    if not are_answers(counts):
        return list(usual.values())
    seen = list(dict.fromkeys(map(loosely, counts)))
    way = next((no, yes) for no, yes in _ANSWERS if seen[0] in no | yes and no & {*seen} and yes & {*seen})
    return [usual[next(word for word in seen if word in side)] for side in way]
