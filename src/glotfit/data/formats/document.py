"""A file that a translator gives back in its own format: its messages, and the edits that translate them.

A format finds where its texts are, and masks its markup with private characters. To the translator those
are placeholders like any other, so it knows no format. It also divides a file into units, and finds their
translations in the file at `--out`. `data/reruns.py` decides which of those stay.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.access_keys import AccessKey
from glotfit.data.placeholders import STAND_INS, Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# Turns a translation into what the file holds for it. It gives None if the file would be broken by that.
Encode = Callable[[str], str | None]
# The names that lead to a text, such as its file's and its own. Empty in a format without keys.
Key = tuple[str | None, ...]


@dataclass(frozen=True)
class MessageRules:
    """What a file's format asks of the translation of one of its messages."""

    wrapped: bool = False  # A single line break is only layout, and a sentence may run across it.
    reserved: str = ""  # Characters of which the translation may have no more than its source.


@dataclass(eq=False)
class Message:
    """A text of a file that is to be translated."""

    text: str  # with stand-ins for the markup
    line: int
    start: int
    raw: str  # as the file has it
    encode: Encode
    rules: MessageRules
    access_key: AccessKey | None = None
    approved: str | None = None  # The memory's translation, which needs no review.
    translated: str | None = None  # as the file will have it
    is_done: bool = False  # False also where only some of its sentences are translated.
    suggestions: Sequence[dict[str, Any]] = ()  # The memory's near matches.

    @property
    def result(self) -> str:
        return self.raw if self.translated is None else self.translated

    def accept(self, translation: str) -> bool:
        """False if the translation cannot be written."""
        self.translated = self.raw if translation == self.text else self.encode(translation)
        return self.translated is not None


@dataclass(eq=False)
class Translation:
    """What the file at `--out` has for a unit."""

    key: Key
    text: str
    line: int
    place: Any  # the format's own
    frame: str = ""
    source: str | None = None  # if the file states it
    is_open: bool = False  # It is empty, wholly or in part.
    is_draft: bool = False  # It is marked for review.
    # Found by comparing it with the record:
    is_persons: bool = False
    is_reframed: bool = False  # A person has changed its frame.
    is_ours: bool = False  # Its source was in this input, and not in another that shares the file.


@dataclass(eq=False)
class Unit:
    """A part of a file whose translation is kept or replaced as a whole. It may have nothing to translate."""

    key: Key  # The items of a list share one, and are told apart by their sources and their order.
    source: str
    line: int
    messages: list[Message]
    place: Any  # the format's own
    frame: str = ""  # What stands around the text: a cue's times, a unit's notes, a block's kind.
    context: Any = ""  # What else its translation depends on: strings, numbers and tuples of them.
    own: Translation | None = None  # the one that the input has
    unread: list[tuple[int, str]] = field(default_factory=list)  # words inside its markup, with their lines
    # Found by comparing it with the file at `--out`:
    earlier: Translation | None = None
    is_kept: bool = False
    is_stale: bool = False  # It is kept as a person's, though its source has changed.
    is_persons: bool = False
    # Set by the format as it writes, to what `Translation` will have in the next run:
    text: str | None = None
    is_draft: bool = False


@dataclass
class Merge:
    """What is to be written: the input's units, joined with the file at `--out`."""

    units: list[Unit]
    earlier: Any  # a document of the input's type, or None
    source_lang: str | None
    target_lang: str | None
    removed: set[Translation] = field(default_factory=set)  # Their sources are gone, or have another key now.
    # Those that have no source, and stay. A format takes out any that it will not find again.
    leftovers: dict[Translation, None] = field(default_factory=dict)
    orphans: list[Translation] = field(default_factory=list)  # the leftovers that once had a source
    order: list[Unit | Translation] = field(default_factory=list)  # of both, for a file without keys

    @property
    def open_units(self) -> list[Unit]:
        return [unit for unit in self.units if not unit.is_kept and unit.own is None]

    @property
    def messages(self) -> list[Message]:
        """Those to translate. Several units may share one."""
        return list({message: None for unit in self.open_units for message in unit.messages})

    def give_up(self, leftover: Translation) -> None:
        """For one that the file has no place for."""
        if leftover.is_persons and not leftover.is_open:
            raise DataError(
                f"{self.earlier.name}, line {leftover.line}: a person's translation would be lost, as the "
                f"input has no place for it: {excerpt(leftover.text, 60)}.\n"
                "Move it or delete it there, and repeat the command."
            )
        del self.leftovers[leftover]
        self.removed.add(leftover)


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
    has_keys: ClassVar[bool] = True
    # Whether it holds each source beside its translation. If not, a copy of the source marks an open text.
    is_bilingual: ClassVar[bool] = False
    allows_bom: ClassVar[bool] = True

    # As the file states them.
    source_lang: str | None = None
    target_lang: str | None = None

    def __init__(self, text: Text) -> None:
        self.text = text
        self.name = text.name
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
        """Parse the source, and find the languages that it states."""

    @abstractmethod
    def units(self, target_lang: str | None) -> list[Unit]:
        """New ones at each call. The target decides the plural forms."""

    @abstractmethod
    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        """All that the file at `--out` has, with the keys that their units have."""

    @abstractmethod
    def translation(self, merge: Merge) -> str:
        """The file with the translations that are kept, and those that its messages have accepted."""

    def language_of(self, earlier: Self) -> str | None:
        """The one that the file at `--out` says it is in."""
        return earlier.target_lang

    def adopted(self, units: list[Unit], found: list[Translation]) -> dict[Unit, Translation | None]:
        """Which is whose, of one key's units and translations that have no record. None: it is left out."""
        if len(units) != len(found):
            raise self.unmatched(found[0])
        return dict(zip(units, found, strict=True))

    def unmatched(self, first: Translation) -> "UnmatchedError":
        return UnmatchedError(
            f"line {first.line}: from here on, its texts do not match those of {self.name} one for one, "
            "and there is no record of which is which.\n"
            "Make them match, or delete the whole list or the file to have it translated afresh."
        )

    def encoded(self, merge: Merge) -> bytes:
        """With the line ends that the file has. Programs on Windows know UTF-8 by its BOM."""
        like = merge.earlier or self
        has_bom = self.allows_bom and like.text.has_bom
        text = self.translation(merge).replace("\n", like._newline)
        # Only JSON can hold half a character, and this is its escape for one.
        return text.encode("utf-8-sig" if has_bom else "utf-8", "backslashreplace")

    def message(self, text: str, start: int, end: int, encode: Encode, rules: MessageRules) -> Message:
        """The one that the file has from `start` to `end`."""
        return Message(text, self.line_at(start), start, self.source[start:end], encode, rules)

    def line_at(self, position: int) -> int:
        return bisect_right(self.line_starts, position)


class UnmatchedError(DataError):
    """Its message follows the name of the file at `--out`."""
