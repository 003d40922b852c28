"""SubRip (SRT) and WebVTT subtitles: the words of each cue, and when they are shown.

A translated cue keeps its number, times and settings.
"""

import html
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain, groupby
from typing import Self

from glotfit.data.formats.cue_sentences import Speech, sentences, shared_out
from glotfit.data.formats.document import Markup, Merge, Message, MessageRules, Translation, Unit
from glotfit.data.formats.prose import Prose, Written
from glotfit.data.formats.table import Occurrences, Problem, Record, Table
from glotfit.data.languages import canonical
from glotfit.data.limits import field_limit, too_long
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)(?:[,.](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
# Ruby annotations, tags such as <i> and <v Name>, times within a cue, and positions such as {\an8}.
_MARKUP = re.compile(r"<rt>[^<]*|</?(?i:[biuscv]|font|lang|ruby|rt)(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")
_ENCLOSING_TAG = re.compile(r"(?i)<(?:[biusc]|font|lang|ruby)\b")
_TIMED_WORD = re.compile(r"<[\d:.]+><c>")
# A line of song or a sound keeps to its own line.
_FIXED_LINE_BREAK = re.compile(r"(?<=[♪♫\]])\n|\n(?=[♪♫\[])")
_NUMBER_LINE = re.compile(r"[ \t\ufeff]*\d+[ \t\r]*\n")
_FILLED_LINES = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")
_LANGUAGE = re.compile(r"(?m)(?<=^Language:)( *)(\S+)")
_NO_TIMING = Problem(
    "a cue's time line cannot be read", "Write it as in 00:01:02,500 --> 00:01:04,000.", malformed=True
)

Line = tuple[int, str]


def is_vtt(text: Text) -> bool:
    return text.head.lstrip().startswith("WEBVTT")


def is_srt(text: Text) -> bool:
    first_lines = [line for line in text.head_lines(20) if line.strip()][:2]
    return any(_TIMING.match(line) for line in first_lines)


def read_subtitles(text: Text) -> Table:
    """A cue's lines are one text. `start` and `end` are in milliseconds."""
    kind = f"{'WebVTT' if is_vtt(text) else 'SRT'} subtitles, {text.encoding}"
    return Table(
        text.name,
        kind,
        ["text", "start", "end"],
        _records(text),
        findings=text.findings,
        roles={"text": [0]},
        bookkeeping={1, 2},
        match_on="time",
    )


def _records(text: Text) -> Iterator[Record]:
    escapes_html = is_vtt(text)
    styled = Occurrences(
        "cue", "with tags for styles, speakers or positions, which are left out of the text."
    )
    repeated = Occurrences("cue", "with a line of the cue before, as in rolling captions. It is read once.")
    # YouTube's automatic captions time each word, and scroll: a line stays on screen for three cues.
    is_rolling = escapes_html and _TIMED_WORD.search(text.head) is not None
    last_line = None
    for (number, first), *rest in _cues(text):
        timing = _TIMING.match(first)
        if timing is None:
            yield number, _NO_TIMING
            continue
        lines = [line for _, line in rest]
        if is_rolling and lines:
            is_repeated = lines[0] == last_line
            last_line = _MARKUP.sub("", lines[-1]).strip()
            if is_repeated:
                repeated.add(number)
                lines = lines[1:]
        if is_rolling and not lines:
            continue
        words, tags = _MARKUP.subn("", " ".join(lines))
        if tags:
            styled.add(number)
        if escapes_html:
            words = html.unescape(words)
        yield number, (words.strip(), *_times(timing))
    text.findings += styled.findings(text.name) + repeated.findings(text.name)


def _cues(text: Text) -> Iterator[list[Line]]:
    """The lines of each cue from its time line on, without the number or name above that."""
    has_names = is_vtt(text)
    cue: list[Line] = []
    size = 0
    for block in _blocks(text):
        if has_names and _VTT_BLOCK.match(block[0][1]) and not any("-->" in line for _, line in block):
            continue
        following = chain((line for _, line in block[1:]), [""])
        for position, ((number, line), after) in enumerate(zip(block, following, strict=True)):
            if _is_time_line(line):
                if cue:
                    yield cue
                cue = []
                size = 0
            elif _is_time_line(after) and (line.isdigit() or (has_names and position == 0)):
                continue
            elif has_names and not cue:
                continue  # The header, where no blank line ends it.
            cue.append((number, line))
            size += len(line)
            if size > field_limit(text.options):
                raise too_long(text.name, number, text.options)
    if cue:
        yield cue


def _blocks(text: Text) -> Iterator[list[Line]]:
    """The runs of lines between blank ones."""
    lines = ((number, line.strip().strip("\ufeff")) for number, line in enumerate(text.lines(), 1))
    for is_filled, run in groupby(lines, lambda each: bool(each[1])):
        if not is_filled:
            continue
        block = []
        size = 0
        for number, line in run:
            block.append((number, line))
            size += len(line)
            if size > field_limit(text.options):
                raise too_long(text.name, number, text.options)
        yield block


def _is_time_line(line: str) -> bool:
    """Also true of one that is mistyped, so that it never becomes text."""
    return re.match(r"\d+:\d\S*\s*-+\s?>", line) is not None


def _times(timing: re.Match[str]) -> tuple[int, int]:
    return _milliseconds(timing.groups()[:4]), _milliseconds(timing.groups()[4:])


def _milliseconds(time: tuple[str | None, ...]) -> int:
    hours, minutes, seconds, fraction = (part or "0" for part in time)
    return 1000 * (3600 * int(hours) + 60 * int(minutes) + int(seconds)) + int(fraction.ljust(3, "0"))


class Srt(Prose):
    """A cue's frame is its time line, with any name above it. Other blocks have none."""

    title = "SRT subtitles"
    endings = (".srt",)
    # A translation must not hold the arrow of a time line, or begin a tag.
    reserved = "<>{}"

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_srt(text) and not is_vtt(text)

    def read_blocks(self) -> None:
        for (number, first), *lines in _cues(self.text):
            if not _TIMING.match(first):
                raise DataError(f"{self.name}, line {number}: {_NO_TIMING}.\n{_NO_TIMING.fix}")
            start = self._start_of_cue(number)
            self._add_other_blocks(start)
            last_number, last = lines[-1] if lines else (number, first)
            end = self.source.index(last, self.line_starts[last_number - 1]) + len(last)
            text_start = self.line_starts[lines[0][0] - 1] if lines else end
            frame = _without_number(self.source[start:text_start]).strip()
            self.add_block(start, end, frame, text_start)
        self._add_other_blocks(len(self.source))

    def _start_of_cue(self, time_line: int) -> int:
        """With the line above, if that is its number or its name."""
        above, start = self.line_starts[max(0, time_line - 2)], self.line_starts[time_line - 1]
        line = self.source[above:start]
        is_free = above >= (self.blocks[-1].end if self.blocks else 0)
        follows_gap = time_line > 2 and not self.source[self.line_starts[time_line - 3] : above].strip()
        return above if is_free and line.strip() and (follows_gap or _NUMBER_LINE.match(line)) else start

    def _add_other_blocks(self, end: int) -> None:
        """WebVTT's header, notes and styles."""
        for lines in _FILLED_LINES.finditer(self.source, self.blocks[-1].end if self.blocks else 0, end):
            self.add_block(*lines.span())

    def add_messages(self, units: list[Unit]) -> None:
        cues = [unit for unit in units if unit.frame and unit.source]
        speech = []
        for cue in cues:
            tags, words, _ = _between_tags(cue.source)
            speech.append(Speech(self.unescaped(words), *_times_of(cue), names_speaker="<v" in tags))
        for positions in sentences(speech):
            if len(positions) == 1:
                cues[positions[0]].messages.append(self._cue_message(cues[positions[0]]))
                continue
            text = " ".join(word for at in positions for word in speech[at].words.split())
            rules = MessageRules(wrapped=True, reserved=self.reserved)
            message = Message(text, cues[positions[0]].line, 0, text, str, rules)
            sentence = tuple(speech[at].words for at in positions)
            for part, at in enumerate(positions):
                cues[at].messages.append(message)
                cues[at].context = sentence, part

    def _cue_message(self, cue: Unit) -> Message:
        markup = Markup(cue.source)
        text = self.unescaped(_MARKUP.sub(lambda tag: markup.stand_in(tag[0], _kind(tag[0])), cue.source))
        text = _FIXED_LINE_BREAK.sub(lambda end: markup.stand_in(end[0], Kind.BREAK), text)

        def encode(translation: str) -> str:
            return markup.unmask(self.escaped(translation))

        rules = MessageRules(wrapped=True, reserved=self.reserved)
        return self.message(text, cue.place.text_start, cue.place.end, encode, rules)

    def filled(self, unit: Unit, merge: Merge) -> str:
        if not unit.context:
            return super().filled(unit, merge)
        (message,) = unit.messages
        if message.result == message.raw:
            return unit.source
        sentence, part = unit.context
        words = shared_out(message.result, [len(each) + 1 for each in sentence])[part]
        lines = shared_out(words, [len(line) + 1 for line in sentence[part].split("\n")])
        before, _, after = _between_tags(unit.source)
        return before + self.escaped("\n".join(dict.fromkeys(lines))) + after

    def adopted(self, units: list[Unit], found: list[Translation]) -> dict[Unit, Translation | None]:
        """By their times. A person may have joined or divided cues, which then cover those of the source."""
        unused: dict[object, list[Translation]] = {}
        for translation in reversed(found):
            unused.setdefault(translation.frame and _times_of(translation), []).append(translation)
        adopted: dict[Unit, Translation | None] = {}
        for unit in units:
            if same := unused.get(unit.frame and _times_of(unit)):
                adopted[unit] = same.pop()
        if not any(unit.frame for unit in adopted) and [not each.frame for each in units] == [
            not each.frame for each in found
        ]:
            return dict(zip(units, found, strict=True))  # All times are shifted.

        others = sorted(_times_of(each) for same in unused.values() for each in same if each.frame)
        latest_ends = [0, *accumulate((end for _, end in others), max)]
        for unit in units:
            if unit.frame and unit not in adopted:
                start, end = _times_of(unit)
                if latest_ends[bisect_left(others, (end, 0))] > start:
                    adopted[unit] = None
        return {unit: adopted[unit] for unit in units if unit in adopted}

    def finished(self, blocks: list[Written], merge: Merge) -> list[Written]:
        """Each cue with its times, which a person may have changed, and its number."""
        heads = {}
        for block in blocks:
            is_persons = block.earlier and (block.earlier.is_reframed or not block.unit)
            file, owner = (merge.earlier, block.earlier) if is_persons else (self, block.unit)
            assert owner is not None
            head = file.source[owner.place.start : owner.place.text_start]
            heads[block] = head + "\n" if head and block.text and not head.endswith("\n") else head
        if any(block.unit is None for block in blocks):
            blocks = _by_time(blocks, heads)
            merge.order = [owner for block in blocks if (owner := block.unit or block.earlier)]

        is_as_in_source = [block.unit for block in blocks] == merge.units
        cues = [block for block in blocks if heads[block]]
        for number, block in enumerate(cues, 1):
            if _NUMBER_LINE.match(heads[block]):
                own = _NUMBER_LINE.match(self.source, block.unit.place.start) if block.unit else None
                heads[block] = (own[0] if own and is_as_in_source else f"{number}\n") + _without_number(
                    heads[block]
                )
        return [block._replace(text=heads[block] + block.text) for block in blocks]

    def unescaped(self, raw: str) -> str:
        return raw

    def escaped(self, text: str) -> str:
        return text


class WebVtt(Srt):
    title = "WebVTT subtitles"
    endings = (".vtt",)
    reserved = ""

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_vtt(text)

    def read_blocks(self) -> None:
        super().read_blocks()
        stated = _LANGUAGE.search(self.text_of(self.blocks[0]))
        self.source_lang = stated and stated[2]

    def language_of(self, earlier: Self) -> str | None:
        return earlier.source_lang

    def finished(self, blocks: list[Written], merge: Merge) -> list[Written]:
        if blocks and (unit := blocks[0].unit) and not unit.frame and merge.target_lang:
            unit.text = _LANGUAGE.sub(rf"\g<1>{canonical(merge.target_lang)}", blocks[0].text, count=1)
            blocks = [blocks[0]._replace(text=unit.text), *blocks[1:]]
        return super().finished(blocks, merge)

    def unescaped(self, raw: str) -> str:
        return html.unescape(raw)

    def escaped(self, text: str) -> str:
        return html.escape(text, quote=False)


def _by_time(blocks: list[Written], heads: dict[Written, str]) -> list[Written]:
    """A note stays behind the cue that it follows."""
    starts = {}
    start = 0
    for block in blocks:
        starts[block] = start = _times_in(heads[block])[0] if heads[block] else start
    return sorted(blocks, key=starts.__getitem__)


def _without_number(head: str) -> str:
    number = _NUMBER_LINE.match(head)
    return head[number.end() :] if number else head


def _times_in(head: str) -> tuple[int, int]:
    timing = _TIMING.match(head.strip().rpartition("\n")[2].lstrip("\ufeff"))
    assert timing is not None
    return _times(timing)


def _times_of(cue: Unit | Translation) -> tuple[int, int]:
    return _times_in(cue.frame)


def _between_tags(raw: str) -> tuple[str, str, str]:
    """The tags at a cue's start, its words, and the tags at its end."""
    tags = list(_MARKUP.finditer(raw))
    start, end = 0, len(raw)
    for tag in tags:
        start = tag.end() if tag.start() == start else start
    for tag in reversed(tags):
        end = tag.start() if tag.end() == end > start else end
    return raw[:start], raw[start:end], raw[end:]


def _kind(tag: str) -> Kind:
    if _ENCLOSING_TAG.match(tag):
        return Kind.OPENING
    if tag.lower().startswith(("<v", "</v", "{")):  # a speaker, or a position
        return Kind.BREAK
    if tag.startswith("</") and tag.lower() != "</rt>":
        return Kind.CLOSING
    return Kind.VALUE
