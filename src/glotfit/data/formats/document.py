"""A file that a translator gives back in its own format: its messages, and the edits that translate them.

A format finds where its texts are, and masks its markup with private characters. To the translator those
are placeholders like any other, so it knows no format.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from glotfit.data.edits import Edit, edited
from glotfit.data.placeholders import STAND_INS, Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# Turns a translation into what the file holds for it. It gives None if the file would be broken by that.
Encode = Callable[[str], str | None]

_INDENT = re.compile(r"[ \t]*")
_PARAGRAPH = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")


@dataclass(frozen=True)
class MessageRules:
    """What a file's format asks of the translation of one of its messages."""

    wrapped: bool = False  # A single line break is only layout, and a sentence may run across it.
    reserved: str = ""  # Characters of which the translation may have no more than its source.


@dataclass
class Message:
    """A text of a file that is to be translated."""

    text: str  # with stand-ins for the markup
    line: int
    raw: str  # as the file has it
    encode: Encode
    rules: MessageRules
    translated: str | None = None  # as the file will have it

    def accept(self, translation: str) -> bool:
        """False if the translation cannot be written."""
        self.translated = self.raw if translation == self.text else self.encode(translation)
        return self.translated is not None


class Markup:
    """The markup of one message. A private character stands in for each piece while it is translated."""

    def __init__(self, raw: str) -> None:
        """`raw` is the message, whose own private characters cannot serve."""
        self._taken = set(raw)
        self._stand_ins: dict[tuple[str, Kind], str] = {}
        self._slots = iter(STAND_INS[:: len(Kind)])

    def stand_in(self, markup: str, kind: Kind = Kind.VALUE) -> str:
        while (markup, kind) not in self._stand_ins:
            slot = next(self._slots, None)
            if slot is None:
                raise DataError(
                    f"The text with {excerpt(markup)} has too much markup. Divide it into several."
                )
            if chr(slot + kind) not in self._taken:
                self._stand_ins[markup, kind] = chr(slot + kind)
        return self._stand_ins[markup, kind]

    def mask(self, text: str, pieces: Iterable[tuple[int, int, Kind]]) -> str:
        """The text with a stand-in for each piece, which is given by its start, its end and its kind."""
        edits = (Edit(start, end, self.stand_in(text[start:end], kind)) for start, end, kind in pieces)
        return edited(text, edits)

    def unmask(self, text: str) -> str:
        """Call this last, as the markup is not to be escaped."""
        return text.translate({ord(stand_in): markup for (markup, _), stand_in in self._stand_ins.items()})


def not_translated(file: str, line: int, text: str) -> str:
    """A line in the list of what was left untranslated."""
    shown = "".join("…" if ord(character) in STAND_INS else character for character in text)
    place = f" ({file}, line {line})" if file else ""
    return f"Not translated{place}: {excerpt(shown, 60)}"


class Document(ABC):
    """A file to translate. Whatever is no message comes back as it was, though always in UTF-8."""

    title: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]
    # Whether its messages have keys, by which those of an earlier translation are known again.
    has_keys: ClassVar[bool] = False
    allows_bom: ClassVar[bool] = True

    # As the file states them.
    source_lang: str | None = None
    target_lang: str | None = None

    def __init__(self, text: Text, earlier: Self | None = None) -> None:
        """`earlier` is the file that this one's translation will replace. Its translations are kept."""
        self.text = text
        self.name = text.name
        self.earlier = earlier
        self.messages: list[Message] = []
        self.kept = 0  # how many messages have a translation already
        self._places: list[tuple[int, Message]] = []

        whole = text.read_whole()
        # A file that mixes its line ends keeps them as they are.
        is_crlf = whole.count("\r\n") == whole.count("\n") > 0
        self._newline = "\r\n" if is_crlf else text.newline
        self.source = whole.replace(self._newline, "\n")
        self.line_starts = [0, *(end.end() for end in re.finditer("\n", self.source))]
        self.read()

    @classmethod
    def recognises(cls, text: Text) -> bool:
        """By its content."""
        return True

    @abstractmethod
    def read(self) -> None:
        """Find the messages."""

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        """The file with the translations that its messages have accepted."""
        return edited(self.source, self.message_edits())

    def encoded(self, source_lang: str | None, target_lang: str | None) -> bytes:
        """With the line ends that the file has. Programs on Windows know UTF-8 by its BOM."""
        like = self.earlier or self
        has_bom = self.allows_bom and like.text.has_bom
        text = self.translation(source_lang, target_lang).replace("\n", like._newline)
        # Only JSON can hold half a character, and this is its escape for one.
        return text.encode("utf-8-sig" if has_bom else "utf-8", "backslashreplace")

    def add(self, text: str, start: int, end: int, encode: Encode, rules: MessageRules) -> Message:
        """The message that the file has from `start` to `end`."""
        message = Message(text, self.line_at(start), self.source[start:end], encode, rules)
        self.messages.append(message)
        self._places.append((start, message))
        return message

    def message_edits(self) -> list[Edit]:
        """Each translation in the place of its message."""
        return [
            Edit(start, start + len(message.raw), message.translated)
            for start, message in self._places
            if message.translated is not None
        ]

    def line_at(self, position: int) -> int:
        return bisect_right(self.line_starts, position)

    def indent_at(self, position: int) -> str | None:
        """The space before `position` on its line. None if something else stands there."""
        indent = _INDENT.fullmatch(self.source, self.line_starts[self.line_at(position) - 1], position)
        return indent[0] if indent else None


class Paragraphs(Document):
    """Plain text as paragraphs between blank lines."""

    title = "plain text"
    endings = ()

    def read(self) -> None:
        for paragraph in _PARAGRAPH.finditer(self.source):
            text = paragraph[0].rstrip()
            self.add(text, paragraph.start(), paragraph.start() + len(text), str, MessageRules(wrapped=True))
