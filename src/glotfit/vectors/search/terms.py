"""The terms that keyword search matches. They need no dictionary, no stemmer and no model.

A word gives itself and its character 4-grams, which match its other forms and the compounds that hold it.
Chinese, Japanese and Korean give characters and pairs of them. A code such as E-4012 gives itself too.
"""

import unicodedata
from itertools import groupby

import regex

_GRAM = 4
_LEAST_CODE = 4  # characters
_LEAST_NUMERIC_CODE = 5  # digits: fewer are a year or an amount
_MOST_WORDS_OF_A_BARE_NAME = 3
# Before a term that is no n-gram.
_WORD = "="
NUMBER = "+"
CODE = "#"

_SYLLABIC = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORDS = regex.compile(
    rf"(?V1)(?P<syllables>[{_SYLLABIC}]+)|(?P<number>\d+)|(?P<word>[\p{{L}}\p{{M}}--[{_SYLLABIC}]]+)"
)
_PART = rf"[\p{{L}}\d--[{_SYLLABIC}{_UNSPACED}]]++"
_JOINED = regex.compile(rf"(?V1){_PART}(?:[\p{{Pd}}_./:]{_PART})*+")
_CAPITAL = regex.compile(r"\p{P}*+\p{Lu}")
_JOINER = regex.compile(r"[^\p{L}\d]")
_DIGIT = regex.compile(r"\d")
_QUANTITY = regex.compile(r"\d{1,4}(?:\p{Pd}\p{L}+|\p{L}{1,3})|\d+\.\d+")  # 19th, 1990s, 24-hour, 3.14159
# Writers leave these out at will: accents, and the vowel signs of Hebrew and Arabic.
_OPTIONAL_MARKS = regex.compile("[\u0300-\u036f\u0591-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670]")
_INVISIBLE = regex.compile("[\u00ad\u200d\u2060\ufeff]")
_PIECE_CHARACTERS = 2000  # normalised at once, as a run of marks takes quadratic time


def terms_of(token: str) -> list[str]:
    """Of a run of characters between spaces. A term that occurs twice is there twice."""
    token = _normalized("NFKC", _INVISIBLE.sub("", token)).casefold()
    terms = []
    for syllables, number, word in _WORDS.findall(token):
        if syllables:
            terms += [*syllables, *_grams(syllables, 2)]
        elif number:
            terms.append(NUMBER + _in_ascii_digits(number))
        else:
            terms += _word_terms(word)
    if _DIGIT.search(token):
        terms += _codes(token)
    return terms


def names_in(query: str) -> list[list[str]]:
    """The tokens of what may be a name: a very short query as a whole, and each run of capitalised words."""
    tokens = query.split()
    names = [tokens] if len(tokens) <= _MOST_WORDS_OF_A_BARE_NAME else []
    is_sentence = query.rstrip().endswith(("?", ".", "!"))  # whose first capital says nothing
    for is_capitalised, group in groupby(tokens[is_sentence:], lambda token: bool(_CAPITAL.match(token))):
        if is_capitalised and len(run := list(group)) > 1 and run not in names:
            names.append(run)
    return names


def _word_terms(word: str) -> list[str]:
    bare = word if word.isascii() else _normalized("NFC", _OPTIONAL_MARKS.sub("", _normalized("NFD", word)))
    terms = [_WORD + form for form in dict.fromkeys([word, bare])]
    return terms + _grams(f" {bare} ", _GRAM) if len(bare) >= _GRAM else terms


def _codes(token: str) -> list[str]:
    """Without their punctuation, so that E4012 finds E-4012."""
    codes = []
    for joined in _JOINED.findall(token):
        code = _JOINER.sub("", joined)
        least = _LEAST_NUMERIC_CODE if code.isdecimal() else _LEAST_CODE
        if len(code) >= least and _DIGIT.search(code) and not _QUANTITY.fullmatch(joined):
            codes.append(CODE + _in_ascii_digits(code))
    return codes


def _grams(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]


def _in_ascii_digits(text: str) -> str:
    return text if text.isascii() else "".join(str(unicodedata.decimal(each, each)) for each in text)


def _normalized(form: str, text: str) -> str:
    pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
    return "".join(unicodedata.normalize(form, piece) for piece in pieces)  # type: ignore[arg-type]
