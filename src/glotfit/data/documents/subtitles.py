"""SRT and WebVTT. Each cue is translated by itself, and keeps its number, times and settings."""

import html
import re

from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Markup
from glotfit.data.documents.rules import Rules
from glotfit.data.formats import subtitles
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

_ENCLOSING_TAG = re.compile(r"(?i)<(?:[biusc]|font|lang|ruby)\b")


class Srt(Document):
    title = "SRT subtitles"
    endings = (".srt",)
    # A translation must not hold the arrow of a time line, or begin a tag.
    reserved = "<>{}"

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return subtitles.is_srt(text) and not subtitles.is_vtt(text)

    def read(self) -> None:
        for (number, first), *lines in subtitles.cues(self.text):
            if not subtitles.TIMING.match(first):
                problem = subtitles.NO_TIMING
                raise DataError(f"{self.name}, line {number}: {problem}.\n{problem.fix}")
            if lines:
                (first_number, _), (last_number, last) = lines[0], lines[-1]
                end = self.source.index(last, self.line_starts[last_number - 1]) + len(last)
                self._add_cue(self.line_starts[first_number - 1], end)

    def _add_cue(self, start: int, end: int) -> None:
        raw = self.source[start:end]
        markup = Markup(raw)
        text = self.unescaped(subtitles.MARKUP.sub(lambda tag: markup.stand_in(tag[0], _kind(tag[0])), raw))

        def encode(translation: str) -> str:
            return markup.restored(self.escaped(translation))

        self.add(text, start, end, encode, Rules(wrapped=True, reserved=self.reserved))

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
        return subtitles.is_vtt(text)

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
