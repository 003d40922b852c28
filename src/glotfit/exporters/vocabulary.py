"""Which pieces of a vocabulary the user's languages need."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from glotfit.data import Row
from glotfit.models.trimmed import script
from glotfit.predictor import row_blocks
from glotfit.tokens import encode

# A script is a language's if it has this share of its letters. Rarer ones keep only the pieces seen.
LEAST_SCRIPT_SHARE = 0.005
# Of the unseen pieces in the user's scripts, the commonest quarter stays, so new words split much as before.
MOST_UNSEEN = 20_000
# A text counts far beyond what a model reads of it, as its later words show what new texts will hold.
MOST_TOKENS = 100_000
_WORD_PREFIXES = ("▁", "##")


@dataclass
class Usage:
    """What the data uses."""

    ids: set[int] = field(default_factory=set)
    characters: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)


def token_ids(tokenizer: Any, texts: Sequence[str], side: str = "text") -> list[list[int]]:
    """Each text's ids, with special tokens."""
    ids, _ = encode(tokenizer, texts, MOST_TOKENS, side)
    return ids


def find_usage(rows: Iterable[Row], tokenizer: Any, prompts: Sequence[str], target_side: str) -> Usage:
    """`target_side` is "text_target" for a tokenizer that splits targets in a way of its own."""
    usage = Usage()
    usage.ids.update(*token_ids(tokenizer, prompts))
    characters_by_lang: dict[str, Counter[str]] = defaultdict(Counter)
    for block in row_blocks(rows):
        targets = [text for row in block for text in (*row.targets, *row.negatives)]
        usage.ids.update(*token_ids(tokenizer, [text for row in block for text in row.texts]))
        usage.ids.update(*token_ids(tokenizer, targets, target_side))
        for row in block:
            characters_by_lang[row.lang].update("".join(row.texts))
            characters_by_lang[row.target_lang].update("".join(row.targets))
    for counts in characters_by_lang.values():
        usage.scripts |= _common_scripts(counts)
        for character in counts:
            # A tokenizer may lower the case, or take accents and syllables apart.
            usage.characters.update(character, character.lower(), unicodedata.normalize("NFKD", character))
    return usage


def _common_scripts(character_counts: Counter[str]) -> set[str]:
    letters: Counter[str] = Counter()
    for character, count in character_counts.items():
        if name := script(character):
            letters[name] += count
    return {name for name, count in letters.items() if count >= LEAST_SCRIPT_SHARE * letters.total()}


def needed_ids(pieces: dict[int, str], usage: Usage, byte_level: bool) -> set[int]:
    """`pieces` is by id, the commonest first. `byte_level` pieces spell text in 256 stand-in characters."""
    kept = set()
    unseen = []
    for piece_id, piece in pieces.items():
        text = _without_prefix(piece)
        is_byte_fallback = piece.startswith("<0x")
        if piece_id in usage.ids or is_byte_fallback or _is_needed_character(text, usage, byte_level):
            kept.add(piece_id)
        elif byte_level or usage.characters.issuperset(text):
            unseen.append(piece_id)
    return kept | set(unseen[: min(len(unseen) // 4, MOST_UNSEEN)])


def _without_prefix(piece: str) -> str:
    for prefix in _WORD_PREFIXES:
        if piece.startswith(prefix):
            return piece.removeprefix(prefix)
    return piece


def _is_needed_character(text: str, usage: Usage, byte_level: bool) -> bool:
    """With these, a new word in the data's scripts can still be spelt."""
    if len(text) > 1:
        return False
    if byte_level or not text:
        return True
    return script(text) is None or script(text) in usage.scripts
