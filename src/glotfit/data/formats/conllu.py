"""What CoNLL-U adds to CoNLL: entities among the notes in MISC, and tokens that stand for several words.

French `du` is the words `de` and `le`. A model reads the text as it is written, so that is one token, whose
tag is those of its words: `ADP+DET`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
NO_SPACE = "SpaceAfter=No"

_FORM, _UPOS, _MISC = map(COLUMNS.index, ("FORM", "UPOS", "MISC"))
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")
_EMPTY_NODE = re.compile(r"\d+\.\d+")
_SPAN_TAG = re.compile(r"O|[BIESLU]-.+", re.IGNORECASE)
_ENTITY_KEYS = ("ner", "ne", "name")

Line = list[str]  # its cells


class Token(NamedTuple):
    form: str
    words: list[Line]
    spacing: Line | None  # the line whose MISC says whether a space follows. None if none does


def is_no_word(number: str) -> bool:
    """Whether a line with this ID is a range or an empty node."""
    return bool(_RANGE.fullmatch(number) or _EMPTY_NODE.fullmatch(number))


def tokens_in(lines: Iterable[Line], form: int = _FORM) -> Iterator[Token]:
    """The tokens of a sentence's text. Words that spell their token, as `do` and `n't` do, are tokens."""
    remaining = (line for line in lines if not _EMPTY_NODE.fullmatch(line[0]))
    for line in remaining:
        bounds = _RANGE.fullmatch(line[0])
        if bounds is None:
            yield Token(line[form], [line], line)
            continue
        words = [word for _, word in zip(range(int(bounds[1]), int(bounds[2]) + 1), remaining, strict=False)]
        if "".join(word[form] for word in words) == line[form]:
            yield from (Token(word[form], [word], line if word is words[-1] else None) for word in words)
        elif words:
            yield Token(line[form], words, line)


def joint_tag(tags: Sequence[str]) -> str:
    """A token's tag, from those of its words. It is in a span if one of them is."""
    if len(tags) == 1 or not all(map(_SPAN_TAG.fullmatch, tags)):
        return "+".join(tags)
    inside = [tag for tag in tags if tag.upper() != "O"] or tags
    first, last = inside[0], inside[-1]
    if last[0] not in "EL":
        return first
    return f"S{last[1:]}" if first[0] == "B" else last


def notes(misc: str) -> dict[str, str]:
    """Some tools put a space between them in place of a bar."""
    return {key: value for key, _, value in (note.partition("=") for note in re.split(r"[|\s]+", misc))}


def entity_key(miscs: Iterable[str]) -> str | None:
    """The key of the notes that hold entities: one of the usual names, or any with tags such as B-PER."""
    found = [(key, value) for misc in miscs for key, value in notes(misc).items() if value]
    named = (key for key, _ in found if key.lower() in _ENTITY_KEYS)
    tagged = (key for key, value in found if value.startswith("B-"))
    return next(named, None) or next(tagged, None)


def with_tags(source: str, tags: Sequence[str], further_comments: Iterable[str]) -> list[str]:
    """A sentence's lines with its tokens' new tags: those of spans in MISC, and any others in UPOS."""
    comments = [line for line in source.split("\n") if line.startswith("#")]
    stated = {line.partition("=")[0].strip("# ") for line in comments}
    comments += [line for line in further_comments if line.partition("=")[0].strip("# ") not in stated]
    lines = [line.split("\t") for line in source.split("\n") if not line.startswith("#")]
    key = entity_key(line[_MISC] for line in lines) or "NER"
    for token, tag in zip(tokens_in(lines), tags, strict=True):
        for position, word in enumerate(token.words):
            if _SPAN_TAG.fullmatch(tag):
                own = re.sub("^B-", "I-", tag) if position else tag
                others = [note for note in re.split(r"\||\s+(?=\w+=)", word[_MISC]) if note not in ("", "_")]
                kept = [note for note in others if not note.startswith(f"{key}=")]
                word[_MISC] = "|".join([*kept, f"{key}={own}"])
            else:
                parts = tag.split("+") if len(token.words) > 1 else [tag]
                word[_UPOS] = parts[min(position, len(parts) - 1)]
    return [*comments, *map("\t".join, lines)]
