"""Which pieces of a vocabulary the user's languages need."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from glotfit.data import Row
from glotfit.tasks.base import windows

# A script is a language's if it has this share of its letters. Rarer ones keep only the pieces seen.
LEAST_SCRIPT_SHARE = 0.005
# Of the unseen pieces in the user's scripts, the commonest quarter stays, so new words split much as before.
MOST_UNSEEN = 20_000
_PREFIXES = ("▁", "##")


@cache
def script(character: str) -> str | None:
    """None for what every script uses: digits, punctuation, symbols and combining accents."""
    words = unicodedata.name(character, "").replace("-", " ").split()
    name = next((word for word in words if word not in ("FULLWIDTH", "HALFWIDTH")), None)
    is_letter = unicodedata.category(character)[0] in "LM"
    if not is_letter or name in ("COMBINING", "MODIFIER", "VARIATION", "FEMININE", "MASCULINE", "MICRO"):
        return None
    return "CJK" if name == "IDEOGRAPHIC" else name


@dataclass
class Usage:
    ids: set[int] = field(default_factory=set)
    characters: set[str] = field(default_factory=set)
    scripts: set[str | None] = field(default_factory=lambda: {None})


def usage(rows: Iterable[Row], tokenizer: Any, extra: list[str], two_sided: bool) -> Usage:
    """`extra` are prompts and prefixes. A `two_sided` tokenizer splits targets in a way of its own."""
    found, by_lang = Usage(), defaultdict[str, Counter[str]](Counter)

    def note(texts: list[str], side: str = "text") -> None:
        for ids in tokenizer(**{side: texts}, return_attention_mask=False)["input_ids"] if texts else ():
            found.ids.update(ids)

    note(extra)
    for window in windows(rows):
        note([row.text for row in window])
        note(
            [text for row in window for text in (*row.targets, *row.negatives)],
            "text_target" if two_sided else "text",
        )
        for row in window:
            by_lang[row.lang].update(row.text)
            by_lang[row.target_lang].update("".join(row.targets))
    for counts in by_lang.values():
        letters = Counter[str]()
        for character, count in counts.items():
            # A tokenizer may lower the case, or take accents and syllables apart.
            found.characters.update(character, character.lower(), unicodedata.normalize("NFKD", character))
            letters[script(character) or ""] += count * bool(script(character))
        found.scripts |= {
            name for name, count in letters.items() if count >= max(1, LEAST_SCRIPT_SHARE * letters.total())
        }
    return found


def needed(pieces: dict[int, str], used: Usage, of_bytes: bool) -> set[int]:
    """`pieces` is by id, the commonest first. Pieces `of_bytes` spell text in 256 stand-in characters."""
    kept, unseen = set(), []
    for position, piece in pieces.items():
        bare = next((piece[len(mark) :] for mark in _PREFIXES if piece.startswith(mark)), piece)
        is_single = len(bare) <= 1 and (of_bytes or not bare or script(bare) in used.scripts)
        if position in used.ids or is_single or piece.startswith("<0x"):
            kept.add(position)
        elif of_bytes or used.characters.issuperset(bare):
            unseen.append(position)
    return kept | set(unseen[: min(len(unseen) // 4, MOST_UNSEEN)])
