"""A CSV dialect, and splitting lines by it so that a stray quote costs its own row at most."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from glotfit.data.formats.table import Problem
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.decoding import Text

# Decoded text holds no lone surrogate, so these can stand for what the csv module cannot take:
# no delimiter at all, one of several characters, and a line break that does not end the row.
NO_DELIMITER = "\udfff"
_LONG_DELIMITER = "\udffe"
_HIDE_BREAKS = str.maketrans("\r\n", "\ud800\ud801")
_SHOW_BREAKS = str.maketrans("\ud800\ud801", "\r\n")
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


class Rows:
    """The numbered rows that the csv module reads from some lines.

    Where it refuses a row's quotes, or they would join lines that are rows themselves, the row's first line
    is read again with its quotes as text. So a stray quote costs its own row at most.
    """

    def __init__(self, lines: Iterable[str], dialect: Dialect, text: Text, width: int = 0) -> None:
        """`width` is the usual number of fields, if it is known."""
        self.stray_quotes = 0  # Rows whose quotes were not valid syntax.
        self.is_excerpt = False  # If so, a quote that is open at the end may close later.
        self._dialect = dialect
        self._text = text
        self._width = width
        self._lines = self._prepared(lines)
        self._number = 1
        self._row_lines: list[str] = []  # Those that the csv module has taken for the current row.
        self._put_back: deque[str] = deque()
        self._no_close_before = 0  # A quote left open before this line is known not to close properly.
        self._has_hidden_breaks = False
        self._at_end = False
        csv.field_size_limit(2**31 - 1)  # Our own limit applies.

    def __iter__(self) -> Iterator[tuple[int, list[str] | Problem]]:
        while True:
            yield from self._sound_rows()
            if not self._row_lines or (self._at_end and self.is_excerpt):
                return
            yield self._number, self._row_with_stray_quote()
            self._number += 1

    def _sound_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Up to the end, or to a row with a stray quote, which is left in `_row_lines`."""
        quote = self._dialect.quote
        row_lines = self._row_lines
        with suppress(csv.Error):
            for cells in self._reader(self._feed(), quote):
                if quote and quote in row_lines[0] and self._quotes_are_text(cells):
                    return
                yield self._number, self._restored(cells)
                self._number += len(row_lines)
                row_lines.clear()

    def _reader(self, lines: Iterable[str], quote: str | None) -> Iterator[list[str]]:
        dialect = self._dialect
        return csv.reader(
            lines,
            delimiter=dialect.delimiter if len(dialect.delimiter) == 1 else _LONG_DELIMITER,
            quotechar=quote,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=dialect.padded,
            escapechar="\\" if quote and dialect.escaped else None,
            strict=True,
        )

    def _prepared(self, lines: Iterable[str]) -> Iterator[str]:
        """The lines as the csv module needs them, each with its ending."""
        delimiter = self._dialect.delimiter
        newline = self._text.newline
        for line in lines:
            body = line.rstrip("\r")
            if "\r" in body or "\n" in body:
                self._has_hidden_breaks = True
                line = body.translate(_HIDE_BREAKS) + line[len(body) :]
            if len(delimiter) > 1:
                line = line.replace(delimiter, _LONG_DELIMITER)
            yield line + newline

    def _restored(self, cells: list[str]) -> list[str]:
        if self._has_hidden_breaks:
            cells = [cell.translate(_SHOW_BREAKS) for cell in cells]
        return cells or [""]

    def _feed(self) -> Iterator[str]:
        """Hands lines to the csv module, which asks for a row's second line only inside quotes."""
        row_lines = self._row_lines
        limit = field_limit(self._text.options)
        size = 0
        while not row_lines or self._number >= self._no_close_before:
            line = self._put_back.popleft() if self._put_back else next(self._lines, None)
            if line is None:
                self._at_end = True
                return
            size = size + len(line) if row_lines else len(line)
            if size > limit:
                raise too_long(self._text.name, self._number, self._text.options)
            row_lines.append(line)
            if self._dialect.escaped and str(self._dialect.quote) not in row_lines[0]:
                line = line.replace("\\", "\\\\")  # In a row without quotes, a backslash is text.
            yield line

    def _quotes_are_text(self, cells: list[str]) -> bool:
        """Whether a row that the csv module accepts makes more sense without its quoting."""
        first = self._row_lines[0]
        spans_lines = len(self._row_lines) > 1
        is_doubtful = self._dialect.doubtful and (spans_lines or '""' not in first)
        if is_doubtful and all(map(self._is_whole_row, self._row_lines)):
            return True
        if len(cells) == self._width:
            return False
        return (spans_lines or self._dialect.delimiter == "\t") and self._is_whole_row(first)

    def _is_whole_row(self, line: str) -> bool:
        return len(self._unquoted(line)) == self._width

    def _unquoted(self, line: str) -> list[str]:
        """The fields of a line whose quotes are text."""
        return self._restored(next(self._reader([line], quote=None)))

    def _row_with_stray_quote(self) -> list[str] | Problem:
        first, *others = self._row_lines
        if len(self._row_lines) > _LONG_SEARCH:
            self._no_close_before = self._number + len(others)
        self._put_back.extendleft(reversed(others))
        self._row_lines.clear()
        self.stray_quotes += 1
        cells = self._unquoted(first)
        if not self._width or len(cells) == self._width:
            return cells
        fix = "Close the quote and double any inside the text, or give --quote none."
        return Problem("a quote is unmatched", fix, malformed=True, cells=cells)
