"""What is not words: symbols, numbers and code-like tokens. A translation has the same ones as its source.

Unlike a placeholder, the model reads a literal as it stands, and gets a marker for it only after losing it.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import regex

from glotfit.data.placeholders import Placeholder
from glotfit.tasks.seq2seq.outputs import letter_of

# Every sign but the punctuation of prose, which differs from one language to the next.
_SYMBOL = r"[[\p{S}\p{Co}\#%&*@\\_\[\]{}§¶†‡‰•※]--[\ufffc\ufff9´]]"
_PART = r"[A-Za-z0-9_]"
_IN_TOKEN = regex.compile(_PART)
_CODE = rf"""
    (?:[~.]{{0,2}}/|[\#@$.\\]|--?(?=[A-Za-z]))?{_PART}++
    (?:(?:[-./\\:=@\#$%^*+~<>?&]{{1,3}}+{_PART}++|\((?:[\w.]*+(?:,[ ]?[\w.]++)*+)\)|\[\w*+\]))*+
    (?:\+\+|\#|/(?!\S))?
"""
# What tells a token of code from a word such as well-known, and/or, e.g. or file(s).
_SIGN_OF_CODE = regex.compile(
    r"""
    [_\\=@\#^~<>\[] | [A-Za-z]\+ | \$[A-Za-z] | ^\$\d$ | ^(?:~|\.*)/ | ^[.-]-?[A-Za-z] | :: | \w\?\w
    | [A-Za-z]{2}\((?!(?:e?[nrs]|e|[ao]s?|ies|in|(?:in)?nen)\))  # a call, and not an ending
    | [A-Za-z]\w*+/[\w.-]++/                              # a path
    | \w\.[a-z]{2} | [A-Za-z]{2}\.[a-z](?!\w)             # a file's or a module's name
    | [a-z][A-Z] | [A-Za-z]\d | ^0x | \d\.\d++\.\d++(?<!\.000)$(?<!\.\d{3})  # camelCase, utf8 and versions
    """,
    regex.VERBOSE,
)
_CANDIDATE = regex.compile(rf"(?<![\p{{Latin}}\p{{M}}0-9_.]){_CODE}(?![\p{{Latin}}\p{{M}}])", regex.VERBOSE)
# With the punctuation that makes one operator or smiley of it, as in != and :-).
_SYMBOLS = regex.compile(
    rf"(?V1)(?:!(?==)|:(?==)|-{{1,2}}(?=>))?{_SYMBOL}(?:{_SYMBOL}|\p{{M}}|(?<=<)-)*+"
    r"|(?<!\S)(?:/++|[:;]-?[()])(?!\S)|::++"
)
_NUMBER = regex.compile(r"\d++(?:[.,:/\u066b\u066c\u00a0\u202f]\d++)*+")
_THOUSANDS = regex.compile(r"(?<=\d)[.,'’ \u066c\u00a0\u202f](?=\d{3}(?!\d))")
_DIGIT = regex.compile(r"\d")
_DIGITS = regex.compile(r"\d+")
_MONTH = regex.compile(r"\d{1,2} ?[月월]|(?i:tháng) \d{1,2}")  # in languages that number them
_MYRIADS = regex.compile(r"\d ?[万萬亿億만억]")
_TWELVE_HOURS = regex.compile(r"(?i)\d ?p\.?m\b")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_CAPITALS_MAY_DIFFER = regex.compile(r"[A-Za-z]+\d+")  # as between mp3 and MP3
# A statement, an assignment, a shell's prompt, or a definition.
_LINE_OF_CODE = regex.compile(
    r"""
    ^(?=.*(?:=|\w\(|\ from\ ['"]|\w\.[a-z_]{2})).*;$
    | ^(?:(?:export|const|let|var)\ )*+[A-Za-z_][\w.]*+\ ?[:+]?=\ ?(?:[\d'"\[(]|[\w.]++\()[^\ ]*+$
    | ^(?:\$|>>>)\ [a-z] | ^\#(?:include|define|!)
    | ^from\ [\w.]++\ import\ \w | ^(?:def|class|function)\ \w++\(
    """,
    regex.VERBOSE,
)


def is_code(line: str) -> bool:
    return _LINE_OF_CODE.search(line) is not None


def find_literals(text: str, lang: str) -> list[Placeholder]:
    """In their order, and none inside another. `lang` is the text's language."""
    found: list[Placeholder] = []
    for start, end in sorted(_places(text, lang), key=lambda place: (place[0], -place[1])):
        if found and start <= found[-1].end:
            start, end = found[-1].start, max(end, found.pop().end)
        found.append(Placeholder(start, end, text[start:end]))
    return found


def _places(text: str, lang: str) -> Iterator[tuple[int, int]]:
    for match in (*_tokens(text, lang), *_SYMBOLS.finditer(text), *_NUMBER.finditer(text)):
        yield match.span()


def _tokens(text: str, lang: str) -> list[regex.Match[str]]:
    """The code-like ones, and names in another script than the language's."""
    tokens = [token for token in _CANDIDATE.finditer(text) if _SIGN_OF_CODE.search(token[0])]
    own_letter = letter_of(lang)
    if own_letter and not text.isascii() and own_letter.search(text):
        tokens += [word for word in _LETTERS.finditer(text) if not own_letter.search(word[0])]
    return tokens


def are_kept(source: str, output: str, lang: str) -> bool:
    """Whether the output has the literals of its source, whose language is `lang`, and no others."""
    if Counter(_SYMBOLS.findall(source)) != Counter(_SYMBOLS.findall(output)):
        return False
    tokens = {token[0] for token in _tokens(source, lang)}
    if any(_count(token, output) != _count(token, source) for token in tokens):
        return False
    return _same_numbers(source, output)


def _count(token: str, text: str) -> tuple[int, int]:
    """How often it occurs, and how often by itself or in a compound such as config.json-Datei."""
    if _CAPITALS_MAY_DIFFER.fullmatch(token):
        text = text.replace(token.upper(), token)
    around = pairwise(f" {text} ".split(token))
    is_whole = [not _IN_TOKEN.search(before[-1:] + after[:1]) for before, after in around]
    return len(is_whole), sum(is_whole)


def _same_numbers(source: str, output: str) -> bool:
    """Each language has its digits and separators, and some write 3 pm as 15, or 3 million as 300万."""
    both = f"{source}\n{output}"
    if not _DIGITS.search(both):
        return True

    counts_myriads = bool(_MYRIADS.search(both))
    has_twelve_hours = bool(_TWELVE_HOURS.search(both))
    numbers = partial(_numbers, counts_myriads=counts_myriads, has_twelve_hours=has_twelve_hours)
    # The other text may have a month's name for its number.
    lost = numbers(_MONTH.sub(" ", source)) - numbers(output)
    added = numbers(_MONTH.sub(" ", output)) - numbers(source)
    return not lost and not added


def _numbers(text: str, counts_myriads: bool, has_twelve_hours: bool) -> Counter[str]:
    text = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], 0)), text)
    if counts_myriads:  # only the significant digits are the same
        return Counter("".join(_DIGIT.findall(number)).strip("0") for number in _NUMBER.findall(text))
    found = [digits.lstrip("0") or "0" for digits in _DIGITS.findall(_THOUSANDS.sub("", text))]
    if has_twelve_hours:
        found = [str(int(number) % 12) if len(number) <= 2 else number for number in found]
    return Counter(found)


def added_characters(source: str, output: str) -> set[str]:
    """The symbols and digits that a second search is to do without."""
    added = set("".join(_SYMBOLS.findall(output))) - set(source)
    if not _DIGITS.search(source) and (digits := _DIGITS.findall(output)):
        added.update("0123456789", *digits)
    return added
