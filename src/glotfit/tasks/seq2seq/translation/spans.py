"""Dividing a text into the spans that a model translates, and joining their translations."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

import regex
import sentencex

from glotfit.data.edits import Edit, edited
from glotfit.data.placeholders import Kind, Placeholder, find_placeholders, tag_pairs
from glotfit.tasks.seq2seq.translation.literals import find_literals

# In a masked text, each character of a placeholder is replaced by one of these, so positions still hold.
_VALUE, _TAG, _BREAK = "\ufffc", "\ufff9", "\u2029"
_MASKS = {Kind.VALUE: _VALUE, Kind.OPENING: _TAG, Kind.CLOSING: _TAG, Kind.BREAK: _BREAK}
_FOR_SPLITTER = str.maketrans({_VALUE: "X", _TAG: " ", "\n": " ", "\r": " "})

_LETTER = regex.compile(r"\p{L}")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\u30fc\uff01-\uff65]")
# A dash begins a list's item, or another speaker's line.
_ITEM = r"(?:[-–—](?=[\p{Lu}¿¡])|[-–—*•][ \t]+|\d{1,2}[.)][ \t]+(?=[\p{Lu}\p{Lo}]))"
_BLOCK_END = regex.compile(rf"{_BREAK}+|\n[^\S\n]*+\n|\n(?=[ \t{_TAG}]*+{_ITEM})")
# A line break is a wrap inside a sentence if a long line ends in a word, and the next one goes on with one.
_WRAP = r"(?<=[^\n]{20}[\w,;] ?\r?)\n *+\p{Ll}|(?<=[^\n]{60}[\w,;] ?\r?)\n *+\p{L}"
# Tabs and wide gaps set columns apart, as in a command's help.
_BLOCK_OR_LINE_END = regex.compile(rf"{_BLOCK_END.pattern}|(?=\n)(?!{_WRAP})\n|(?<=\S)(?: *+\t| {{3,}}+)")
_BULLET = regex.compile(rf"[\s{_TAG}]*+{_ITEM}")
# Where an overlong sentence is divided, the best place first. Each match is where the second half begins.
_MIDDLES = [regex.compile(place) for place in (r"(?<=[,;:–—،]\s|[，、；：])", r"(?<=\s)(?=\S)", r"\X")]
_SHORTEST_DIVIDED_WORD = 30
_WINDOW = 4000  # characters
_WORDS = regex.compile(r"(?s)\w(?:.*\w)?")
_LINE_BREAK = regex.compile(r"(?<=\S)[^\S\n]*+\n\s*+")
_SPACE_BEFORE_WORD = regex.compile(rf"(?<=\S) (?=[\p{{L}}{_VALUE}{_TAG}])")


@dataclass(frozen=True)
class Span:
    """A part of a text, with the placeholders inside it. All positions count in the whole text."""

    whole: str
    start: int
    end: int
    placeholders: Sequence[Placeholder]

    @classmethod
    def of(cls, text: str, placeholders: Sequence[Placeholder]) -> "Span":
        return cls(text, 0, len(text), placeholders)

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """Where the text before, between and after the placeholders starts and ends."""
        starts = [self.start, *(placeholder.end for placeholder in self.placeholders)]
        ends = [*(placeholder.start for placeholder in self.placeholders), self.end]
        return list(zip(starts, ends, strict=True))

    @property
    def words(self) -> str:
        """The text without its placeholders."""
        return "".join(self.whole[start:end] for start, end in self.gaps)

    @property
    def masked(self) -> str:
        edits = []
        for placeholder in self.placeholders:
            mask = _MASKS[placeholder.kind] * len(placeholder.text)
            edits.append(Edit(placeholder.start - self.start, placeholder.end - self.start, mask))
        return edited(self.text, edits)

    @property
    def inside_placeholders(self) -> set[int]:
        """The positions at which it cannot be divided."""
        insides = (range(placeholder.start + 1, placeholder.end) for placeholder in self.placeholders)
        return set().union(*insides)

    def part(self, start: int, end: int) -> "Span":
        """Neither position may be inside a placeholder."""
        first, last = (bisect_left(self.placeholders, at, key=attrgetter("start")) for at in (start, end))
        return replace(self, start=start, end=end, placeholders=self.placeholders[first:last])

    def protecting(self, others: Iterable[Placeholder]) -> "Span":
        """With further placeholders, whose positions count from the span's start."""
        every = [*self.placeholders, *(other.moved(self.start) for other in others)]
        return replace(self, placeholders=sorted(every, key=attrgetter("start")))

    def with_edits(self, edits: Sequence[Edit]) -> tuple["Span", list[Placeholder]]:
        """A text of its own, and where the new parts are in it. `edits` count from the span's start."""
        placeholders = {each.start - self.start: each for each in self.placeholders}
        kept = (Edit(start, each.end - self.start, each.text) for start, each in placeholders.items())
        old: list[Placeholder] = []
        new: list[Placeholder] = []
        shift = 0
        for start, end, text in sorted([*edits, *kept]):
            kind = placeholders[start].kind if start in placeholders else Kind.VALUE
            moved = Placeholder(start + shift, start + shift + len(text), text, kind)
            (old if start in placeholders else new).append(moved)
            shift += len(text) - (end - start)
        return Span.of(edited(self.text, edits), old), new

    def stripped(self) -> "Span":
        text = self.text
        start = self.end - len(text.lstrip())
        return self.part(start, start + len(text.strip()))

    def trimmed(self) -> "Span":
        """Without the space, emoji and tags around it, which a model need not see."""
        span = self.stripped()
        closings = dict(tag_pairs(span.placeholders))
        paired = {*closings, *closings.values()}

        def stands_apart(placeholder: Placeholder) -> bool:
            return placeholder.is_emoji or (placeholder.kind is not Kind.VALUE and placeholder not in paired)

        while span.placeholders:
            first, last = span.placeholders[0], span.placeholders[-1]
            at_start, at_end = first.start == span.start, last.end == span.end
            if at_start and at_end and closings.get(first) == last:
                span = span.part(first.end, last.start)
            elif at_start and stands_apart(first):
                span = span.part(first.end, span.end)
            elif at_end and stands_apart(last):
                span = span.part(span.start, last.start)
            else:
                break
            span = span.stripped()
        return span


def to_translate(spans: Iterable[Span]) -> list[Span]:
    """Trimmed, and only those that have words."""
    trimmed = (span.trimmed() for span in spans)
    return [span for span in trimmed if _LETTER.search(span.words)]


def blocks(span: Span, wrapped: bool) -> Iterator[Span]:
    """Its paragraphs, lines and list items. In a `wrapped` text, a single line break ends nothing."""
    ends = _BLOCK_END if wrapped else _BLOCK_OR_LINE_END
    masked = span.masked
    gaps = [gap.span() for gap in ends.finditer(masked)]
    for (_, start), (end, _) in pairwise([(0, 0), *gaps, (len(masked), 0)]):
        if bullet := _BULLET.match(masked, start, end):
            start = bullet.end()
        yield span.part(span.start + start, span.start + end)


def sentences(span: Span, lang: str) -> Iterator[Span]:
    """`lang` is a bare code, which chooses the abbreviations. Every script's full stops count in any case."""
    openings = {
        placeholder.end: placeholder.start
        for placeholder in span.placeholders
        if placeholder.kind is Kind.OPENING
    }
    masked = span.masked
    starts = list(_sentence_starts(masked.translate(_FOR_SPLITTER), lang))
    inside = span.protecting(find_literals(masked, lang)).inside_placeholders if starts else set()
    start = span.start
    for position in starts:
        end = span.start + position
        while end in openings:  # a tag that opens before a sentence belongs to it
            end = openings[end]
        if end > start and end not in inside:
            yield span.part(start, end)
            start = end
    yield span.part(start, span.end)


def _sentence_starts(text: str, lang: str) -> Iterator[int]:
    """After the first. The library's time grows with the square of a text's quotes, so it reads a window."""
    offset = 0
    while True:
        found = sentencex.get_sentence_boundaries(lang, text[offset : offset + _WINDOW])
        starts = [offset + sentence["start_index"] for sentence in found[1:]]
        yield from starts
        if offset + _WINDOW >= len(text):
            return
        # The last sentence may go on beyond the window.
        offset = starts[-1] if starts and starts[-1] > offset + _WINDOW // 2 else offset + _WINDOW


def halves(span: Span) -> list[Span] | None:
    """For a sentence that a model cannot read whole. None if it is a single word."""
    masked = span.masked
    middle = len(masked) // 2
    inside = span.inside_placeholders
    clause, word, character = (
        [match.start() for match in place.finditer(masked) if 0 < match.start() < len(masked)]
        for place in _MIDDLES
    )
    clause = [at for at in clause if abs(at - middle) <= middle // 2]
    if len(masked) < _SHORTEST_DIVIDED_WORD:
        character = []
    places = clause or word or [at for at in character if span.start + at not in inside]
    if not places:
        return None
    cut = span.start + min(places, key=lambda at: abs(at - middle))
    return to_translate([span.part(span.start, cut), span.part(cut, span.end)])


def pieces(span: Span) -> list[Span]:
    """The runs of words between its placeholders, each from its first letter or digit to its last."""
    found = []
    for start, end in span.gaps:
        if words := _WORDS.search(span.whole, start, end):
            found.append(span.part(*words.span()))
    return to_translate(found)


def joined(span: Span, translations: Sequence[tuple[Span, str]]) -> str:
    """The span with each of these parts translated. What lies between them stays as it is."""
    values = [placeholder for placeholder in span.placeholders if placeholder.kind is Kind.VALUE]
    word_starts = {value.start for value in values} | {part.start for part, _ in translations}
    value_ends = {value.end for value in values}

    edits = []
    for part, text in translations:
        source = part.text
        end = part.end
        # Chinese and Japanese have no spaces between words or sentences, and other scripts do.
        if part.start in value_ends and _gains_spaces(source[0], text[:1]):
            text = f" {text}"
        if end in word_starts and _gains_spaces(source[-1], text[-1:]):
            text = f"{text} "
        elif end + 1 in word_starts and span.whole[end] == " " and _gains_spaces(text[-1:], source[-1]):
            end += 1
        edits.append(Edit(part.start - span.start, end - span.start, text))
    return edited(span.text, edits)


def _gains_spaces(before: str, after: str) -> bool:
    return bool(UNSPACED.match(before)) and not UNSPACED.match(after)


def rewrapped(span: Span, translation: str) -> str:
    """With the span's own line breaks, each at the space that is as far into the translation."""
    if "\n" not in span.text or translation == span.text:
        return translation
    masked = Span.of(translation, find_placeholders(translation)).masked
    # A line that began with a digit or a dash could pass for a list's item.
    spaces = [space.start() for space in _SPACE_BEFORE_WORD.finditer(masked)]
    edits = []
    for line_break in _LINE_BREAK.finditer(span.masked):
        wanted = line_break.start() * len(translation) / len(span.text)
        if spaces:
            _, at = min((abs(space - wanted), space) for space in spaces)
            edits.append(Edit(at, at + 1, line_break[0]))
            spaces = [space for space in spaces if space > at]
    return edited(translation, edits)
