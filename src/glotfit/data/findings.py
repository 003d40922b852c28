"""What `check` has to say, and the wording that its messages share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from glotfit.terminal import excerpt, printable

Level = Literal["error", "warning", "note"]
MAX_LINES = 100
_SHOWN_LINES = 5
_WITHHELD = "the wording is left out, as it may quote the data. `glotfit check` shows it."


@dataclass
class Finding:
    """A fact about the data and its fix. `lines` are the first lines of `file` that it concerns.

    `quotes` are the parts of the message that come from cells, and `()` says that there are none.
    A finding that does not say is stored without its wording under `--no-keep-texts`.
    """

    level: Level
    message: str
    lines: list[int] = field(default_factory=list)
    file: str = ""
    quotes: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.message = printable(self.message, keep_newlines=True)

    def to_json(self, *, keep_texts: bool = True) -> dict[str, Any]:
        message = self.message if keep_texts else self._without_texts()
        return {"level": self.level, "message": message, "lines": self.lines, "file": self.file}

    def _without_texts(self) -> str:
        if self.quotes is None or not all(quote in self.message for quote in self.quotes):
            return f"{_place(self.file, self.lines) or 'A finding'}: {_WITHHELD}"
        message = self.message
        # The longest goes first, since one quote may hold another.
        for quote in sorted(filter(None, self.quotes), key=len, reverse=True):
            message = message.replace(quote, "'…'")
        return message


def finding_at(
    level: Level, file: str, lines: Sequence[int], message: str, *, quotes: Sequence[str] | None = None
) -> Finding:
    """A finding whose message starts with its file and first lines."""
    kept = [int(line) for line in lines[:MAX_LINES]]
    return Finding(level, f"{_place(file, kept)}: {message}", kept, file, quotes)


def _place(file: str, lines: Sequence[int]) -> str:
    if not lines:
        return file
    if len(lines) == 1:
        return f"{file}, line {lines[0]}"
    shown = ", ".join(map(str, lines[:_SHOWN_LINES]))
    if len(lines) > _SHOWN_LINES:
        shown += ", …"
    return f"{file}, lines {shown}"


def counted(number: int, noun: str) -> str:
    """`1 row` or `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], most: int = 8, width: int = 60) -> str:
    """The first few values in quotes, and how many more there are."""
    values = list(values)
    shown = ", ".join(excerpt(value, width) for value in values[:most])
    if len(values) > most:
        shown += f" and {len(values) - most:,} more"
    return shown
