"""How two texts differ in their words. Vectors hardly show another number, a "not" or exchanged names."""

import unicodedata
from collections import Counter
from enum import Enum, auto

import regex
from rapidfuzz.distance import OSA, Indel

# In a script without spaces, each character counts as a word. So does a symbol, such as $ or an emoji.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}\p{{S}}%#]|[\w--[{_UNSPACED}]]+")
_APOSTROPHES = regex.compile(r"['’`´]")
_DIGIT = regex.compile(r"\d")
_NUMBER = regex.compile(r"(?:(?<![\w-])-)?\d+(?:[.,]\d+)*")
_THOUSANDS = regex.compile(r"(?<=(?<!\d)[1-9]\d{0,2}(?:[., ']\d{3}){0,4})[., '](?=\d{3}(?!\d))")
_NEGATIONS = frozenset(
    """
    not no never without cannot cant dont doesnt didnt isnt arent wasnt werent hasnt havent hadnt wont
    wouldnt couldnt shouldnt nicht kein keine keinen nie ohne pas jamais sans nunca sin non mai senza não sem
    niet geen ikke inte ej ei nem değil yok tidak không не нет ні без δεν لا لم لن ليس
    לא नहीं 不 没 沒 未 無 无 안 못
    """.split()  # noqa: SIM905
)
# A letter apart, and no typos.
_OPPOSITES = [{"can", "cant"}, {"ever", "never"}, {"now", "not"}, {"ein", "kein"}, {"eine", "keine"}]
_SHORTEST_WITH_TYPO = 3
_LEAST_SHARED = 0.4
_CONTEXT_WORDS = 2


class Change(Enum):
    """The gravest difference between two texts."""

    SLIGHT = auto()  # words were misspelt, added, dropped or moved
    REWORDED = auto()  # some were replaced by others, which may or may not mean the same
    CONTRARY = auto()  # one text alone has a negation or a numeral, or words have changed places


def numbers(text: str) -> tuple[str, ...]:
    """The text's numbers in order, whatever their digits' script and their separators."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
        text = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], 0)), text)
    if not _DIGIT.search(text):
        return ()
    return tuple(number.replace(",", ".") for number in _NUMBER.findall(_THOUSANDS.sub("", text)))


def words(text: str) -> list[str]:
    """In lower case, without punctuation. A text of punctuation alone is one word."""
    text = unicodedata.normalize("NFKC", _APOSTROPHES.sub("", text)).casefold()
    return _WORD.findall(text) or [text.strip()]


def change(first: list[str], second: list[str]) -> Change:
    """What was done to the words of one text to get those of the other."""
    edits = _edits(first, second)
    dropped = [word for old, _ in edits for word in old]
    added = [word for _, new in edits for word in new]
    moved = Counter(dropped) & Counter(added)
    # Of two texts that share few words, such as translations, only a model can tell.
    if share_words(first, second):
        if _NEGATIONS.isdisjoint(dropped) != _NEGATIONS.isdisjoint(added):
            return Change.CONTRARY
        if _numerals(dropped) != _numerals(added):
            return Change.CONTRARY
        if moved.total() > 1:  # "from A to B" may have become "from B to A"
            return Change.CONTRARY
    return Change.REWORDED if any(old and new for old, new in edits) else Change.SLIGHT


def share_words(first: list[str], second: list[str]) -> bool:
    """Whether so many words are in both texts that these are variants of one wording."""
    shared = Counter(first) & Counter(second)
    return 2 * shared.total() >= _LEAST_SHARED * (len(first) + len(second))


def differing_parts(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    """Both texts without the beginning and the end that they share, but for a little context."""
    start = max(_shared_start(first, second) - _CONTEXT_WORDS, 0)
    first, second = first[start:], second[start:]
    end = max(_shared_start(first[::-1], second[::-1]) - _CONTEXT_WORDS, 0)
    return first[: len(first) - end], second[: len(second) - end]


def gibberish(text: str) -> str:
    """The text with each letter replaced by the next of its script, so that it means nothing."""
    return "".join(map(_next_letter, text))


def _next_letter(character: str) -> str:
    if not character.isalpha():
        return character
    following = (chr(ord(character) + step) for step in range(1, 5))
    return next(filter(str.isalpha, following), character)


def _edits(first: list[str], second: list[str]) -> list[tuple[list[str], list[str]]]:
    """Each stretch of words that differs by more than typos: as it was, and as it is."""
    edits = []
    first_end = second_end = 0
    for first_start, second_start, size in Indel.opcodes(first, second).as_matching_blocks():
        old, new = first[first_end:first_start], second[second_end:second_start]
        first_end, second_end = first_start + size, second_start + size
        if _is_typo("".join(old), "".join(new)):  # a space may be the typo
            continue
        for end in (0, -1):
            while old and new and _is_typo(old[end], new[end]):
                del old[end], new[end]
        if old or new:
            edits.append((old, new))
    return edits


def _is_typo(first: str, second: str) -> bool:
    if first == second:
        return True
    if {first, second} in _OPPOSITES or _numerals(list(first)) != _numerals(list(second)):
        return False
    is_long = max(len(first), len(second)) >= _SHORTEST_WITH_TYPO
    return is_long and OSA.distance(first, second, score_cutoff=1) <= 1


def _numerals(own: list[str]) -> list[str]:
    """Those that are no digits, such as Chinese ones."""
    return [word for word in own if word.isnumeric() and not word.isdecimal()]


def _shared_start(first: list[str], second: list[str]) -> int:
    pairs = zip(first, second, strict=False)
    return next(
        (place for place, (one, other) in enumerate(pairs) if one != other), min(len(first), len(second))
    )
