"""A text of a file that is to be translated, with the file's own markup set aside."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited
from glotfit.data.placeholders import STAND_INS, Kind
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# Turns a translation into what the file holds for it. It gives None if the file would be broken by that.
Encode = Callable[[str], str | None]


@dataclass
class Message:
    text: str  # with stand-ins for the markup
    line: int
    raw: str  # as the file has it
    encode: Encode
    rules: Rules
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

    def set_aside(self, text: str, pieces: Iterable[tuple[int, int, Kind]]) -> str:
        """The text with a stand-in for each piece, which is given by its start, its end and its kind."""
        edits = (Edit(start, end, self.stand_in(text[start:end], kind)) for start, end, kind in pieces)
        return edited(text, edits)

    def restored(self, text: str) -> str:
        """Call this last, as the markup is not to be escaped."""
        return text.translate({ord(stand_in): markup for (markup, _), stand_in in self._stand_ins.items()})


def not_translated(file: str, line: int, text: str) -> str:
    """A line in the list of what was left untranslated."""
    shown = "".join("…" if ord(character) in STAND_INS else character for character in text)
    place = f" ({file}, line {line})" if file else ""
    return f"Not translated{place}: {excerpt(shown, 60)}"
