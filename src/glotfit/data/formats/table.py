"""What every format is read into: named columns and a stream of numbered records."""

import ast
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, Self

from glotfit.data.findings import MAX_LINES, Finding, Level, counted, finding_at

# What the caller needs decides doubtful cases: is `Yes, please` two fields or a sentence?
#   table: several columns.  pairs: a table with a source and a target.
#   texts: a column of texts, in a table or not.  passages: the same, of a corpus to search.
#   lines: one side of aligned files.  documents: running text.
#   tagged: a table, or CoNLL with its tags.  tokens: texts, or CoNLL with or without tags.
Expect = Literal["table", "pairs", "texts", "passages", "lines", "documents", "tagged", "tokens"]
WITH_ANSWERS = ("table", "pairs", "tagged")

SAMPLE_ROWS = 2000
_SAMPLE_CHARACTERS = 8 << 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


class Problem(str):
    """Why a record cannot be used. A malformed one could not even be parsed; `cells` is what there was."""

    fix: str
    malformed: bool
    cells: Sequence[Any]

    def __new__(cls, reason: str, fix: str, *, malformed: bool = False, cells: Sequence[Any] = ()) -> Self:
        problem = super().__new__(cls, reason)
        problem.fix = fix
        problem.malformed = malformed
        problem.cells = cells
        return problem


# A spreadsheet's empty row: it is no example, but predictions keep a place for it.
BLANK = Problem("the row is empty", "")

Record = tuple[int, Sequence[Any] | Problem]


@dataclass
class Table:
    """One pass over a file. `sample` holds the first records, which `records` yields too."""

    name: str
    format: str
    columns: list[str]
    records: Iterator[Record]
    named: bool = True  # False if the columns only have positions.
    plain: bool = False  # One text a line.
    findings: list[Finding] = field(default_factory=list)  # May grow until the last record is read.
    languages: dict[int, str] = field(default_factory=dict)  # Columns known to hold one language each.
    roles: dict[str, list[int]] = field(default_factory=dict)  # Roles that the format settles.
    source_lang: str | None = None  # The language that the file says it was translated from.
    files: list[str] = field(default_factory=list)  # Where each record is a file of its own.
    class_names: dict[int, tuple[str, ...]] = field(default_factory=dict)  # Of columns that hold class codes.
    bookkeeping: set[int] = field(default_factory=set)  # A tool's own columns, such as its counters.
    match_on: Literal["order", "key", "time"] = "order"  # How its rows find those of a translation.
    # What a tool's export means by an empty answer: that no label applies, or that or an open task.
    blank_answer: Literal["none", "doubtful"] | None = None
    schema: Any = None  # Of Parquet and Arrow: the file's own, in which a struct is one column.
    sample: list[Sequence[Any]] = field(init=False)
    sampled_whole: bool = field(init=False)

    def __post_init__(self) -> None:
        head, self.sampled_whole = take_sample(self.records)
        self.sample = [cells for _, cells in head if not isinstance(cells, Problem)]
        problems = (
            (line, cells) for line, cells in head if isinstance(cells, Problem) and cells is not BLANK
        )
        self.first_problem = next(problems, None)
        self.records = chain(head, self.records)

    def values(self, column: str) -> list[Any]:
        """The cells of a column in the sample, without the nulls. There are none if it is absent."""
        if column not in self.columns:
            return []
        index = self.columns.index(column)
        return [cells[index] for cells in self.sample if cells[index] is not None]


@dataclass
class Occurrences:
    """Counts something that a reader meets again and again, for a single finding at the end."""

    noun: str
    what: str  # Follows the count, as in "3 units" "had inline codes".
    level: Level = "note"
    count: int = 0
    lines: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if len(self.lines) < MAX_LINES and line not in self.lines[-1:]:
            self.lines.append(line)

    def findings(self, file: str) -> list[Finding]:
        if not self.count:
            return []
        return [
            finding_at(
                self.level, file, self.lines, f"{counted(self.count, self.noun)} {self.what}", quotes=()
            )
        ]


def take_sample(records: Iterator[tuple[int, Any]]) -> tuple[list[tuple[int, Any]], bool]:
    """The first records, and whether they are all."""
    head = []
    size = 0
    for record in records:
        head.append(record)
        size += len(str(record[1]))
        if len(head) >= SAMPLE_ROWS or size > _SAMPLE_CHARACTERS:
            return head, False
    return head, True


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def is_unnamed(column: str) -> bool:
    """Whether a header has a gap here. pandas fills one with a name of its own."""
    return re.fullmatch(r"|Unnamed: \d+", column) is not None


def positions(width: int) -> list[str]:
    """The names of columns that have none."""
    return [str(position) for position in range(1, width + 1)]


def as_text(cell: Any) -> str:
    """A cell as text. A list is a text in sentences; only a true null is missing, never the word for it."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "surrogateescape")
    if isinstance(cell, list):
        return " ".join(map(as_text, cell))
    return str(cell)


def as_number(cell: Any) -> float | None:
    """A finite number, written with a decimal point or comma."""
    text = as_text(cell).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def as_list(value: Any) -> list[Any]:
    """`value` if it is a list. Where a format wants a list, anything else holds no items."""
    return value if isinstance(value, list) else []


def objects_in(value: Any) -> list[dict[str, Any]]:
    """The dicts in a list."""
    return [item for item in as_list(value) if isinstance(item, dict)]


def written_list(text: str) -> list[Any] | None:
    """The items of `['a', 'b']` or `[1, 2]`, which is how pandas writes a list into a CSV."""
    if not (text.startswith("[") and text.endswith("]")) or len(text) > 10_000 or text.count("[") > 1:
        return None
    if re.fullmatch(r"\[[\d\s.]*\]", text):  # numpy writes no commas
        return list(text[1:-1].split())
    try:
        return list(ast.literal_eval(re.sub(r"'\s+'", "', '", text)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
