"""SubRip (SRT) and WebVTT subtitles: the words of each cue, and when they are shown.

Each cue is translated by itself, and keeps its number, times and settings.
"""

import html
import re
from collections.abc import Iterator
from itertools import chain, groupby

from glotfit.data.formats.document import Document, Markup, MessageRules
from glotfit.data.formats.table import Occurrences, Problem, Record, Table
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
        yield number, (words.strip(), _milliseconds(timing.groups()[:4]), _milliseconds(timing.groups()[4:]))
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


def _milliseconds(time: tuple[str | None, ...]) -> int:
    hours, minutes, seconds, fraction = (part or "0" for part in time)
    return 1000 * (3600 * int(hours) + 60 * int(minutes) + int(seconds)) + int(fraction.ljust(3, "0"))


class Srt(Document):
    title = "SRT subtitles"
    endings = (".srt",)
    # A translation must not hold the arrow of a time line, or begin a tag.
    reserved = "<>{}"

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_srt(text) and not is_vtt(text)

    def read(self) -> None:
        for (number, first), *lines in _cues(self.text):
            if not _TIMING.match(first):
                raise DataError(f"{self.name}, line {number}: {_NO_TIMING}.\n{_NO_TIMING.fix}")
            if lines:
                (first_number, _), (last_number, last) = lines[0], lines[-1]
                end = self.source.index(last, self.line_starts[last_number - 1]) + len(last)
                self._add_cue(self.line_starts[first_number - 1], end)

    def _add_cue(self, start: int, end: int) -> None:
        raw = self.source[start:end]
        markup = Markup(raw)
        text = self.unescaped(_MARKUP.sub(lambda tag: markup.stand_in(tag[0], _kind(tag[0])), raw))

        def encode(translation: str) -> str:
            return markup.unmask(self.escaped(translation))

        self.add(text, start, end, encode, MessageRules(wrapped=True, reserved=self.reserved))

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

    def unescaped(self, raw: str) -> str:
        return html.unescape(raw)

    def escaped(self, text: str) -> str:
        return html.escape(text, quote=False)


def _kind(tag: str) -> Kind:
    if _ENCLOSING_TAG.match(tag):
        return Kind.OPENING
    if tag.lower().startswith(("<v", "</v", "{")):  # a speaker, or a position
        return Kind.BREAK
    if tag.startswith("</") and tag.lower() != "</rt>":
        return Kind.CLOSING
    return Kind.VALUE
