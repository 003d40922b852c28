"""A CSV dialect, and splitting lines by it so that a stray quote costs its own row at most."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from glotfit.data.formats.table import Problem
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.decoding import Text

NO_DELIMITER = "\udfff"  # For a file of one column. No decoder yields it.
# Stands in for a lone CR, which the csv module would take for the end of the row. No decoder yields it.
_RETURN = "\ud800"
_LONG_SEARCH = 100  # Lines. Repeating longer searches for a closing quote would take quadratic time.
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_QUOTE_NAMES = {None: "no quoting", '"': "double quotes", "'": "single quotes"}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = '"'
    padded: bool = False  # A space follows every delimiter.
    escaped: bool = False  # Quotes inside a field are written \" and not doubled.
    doubtful: bool = False  # Nothing shows yet whether quotes are syntax or text.

    @property
    def delimiter_name(self) -> str:
        return _DELIMITER_NAMES.get(self.delimiter, repr(self.delimiter))

    def __str__(self) -> str:
        quote = None if self.doubtful else self.quote
        return f"{self.delimiter_name}-separated, {_QUOTE_NAMES.get(quote, quote)}"

    def split(self, line: str) -> list[str]:
        """The fields of a line whose quotes, if any, are text."""
        cells = line.rstrip("\r").split(self.delimiter)
        return [cell.removeprefix(" ") for cell in cells] if self.padded else cells


class Rows:
    """The numbered rows of some lines. `width` is the usual number of fields, once it is known."""

    def __init__(self, lines: Iterable[str], dialect: Dialect, text: Text, width: int = 0) -> None:
        self.stray_quotes = 0  # Rows whose quotes were not valid syntax.
        self.is_excerpt = False  # If so, a quote that is open at the end may close later.
        self._lines = iter(lines)
        self._dialect = dialect
        self._text = text
        self._width = width
        self._number = 1
        self._ahead: deque[str] = deque()  # Lines that were read in search of a closing quote.
        self._taken = 0  # How many of them the current row spans.
        self._no_close_before = 0  # A quote left open before this line is known not to close properly.
        self._at_end = False
        csv.field_size_limit(2**31 - 1)  # Our own limit applies.

    def __iter__(self) -> Iterator[tuple[int, list[str] | Problem]]:
        quote = self._dialect.quote
        while (line := self._ahead.popleft() if self._ahead else next(self._lines, None)) is not None:
            if quote is None or quote not in line:
                yield self._number, self._dialect.split(line)
                self._number += 1
                continue
            self._ahead.appendleft(line)
            cells = self._quoted_row() or self._row_with_stray_quote(line)
            if self._at_end and self.is_excerpt:
                return
            yield self._number, cells
            self._number += self._taken
            for _ in range(self._taken):
                self._ahead.popleft()

    def _row_lines(self) -> Iterator[str]:
        """Feeds the csv module, which asks for a further line only inside quotes."""
        size = self._taken = 0
        while not self._taken or self._number >= self._no_close_before:
            if self._taken == len(self._ahead):
                if (line := next(self._lines, None)) is None:
                    self._at_end = True
                    return
                self._ahead.append(line)
            line = self._ahead[self._taken]
            self._taken += 1
            size += len(line) + 1
            if size > field_limit(self._text.options):
                raise too_long(self._text.name, self._number, self._text.options)
            body = line.rstrip("\r")
            yield body.replace("\r", _RETURN) + line[len(body) :] + self._text.newline

    def _quoted_row(self) -> list[str] | None:
        """The next row, or None if its quotes are not syntax."""
        dialect = self._dialect
        reader = csv.reader(
            self._row_lines(),
            delimiter=dialect.delimiter,
            quotechar=dialect.quote,
            skipinitialspace=dialect.padded,
            escapechar="\\" if dialect.escaped else None,
            strict=True,
        )
        try:
            cells = [cell.replace(_RETURN, "\r") for cell in next(reader)]
        except csv.Error:
            return None
        first = self._ahead[0]
        spans_lines = self._taken > 1
        if (
            dialect.doubtful
            and (spans_lines or '""' not in first)
            and all(map(self._fits, range(self._taken)))
        ):
            return None
        if len(cells) != self._width and (spans_lines or dialect.delimiter == "\t") and self._fits(0):
            return None
        return cells

    def _fits(self, index: int) -> bool:
        """Whether a line is a whole row by itself if its quotes are text."""
        return len(self._dialect.split(self._ahead[index])) == self._width

    def _row_with_stray_quote(self, line: str) -> list[str] | Problem:
        if self._taken > _LONG_SEARCH:
            self._no_close_before = self._number + self._taken - 1
        self._taken = 1
        self.stray_quotes += 1
        cells = self._dialect.split(line)
        if not self._width or len(cells) == self._width:
            return cells
        fix = "Close the quote and double any inside the text, or give --quote none."
        return Problem("a quote is unmatched", fix, malformed=True, cells=cells)
