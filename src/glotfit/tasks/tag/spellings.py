"""How a file spells its tags. `b_per`, `PER.B`, `START-PER` and `BPER` become B-PER, and `0` becomes O."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from glotfit.tasks.tag.spans import OUTSIDE, split_tag

Sentences = Sequence[Sequence[str]]
# A tag's affix and its type, or None if it has not both.
Split = Callable[[str], tuple[str, str] | None]

_LETTERS = {letter: letter for letter in "BIESLUM"} | {"W": "S"}
_BEFORE = re.compile(r"([^\W_]+)[\W_]+(.+)", re.DOTALL)
_AFTER = re.compile(r"(.*[^\W_])[\W_]+([^\W_]+)\W?", re.DOTALL)
_STACKED = re.compile(r"\s*[|+;,#]\s*")
# Beside an O, these say that nobody has tagged the token.
_MISSING = ("", "-", "_", "?")
_MOST_AFFIXES = 4  # for a span's beginning, its inside and its end, and for a span of one token
_NEARLY_ALL = 0.9


def _matching(pattern: re.Pattern[str], affix: int, label: int) -> Split:
    return lambda tag: (match[affix], match[label]) if (match := pattern.fullmatch(tag)) else None


_BY_SEPARATOR = (_matching(_BEFORE, 1, 2), _matching(_AFTER, 2, 1))
_BY_POSITION = (_matching(re.compile("(.)(.+)"), 1, 2), _matching(re.compile("(.+)(.)"), 2, 1))


def _by_letter(tag: str) -> str | None:
    """The usual spelling of a tag whose affix is one of the usual letters."""
    if split_tag(tag)[0] not in ("", OUTSIDE):
        return tag
    if tag.upper() in _LETTERS:
        return _LETTERS[tag.upper()]
    for split in _BY_SEPARATOR:
        if (parts := split(tag)) and parts[0].upper() in _LETTERS:
            return f"{_LETTERS[parts[0].upper()]}-{parts[1]}"
    return None


@dataclass
class TagSpelling:
    """By default, tags stay as they are."""

    outside: str = OUTSIDE
    respell: Callable[[str], str | None] | None = None  # for a scheme: gives None for a tag that is not of it
    _known: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def usual(self, tag: str) -> tuple[str, ...]:
        """Several if they are stacked, as in `I-LOC|B-CITY`."""
        if tag not in self._known:
            parts = [self._usual(part) for part in _STACKED.split(tag)] if self.respell else [None]
            self._known[tag] = tuple(filter(None, parts)) if all(parts) else (self._usual(tag) or tag,)
        return self._known[tag]

    def _usual(self, tag: str) -> str | None:
        if tag in (OUTSIDE, self.outside) or (self.respell and tag == "o"):
            return OUTSIDE
        return self.respell(tag) if self.respell else None

    def layers(self, tags: Sequence[str]) -> list[list[str]]:
        """One sequence of tags, or several of which none has a span within another."""
        stacks = [self.usual(tag) for tag in tags]
        depth = max(map(len, stacks), default=1)
        if depth == 1:
            return [[stack[0] for stack in stacks]]
        placed = [[OUTSIDE] * depth]
        for stack in stacks:
            placed.append(_beside(placed[-1], stack))
        return [list(layer) for layer in zip(*placed[1:], strict=True)]


def _beside(before: list[str], stack: Iterable[str]) -> list[str]:
    """A token's tags, each in the layer of the span that it continues, or else in a vacant one."""
    placed = [OUTSIDE] * len(before)
    for tag in sorted(stack, key=lambda tag: split_tag(tag)[0] not in ("I", "E")):
        vacant = [layer for layer, own in enumerate(placed) if own == OUTSIDE]
        same_type = [layer for layer in vacant if split_tag(before[layer])[1] == split_tag(tag)[1]]
        placed[(same_type or vacant)[0]] = tag
    return placed


def find_spelling(sentences: Sentences) -> TagSpelling:
    counts = Counter(tag for tags in sentences for tag in tags)
    if OUTSIDE in counts:
        for tag in _MISSING:
            del counts[tag]
    lettered = {tag: usual for tag in counts if (usual := _by_letter(tag))}
    outside = next((tag for tag, _ in counts.most_common() if tag not in lettered), OUTSIDE)
    inside = counts.total() - counts[outside] - (outside != OUTSIDE) * counts[OUTSIDE]

    # Parts of speech may be single letters too, but then they are not nearly all of the tags.
    marked = sum(counts[tag] for tag in lettered)
    has_bounds = any(split_tag(usual)[0] in ("B", "I") for usual in lettered.values())
    if has_bounds and marked >= _NEARLY_ALL * inside:
        return TagSpelling(outside, _by_letter)
    if outside == OUTSIDE and 2 * sum(counts[tag] for tag in lettered if len(tag) > 1) > inside:
        return TagSpelling(outside, _by_letter)
    if all(map(str.isdigit, counts)):
        return TagSpelling()
    for split in (*_BY_SEPARATOR, *_BY_POSITION):
        if respell := _by_order(sentences, split, outside):
            return TagSpelling(outside, respell)
    is_outside = outside in ("o", "0") and 2 * counts[outside] >= counts.total()
    return TagSpelling(outside) if is_outside else TagSpelling()


def _by_order(sentences: Sentences, split: Split, outside: str) -> Callable[[str], str | None] | None:
    """For affixes of any spelling. One that always follows a tag of its own type continues a span."""
    parts = {tag: split(tag) for tag in {tag for tags in sentences for tag in tags} - {outside, OUTSIDE}}
    if None in parts.values() or len({own[0] for own in parts.values() if own}) > _MOST_AFFIXES:
        return None
    follows_its_type = defaultdict(list)
    for tags in sentences:
        for before, own in pairwise([None, *map(parts.get, tags)]):
            if own:
                follows_its_type[own[0]].append(before is not None and before[1] == own[1])
    shares = {affix: sum(follows) / len(follows) for affix, follows in follows_its_type.items()}
    if any(0.5 < share < _NEARLY_ALL for share in shares.values()):
        return None  # as in a column that repeats each sentence's intent
    prefixes = {affix: "I" if share > 0.5 else "B" for affix, share in shares.items()}

    def respell(tag: str) -> str | None:
        affix, label = split(tag) or ("", "")
        return f"{prefixes[affix]}-{label}" if affix in prefixes else None

    return respell if set(prefixes.values()) == {"B", "I"} else None


def scheme_like(tags: Iterable[str]) -> list[str]:
    """A tag that begins a span and one that continues it, if these tags have such a pair."""
    by_parts = {split_tag(usual): tag for tag in tags if len(tag) > 1 and (usual := _by_letter(tag))}
    pairs = (
        [tag, by_parts["I", label]]
        for (prefix, label), tag in by_parts.items()
        if prefix == "B" and ("I", label) in by_parts
    )
    return next(pairs, [])
