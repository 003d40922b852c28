"""What the formats share: a file's text, its messages, and the edits that put their translations in."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from typing import ClassVar, Self

from glotfit.data.documents.message import Encode, Message
from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited
from glotfit.data.sources.decoding import Text

_INDENT = re.compile(r"[ \t]*")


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

    def add(self, text: str, start: int, end: int, encode: Encode, rules: Rules) -> Message:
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
