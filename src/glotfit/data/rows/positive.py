"""Which of two classes is the positive one: that whose probability is a model's one number."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glotfit.data.columns.names import folded, words
from glotfit.data.formats.table import as_number
from glotfit.data.rows.spellings import NO, YES

_POSITIVE = (YES - {"1"}) | words(
    "pos positive positiv positif positivo positiva spam toxic hate hateful offensive abusive fraud "
    "fraudulent scam phishing malicious fake anomaly relevant duplicate paraphrase match entailment"
)
_NEGATIVE = NO | words(
    "neg negative negativ négatif negativo negativa none normal neutral ham clean benign ok other not "
    "legit legitimate genuine safe harmless"
)
_NEGATIONS = words("not non no nicht kein keine pas não не")
_NEGATING_PREFIXES = ("non", "not", "un", "in", "im", "il", "ir", "dis", "mis", "ab")
_SHORTEST_STEM = 4
# A class that is so many times rarer than the other is the one to be found. Else its rarity may be chance.
_CLEARLY_RARER = 3


@dataclass(frozen=True)
class Positive:
    """The positive class and why it is. One that is `in_doubt` is only a guess."""

    label: str
    reason: str
    in_doubt: bool = False


def by_names(pair: Sequence[str], column: str) -> Positive | None:
    """What the two labels' own words tell, or the name of their column."""
    by_words = _by_number(pair) or _by_words(pair)
    by_column = _by_column(pair, column)
    if by_column and by_column != by_words:
        return Positive(by_column, "by the column's name")
    return Positive(by_words, "by the labels' words") if by_words else None


def in_training(pair: Sequence[str], column: str, counts: Mapping[str, int], has_codes: bool) -> Positive:
    """The positive class of training data. `pair` is in the order of any numbers or codes."""
    named = by_names(pair, column)
    if has_codes:
        disagrees = named is not None and named.label != pair[1]
        return Positive(pair[1], "by its number in the data", in_doubt=disagrees)
    if named:
        return named
    if None not in map(as_number, pair):
        return Positive(pair[1], "as the higher number", in_doubt=True)
    common, rare = sorted(pair, key=lambda name: -counts[name])
    if counts[common] == counts[rare]:
        return Positive(rare, "as the last in the alphabet", in_doubt=True)
    return Positive(rare, "as the rarer class", in_doubt=counts[common] < _CLEARLY_RARER * counts[rare])


def _by_number(pair: Sequence[str]) -> str | None:
    """The one above zero, if the other is not: of 0 and 1, of -1 and 1, or of LABEL_0 and LABEL_1."""
    prefix = pair[0].rstrip("0123456789.,+-")
    numbers = {as_number(name.removeprefix(prefix)): name for name in pair}
    above_zero = [name for number, name in numbers.items() if number and number > 0]
    return above_zero[0] if None not in numbers and len(above_zero) == 1 else None


def _by_words(pair: Sequence[str]) -> str | None:
    first, second = map(folded, pair)
    lead = _leaning(second, first) - _leaning(first, second)
    return pair[lead > 0] if lead else None


def _leaning(word: str, other: str) -> int:
    """Above zero if `word` sounds like the positive one of the two, and below if like the negative one."""
    start, _, rest = word.partition("_")
    if any(word == prefix + other for prefix in _NEGATING_PREFIXES):
        return 2 if other in _NEGATIVE else -2  # `unsafe` is what one looks for, and `unrelated` is not.
    if rest and start in _NEGATIONS:
        return 2 if rest in _NEGATIVE else -2
    return (word in _POSITIVE) - (word in _NEGATIVE)


def _by_column(pair: Sequence[str], column: str) -> str | None:
    """`fraud` in a column `is_fraud`, and `churned` in `churn`. A column `not_spam` names the other one."""
    asked = set(folded(column).split("_"))
    label_words = {name: set(re.findall("[^_]+", folded(name))) for name in pair}
    named = [
        name
        for name, own in label_words.items()
        if own - _NEGATIONS and all(_is_in(word, asked) for word in own)
    ]
    if len(named) == 2:  # `not_spam` holds `spam`, while `spam_or_ham` tells nothing.
        named = [name for name in named if any(label_words[name] > own for own in label_words.values())]
    if not named:
        return None
    is_negated = (asked - label_words[named[0]]) & _NEGATIONS
    return next(name for name in pair if name != named[0]) if is_negated else named[0]


def _is_in(word: str, others: set[str]) -> bool:
    """Whether the word is among the others, perhaps with another ending."""
    for other in others:
        stem, longer = sorted((word, other), key=len)
        if stem == longer or (len(stem) >= _SHORTEST_STEM and longer.startswith(stem)):
            return True
    return False
