"""A sentence that runs over several subtitle cues is translated whole, and its words are shared out again."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from glotfit.data.placeholders import find_placeholders

_LONGEST_PAUSE = 1500  # milliseconds
_MOST_CUES = 8
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…:][\p{Pe}\p{Pf}\"'“]*$")
# Another speaker, a sound, a song or markup within the text.
_NOT_SPEECH = regex.compile(r"(?m)^\s*(?:[-–—(#]|\p{Lu}[\p{Lu} ]+:)|[\[♪♫\\<>{]")
_LETTER = regex.compile(r"\p{L}")
_SPACE = regex.compile(r" (?![?!:;»])")
_UNSPACED = regex.compile(r"(?<=\S)(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])(?![\p{M}\p{P}])")
_CLAUSE_END = ",;.?!，、。"
_PULL_OF_CLAUSE = 8  # A cut after a comma is taken over one that is up to so many characters nearer.


class Speech(NamedTuple):
    words: str  # without the tags around them
    start: int
    end: int
    names_speaker: bool


def sentences(cues: Sequence[Speech]) -> Iterator[range]:
    """The positions of the cues that are translated together. Each cue is in one range."""
    is_punctuated = 3 * sum(bool(_SENTENCE_END.search(cue.words)) for cue in cues) >= len(cues)
    start = 0
    for position, (cue, following) in enumerate(pairwise(cues), 1):
        if position - start == _MOST_CUES or not _goes_on(cue, following, is_punctuated):
            yield range(start, position)
            start = position
    if cues:
        yield range(start, len(cues))


def _goes_on(cue: Speech, following: Speech, is_punctuated: bool) -> bool:
    if following.names_speaker or following.start < cue.start or following.start - cue.end > _LONGEST_PAUSE:
        return False
    if any(_NOT_SPEECH.search(each.words) or not _LETTER.search(each.words) for each in (cue, following)):
        return False
    if _SENTENCE_END.search(cue.words) or cue.words.isupper():
        return False
    return is_punctuated or following.words[0].islower() or cue.words.endswith(",")


def shared_out(text: str, lengths: Sequence[int]) -> list[str]:
    """In parts whose lengths are like these. If the words run out, the last ones stay on screen."""
    inside = {at for each in find_placeholders(text) for at in range(each.start + 1, each.end)}
    places = sorted({found.start() for way in (_SPACE, _UNSPACED) for found in way.finditer(text)} - inside)
    cuts: list[int] = []
    for done, length in enumerate(accumulate(lengths[:-1]), 1):
        wanted = length * len(text) / sum(lengths)
        choices = places[: max(1, len(places) - (len(lengths) - 1 - done))]  # Each later part needs a word.
        if choices:
            costs = [
                (abs(at - wanted) - _PULL_OF_CLAUSE * (text[at - 1] in _CLAUSE_END), at) for at in choices
            ]
            cuts.append(min(costs)[1])
            places = [at for at in places if at > cuts[-1]]
    parts = [text[start:end].strip() for start, end in pairwise([0, *cuts, len(text)])]
    return parts + parts[-1:] * (len(lengths) - len(parts))
