"""CSV, TSV and their relatives, split by the csv module.

The dialect is the one in which the first lines read most regularly. csv.Sniffer and CleverCSV both
misread ordinary files, such as tabs with bare quotes or a long first text.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from glotfit.data import formulas
from glotfit.data.formats.header import grid_table, name_count, names_languages
from glotfit.data.formats.table import Problem, Table, filled_width
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# Decoded text holds no lone surrogate, so these can stand for what the csv module cannot take:
# no delimiter at all, one of several characters, and a line break that does not end the row.
NO_DELIMITER = "\udfff"
_LONG_DELIMITER = "\udffe"
_HIDE_BREAKS = str.maketrans("\r\n", "\ud800\ud801")
_SHOW_BREAKS = str.maketrans("\ud800\ud801", "\r\n")
_LONG_SEARCH = 100  # Lines. Repeating longer searches for a closing quote would take quadratic time.
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_QUOTE_NAMES = {None: "no quoting", '"': "double quotes", "'": "single quotes"}

# In order of preference: the rarer a character is in prose, the more its regularity means.
_DELIMITERS = ("\t", " ||| ", ";", "|", ",")
_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\r?')
_FENCE = re.compile(r"```\w*\s*")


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

    def __init__(self, blocks: Iterable[list[str]], dialect: Dialect, text: Text, width: int = 0) -> None:
        """The lines come in `blocks`. `width` is the usual number of fields, if it is known."""
        self.stray_quotes = 0  # Rows whose quotes were not valid syntax.
        self.is_excerpt = False  # If so, a quote that is open at the end may close later.
        self.unescapes = False  # Whether an apostrophe before a formula only keeps it from being run.
        self._dialect = dialect
        self._text = text
        self._width = width
        self._blocks = map(self._prepared, filter(None, blocks))
        self._number = 1
        self._row_lines: list[str] = []  # Those that the csv module has taken for the current row.
        self._waiting: deque[str] = deque()  # The rest of a block, to be read with care.
        self._no_close_before = 0  # A quote left open before this line is known not to close properly.
        self._has_hidden_breaks = False
        self._at_end = False
        csv.field_size_limit(2**31 - 1)  # Our own limit applies.

    def __iter__(self) -> Iterator[tuple[int, list[str] | Problem]]:
        return chain.from_iterable(self._row_blocks())

    def _row_blocks(self) -> Iterator[Iterable[tuple[int, list[str] | Problem]]]:
        for lines in self._blocks:
            yield self._regular_rows(lines)
            while self._waiting:
                yield self._sound_rows()
                if self._at_end and self.is_excerpt:
                    return
                if self._row_lines:
                    yield [(self._number, self._row_with_stray_quote())]
                    self._number += 1

    def _regular_rows(self, lines: list[str]) -> list[tuple[int, list[str]]]:
        """The block's first rows, as far as they need no second look. Its other lines are left waiting."""
        dialect = self._dialect
        rows = []
        taken = 0
        is_plain = not (dialect.escaped or self._has_hidden_breaks) and self._number >= self._no_close_before
        block = "".join(lines)
        if is_plain and len(block) <= field_limit(self._text.options):
            unescapes = self.unescapes and formulas.may_have_escapes(block)
            reader: Any = self._reader(lines, dialect.quote)
            with suppress(csv.Error):
                for cells in reader:
                    if len(cells) != self._width or (dialect.doubtful and str(dialect.quote) in lines[taken]):
                        break
                    rows.append((self._number + taken, self._restored(cells) if unescapes else cells))
                    taken = reader.line_num
        self._number += taken
        self._waiting.extend(lines[taken:])
        return rows

    def _sound_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those of the waiting lines, up to any row with a stray quote, which is left in `_row_lines`."""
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

    def _prepared(self, lines: list[str]) -> list[str]:
        """The lines as the csv module needs them, each with its ending."""
        delimiter = self._dialect.delimiter
        newline = self._text.newline
        bodies = "".join([line.rstrip("\r") for line in lines])
        if "\r" in bodies or "\n" in bodies:
            self._has_hidden_breaks = True
            lines = list(map(_with_hidden_breaks, lines))
        if len(delimiter) > 1:
            lines = [line.replace(delimiter, _LONG_DELIMITER) for line in lines]
        return [line + newline for line in lines]

    def _restored(self, cells: list[str]) -> list[str]:
        if self._has_hidden_breaks:
            cells = [cell.translate(_SHOW_BREAKS) for cell in cells]
        if self.unescapes and "'" in "".join(cells):
            cells = list(map(formulas.unescape, cells))
        return cells or [""]

    def _feed(self) -> Iterator[str]:
        """Hands lines to the csv module, which asks for a row's second line only inside quotes."""
        row_lines = self._row_lines
        limit = field_limit(self._text.options)
        size = 0
        while not row_lines or self._number >= self._no_close_before:
            if row_lines and not self._waiting:
                self._waiting.extend(next(self._blocks, ()))
                self._at_end = not self._waiting
            if not self._waiting:
                return
            line = self._waiting.popleft()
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
        self._waiting.extendleft(reversed(others))
        self._row_lines.clear()
        self.stray_quotes += 1
        cells = self._unquoted(first)
        if not self._width or len(cells) == self._width:
            return cells
        fix = "Close the quote and double any inside the text, or give --quote none."
        return Problem("a quote is unmatched", fix, malformed=True, cells=cells)


def _with_hidden_breaks(line: str) -> str:
    body = line.rstrip("\r")
    return body.translate(_HIDE_BREAKS) + line[len(body) :]


@dataclass(frozen=True)
class DialectFit:
    """How well the start of a file reads in one dialect."""

    dialect: Dialect
    rows: Sequence[Sequence[str]]
    width: int
    regular: float  # The share of rows with `width` fields.
    has_header: bool  # A row of familiar column names is at the top.
    stray_quotes: int


def best_fit(text: Text) -> DialectFit | None:
    """The most regular reading with several columns, if there is one."""
    stated = _SEP_LINE.fullmatch(text.head_lines(1)[0])
    if given := text.options.delimiter or (stated and stated[1]):
        if given == text.options.quote:
            raise DataError("--delimiter and --quote cannot be the same character.")
        return _best_quoting(given, text)
    delimiters = [each for each in _DELIMITERS if each in text.head and each != text.options.quote]
    fits = [fit for each in delimiters if (fit := _best_quoting(each, text)).width > 1]
    top = max((fit.regular for fit in fits), default=0)
    close = [fit for fit in fits if fit.has_header] or [fit for fit in fits if fit.regular >= top - 0.1]
    return max(
        close,
        key=lambda fit: (fit.dialect.delimiter == "\t", round(fit.regular, 2), -fit.stray_quotes),
        default=None,
    )


def read_delimited(text: Text, fit: DialectFit | None) -> Table:
    """Without a `fit`, the file is a spreadsheet's one column: quotes are syntax, and nothing separates."""
    fit = fit or _best_quoting(NO_DELIMITER, text)
    dialect = fit.dialect
    kind = f"{dialect if fit.width > 1 else 'one column'}, {text.encoding}"
    fix = f"The text seems to hold {dialect.delimiter_name}s without quotes. Quote it"
    fix += "." if dialect.delimiter == "\t" else ", or save the file with tabs."
    rows = Rows(_without_wrapping(text.line_blocks()), dialect, text, fit.width)
    rows.unescapes = formulas.are_escaped(cell for cells in fit.rows for cell in cells)
    return grid_table(text.content, kind, iter(rows), text.findings, fix, dialect.delimiter)


def _without_wrapping(blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    """Blank out Excel's `sep=;` line, or the code fence around a pasted table. Line numbers stay."""
    blocks = filter(None, blocks)
    first, *others = next(blocks, [""])
    fenced = _FENCE.fullmatch(first)
    first = "" if fenced or _SEP_LINE.fullmatch(first) else first
    for lines in chain([[first, *others]], blocks):
        yield ["" if line.strip() == "```" else line for line in lines] if fenced else lines


def _fit(lines: list[str], dialect: Dialect, text: Text) -> DialectFit:
    reader = Rows([lines], dialect, text)
    reader.is_excerpt = not text.is_whole or len(lines) < text.head.count(text.newline)
    rows = [cells for _, cells in reader if filled_width(cells)]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    header_at = next((at for at, cells in enumerate(rows[:10]) if _is_header(cells, at, text)), None)
    if header_at is not None and widths[width] < 0.9 * len(rows):
        width = len(rows[header_at])
    body = rows[header_at:]
    regular = sum(len(cells) == width for cells in body) / max(1, len(body))
    return DialectFit(dialect, rows, width, regular, header_at is not None, reader.stray_quotes)


def _is_header(cells: Sequence[str], position: int, text: Text) -> bool:
    if len(cells) < 2 or any(len(cell.split()) > 4 or "\t" in cell for cell in cells):
        return False
    if position == 0:
        return name_count(cells, text.content) > 0 or names_languages(cells)
    return name_count(cells, text.content) > 1


def _best_quoting(delimiter: str, text: Text) -> DialectFit:
    (lines,) = _without_wrapping([text.head_lines()])
    sample = "\n".join(lines)
    given = text.options.quote
    padded = len(delimiter) == 1 and not delimiter.isspace() and _is_padded(lines, delimiter)

    def attempt(quote: str | None, escaped: bool = False) -> DialectFit:
        return _fit(lines, Dialect(delimiter, quote, padded, escaped), text)

    def count_at_edges(quote: str) -> int:
        edge = re.escape(delimiter)
        return len(re.findall(f"(?m)(?:^|{edge} ?){quote}|{quote}(?={edge}|\r?$)", sample))

    if given == "none" or len(delimiter) > 1 or delimiter == '"':
        return attempt(None)
    quote = given or '"'
    quoted = attempt(quote)
    if not given and count_at_edges("'") > count_at_edges('"'):
        single = attempt("'")
        if _quotes_are_syntax(single, attempt(None)) and single.regular >= quoted.regular:
            return single
    if quoted.stray_quotes and f"\\{quote}" in sample:
        escaped = attempt(quote, escaped=True)
        if escaped.stray_quotes < quoted.stray_quotes / 2 and escaped.regular >= quoted.regular:
            return escaped
    if given or delimiter in ",;" or (delimiter == NO_DELIMITER and text.content.source.ending != "tsv"):
        return quoted
    if '"' not in sample:
        return replace(quoted, dialect=replace(quoted.dialect, doubtful=True))
    bare = attempt(None)
    return quoted if _quotes_are_syntax(quoted, bare) else bare


def _is_padded(lines: list[str], delimiter: str) -> bool:
    unquoted = [re.sub(r'"[^"]*"', '""', line).rstrip() for line in lines if line.count('"') % 2 == 0]
    cells = [cell for line in unquoted for cell in line.split(delimiter)[1:] if cell[:1] not in '"']
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _quotes_are_syntax(quoted: DialectFit, bare: DialectFit) -> bool:
    """Whether a program wrote the quotes, as opposed to the authors of the texts."""
    if quoted.regular != bare.regular and (quoted.regular > bare.regular or bare.regular > 0.98):
        return quoted.regular > bare.regular
    if quoted.width != bare.width:
        return not quoted.stray_quotes
    if len(quoted.rows) < len(bare.rows) and bare.regular == 1:
        return False  # Each line is a whole row by itself, so the quotes that join lines are stray ones.
    quote = str(quoted.dialect.quote)
    cells = [cell for row in bare.rows for cell in row]
    enclosed = [cell for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == quote]
    doubled = sum(quote * 2 in cell[1:-1] for cell in enclosed)
    loose = quoted.stray_quotes + sum(quote in cell and quote not in (cell[0], cell[-1]) for cell in cells)
    if doubled > loose or len(enclosed) >= 0.9 * len(bare.rows) > quoted.stray_quotes * 10:
        return True
    # Excel also quotes every field that holds a comma.
    return bool(enclosed) and not loose and enclosed == [cell for cell in cells if "," in cell]
