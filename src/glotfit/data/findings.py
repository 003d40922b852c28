"""What `check` has to say, and the wording that its messages share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from glotfit.terminal import excerpt, printable

Level = Literal["error", "warning", "note"]
MAX_LINES = 100


@dataclass
class Finding:
    """A fact about the data and its fix. `lines` are the first lines of `file` that it concerns."""

    level: Level
    message: str
    lines: list[int] = field(default_factory=list)
    file: str = ""

    def __post_init__(self) -> None:
        self.message = printable(self.message, keep_newlines=True)

    def to_json(self) -> dict[str, Any]:
        return {"level": self.level, "message": self.message, "lines": self.lines, "file": self.file}


def finding_at(level: Level, file: str, lines: Sequence[int], message: str) -> Finding:
    """A finding whose message starts with its file and first lines."""
    kept = [int(line) for line in lines[:MAX_LINES]]
    shown = ", ".join(map(str, kept[:5])) + (", …" if len(kept) > 5 else "")
    place = f"{file}, line{'s' if len(kept) > 1 else ''} {shown}" if kept else file
    return Finding(level, f"{place}: {message}", kept, file)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], most: int = 8, width: int = 60) -> str:
    """The first few values in quotes, and how many more there are."""
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(excerpt(value, width) for value in values[:most]) + more
