"""Splits lines into fields, so that a stray quote costs its own row at most."""

import csv
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from glotfit.data.formats.table import Problem, Record

# Stands in for a lone CR, which the csv module would take for the end of the row. No decoder yields it.
_RETURN = "\ud800"
_LONG_SEARCH = 100  # Lines. Repeating longer searches for a closing quote would take quadratic time.
_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = '"'
    padded: bool = False  # A space follows every delimiter.
    escaped: bool = False  # Quotes inside a field are written \" and not doubled.
    doubtful: bool = False  # Nothing shows yet whether quotes are syntax or text.

    @property
    def delimiter_name(self) -> str:
        return _NAMES.get(self.delimiter, repr(self.delimiter))

    def __str__(self) -> str:
        quoting = {None: "no quoting", '"': "double quotes", "'": "single quotes"}.get(self.quote, self.quote)
        return f"{self.delimiter_name}-separated, {'no quoting' if self.doubtful else quoting}"


class FieldTooLongError(Exception):
    """A quoted field, whose first line is the argument, ran past the size limit."""


class Splitter:
    """Iterates over numbered records. `width` is the usual number of fields, once it is known."""

    def __init__(
        self, lines: Iterator[str], dialect: Dialect, newline: str, limit: int, width: int = 0
    ) -> None:
        self._lines, self._dialect, self._newline, self._limit = lines, dialect, newline, limit
        self._width = width
        self._returned: deque[str] = deque()
        self._taken: list[str] = []
        self._size = 0
        self.repairs = 0  # Records whose quotes were not valid syntax.
        self.is_excerpt = False  # If so, a quote that is open at the end may close later.
        self._number = 1
        self._at_end = False
        self._hopeless = 0  # A quote left open before this line is known not to close properly.
        if dialect.quote:
            csv.field_size_limit(max(csv.field_size_limit(), min(2 * limit, 2**31 - 1)))
            self._reader = csv.reader(
                iter(self._feed, None),
                delimiter=dialect.delimiter,
                quotechar=dialect.quote,
                skipinitialspace=dialect.padded,
                escapechar="\\" if dialect.escaped else None,
                strict=True,
            )

    def __iter__(self) -> Iterator[Record]:
        quote = self._dialect.quote
        while (line := self._next()) is not None:
            if quote is None or quote not in line:
                yield self._number, self._bare(line)
                self._number += 1
                continue
            cells = self._quoted(line)
            if self._at_end and self.is_excerpt:
                return
            yield self._number, cells
            self._number += len(self._taken)

    def _next(self) -> str | None:
        return self._returned.popleft() if self._returned else next(self._lines, None)

    def _bare(self, line: str) -> list[str]:
        cells = line.rstrip("\r").split(self._dialect.delimiter)
        return [cell.removeprefix(" ") for cell in cells] if self._dialect.padded else cells

    def _feed(self) -> str:
        if self._taken and self._number < self._hopeless:
            raise csv.Error
        line = self._next()
        if line is None:
            self._at_end = True
            raise csv.Error
        self._taken.append(line)
        self._size += len(line) + 1
        if self._size > self._limit:
            raise FieldTooLongError(self._number)
        body = line.rstrip("\r")
        return body.replace("\r", _RETURN) + line[len(body) :] + self._newline

    def _quoted(self, line: str) -> list[str] | Problem:
        self._returned.appendleft(line)
        self._taken, self._size = [], 0
        try:
            cells = [cell.replace(_RETURN, "\r") for cell in next(self._reader)]
        except csv.Error:
            return self._alone(line)
        if self._dialect.doubtful and self._quotes_are_text():
            return self._alone(line)
        if self._width and len(cells) != self._width and len(self._bare(line)) == self._width:
            merged = len(self._taken) > 1 or self._dialect.delimiter == "\t"
            return self._alone(line) if merged else cells
        return cells

    def _quotes_are_text(self) -> bool:
        whole_rows = all(len(self._bare(line)) == self._width for line in self._taken)
        return whole_rows and (len(self._taken) > 1 or str(self._dialect.quote) * 2 not in self._taken[0])

    def _alone(self, line: str) -> list[str] | Problem:
        """Read the first line with its quotes as text, and give back the lines that it would swallow."""
        if len(self._taken) > _LONG_SEARCH:
            self._hopeless = self._number + len(self._taken) - 1
        self._returned.extendleft(reversed(self._taken[1:]))
        self._taken = [line]
        self.repairs += 1
        cells = self._bare(line)
        if not self._width or len(cells) == self._width:
            return cells
        fix = "Close the quote and double any inside the text, or give --quote none."
        return Problem("a quote is unmatched", fix, malformed=True, cells=cells)
