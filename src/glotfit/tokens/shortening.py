"""Shortening a long text before it is tokenized, so that the tokens which are kept stay the same.

No number of characters is enough for every text: a megabyte of spaces may give no token, and the first
tokens of "aaa…" may depend on its length. So each step asks the tokenizer, and assumes nothing of its kind.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

Tokenize = Callable[[str], list[int]]

# Tokens between the last one that is kept and the cut. Cutting a word can change 100 of WordPiece's.
MARGIN_TOKENS = 128
# With fewer characters than this for each token needed, tokenizing the whole text is as quick.
SHORT_TEXT_FACTOR = 32
CHUNK_CHARACTERS = 256
# SentencePiece's longest token. Of this many neighbouring cuts, one falls between two tokens.
LONGEST_TOKEN_CHARACTERS = 16
# It has many divisors, so it holds a whole number of most repeated patterns and of their tokens.
BLOCK_CHARACTERS = 40_320

_UP_TO_LAST_WORD_END = re.compile(r".*\S[ \n]", re.DOTALL)


def shorten(text: str, tokenize: Tokenize, count: int, keep_end: bool = False) -> str:
    """A text whose first `count` tokens are those of `text`, or with `keep_end` its last `count`."""
    if len(text) <= SHORT_TEXT_FACTOR * (count + MARGIN_TOKENS):
        return text
    if not keep_end:
        return _beginning(text, tokenize, count)

    def tokenize_mirrored(mirrored: str) -> list[int]:
        return tokenize(mirrored[::-1])[::-1]

    return _beginning(text[::-1], tokenize_mirrored, count)[::-1]


def _beginning(text: str, tokenize: Tokenize, count: int) -> str:
    """Read on until the first `count` tokens cannot change any more."""
    needed = count + MARGIN_TOKENS
    kept = ""
    next_try = 2 * needed
    for chunk in _chunks_that_matter(text, tokenize):
        kept += chunk
        if len(kept) < next_try:
            continue
        next_try = 2 * len(kept)
        tokens = tokenize(kept)
        if len(tokens) < needed:
            continue

        # What follows the end of a word does not change how that word is split.
        whole_words = _UP_TO_LAST_WORD_END.match(kept)
        if whole_words and len(tokenize(whole_words[0])) >= needed:
            return whole_words[0]

        # The cut falls inside a long word, as in Chinese. It is safe if its exact place makes no difference.
        nearby_cuts = (kept[:-shift] for shift in range(1, LONGEST_TOKEN_CHARACTERS + 1))
        if all(tokenize(nearby)[:count] == tokens[:count] for nearby in nearby_cuts):
            return kept
        if len(kept) > BLOCK_CHARACTERS:
            return _with_fewer_repeats(text, tokenize, count)
    return kept


def _chunks_that_matter(text: str, tokenize: Tokenize) -> Iterator[str]:
    """The text in chunks, less those that add no token: more white space, or more of an unknown word."""
    previous = ""
    idle_characters: set[str] = set()  # known to add no token after `previous`
    for start in range(0, len(text), CHUNK_CHARACTERS):
        chunk = text[start : start + CHUNK_CHARACTERS]
        if idle_characters.issuperset(chunk):
            continue
        if previous and _adds_no_token(previous, chunk, tokenize):
            idle_characters.update(previous, chunk)
            continue
        previous = chunk
        idle_characters = set()
        yield chunk


def _adds_no_token(previous: str, chunk: str, tokenize: Tokenize) -> bool:
    """Whether the chunk only makes a gap or a word longer that is already as long as `previous`."""
    characters = set(previous + chunk)
    has_gaps = any(character.isspace() for character in characters)
    has_words = any(character.isprintable() and not character.isspace() for character in characters)
    if has_gaps and has_words:
        return False
    # The letters around them tell white space, which parts words, from characters that are dropped.
    return tokenize(f"a{previous}{chunk}{previous}a") == tokenize(f"a{previous}a")


def _with_fewer_repeats(text: str, tokenize: Tokenize, count: int) -> str:
    """Drop whole blocks of a word such as "hahaha…", whose first tokens depend on what is left at its end."""
    blocks = (text[start : start + BLOCK_CHARACTERS] for start in range(0, len(text), BLOCK_CHARACTERS))
    runs = [(block, sum(1 for _ in copies)) for block, copies in groupby(blocks)]
    shorter = "".join(block * min(copies, 2) for block, copies in runs)
    longer = "".join(block * min(copies, 3) for block, copies in runs)
    is_worth_trying = len(shorter) + len(longer) < len(text)
    if is_worth_trying and tokenize(shorter)[:count] == tokenize(longer)[:count]:
        return shorter
    return text
