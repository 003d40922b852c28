"""CSV, TSV and their relatives. The dialect is the one in which the first lines read most regularly.

csv.Sniffer and CleverCSV both misread ordinary files, such as tabs with bare quotes or a long first text.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from glotfit.data.formats.dialect import NO_DELIMITER, Dialect, Rows
from glotfit.data.formats.header import filled_width, grid_table, name_count, names_languages
from glotfit.data.formats.table import Table
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# In order of preference: the rarer a character is in prose, the more its regularity means.
_DELIMITERS = ("\t", " ||| ", ";", "|", ",")
_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\r?')
_FENCE = re.compile(r"```\w*\s*")


@dataclass(frozen=True)
class Fit:
    """How well the start of a file reads in one dialect."""

    dialect: Dialect
    rows: Sequence[Sequence[str]]
    width: int
    regular: float  # The share of rows with `width` fields.
    has_header: bool  # A row of familiar column names is at the top.
    stray_quotes: int


def best_fit(text: Text) -> Fit | None:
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


def read_delimited(text: Text, fit: Fit | None) -> Table:
    """Without a `fit`, the file is a spreadsheet's one column: quotes are syntax, and nothing separates."""
    choices = {"input_format": "csv", "delimiter": fit.dialect.delimiter} if fit else {}
    fit = fit or _best_quoting(NO_DELIMITER, text)
    dialect = fit.dialect
    kind = f"{dialect if fit.width > 1 else 'one column'}, {text.encoding}"
    fix = f"The text seems to hold {dialect.delimiter_name}s without quotes. Quote it"
    fix += "." if dialect.delimiter == "\t" else ", or save the file with tabs."
    rows = Rows(_without_wrapping(text.lines()), dialect, text, fit.width)
    table = grid_table(text.content, kind, iter(rows), text.findings, fix)
    table.choices.update(choices)
    return table


def _without_wrapping(lines: Iterable[str]) -> Iterator[str]:
    """Blank out Excel's `sep=;` line, or the code fence around a pasted table. Line numbers stay."""
    lines = iter(lines)
    first = next(lines, "")
    fenced = _FENCE.fullmatch(first)
    yield "" if fenced or _SEP_LINE.fullmatch(first) else first
    for line in lines:
        yield "" if fenced and line.strip() == "```" else line


def _fit(lines: list[str], dialect: Dialect, text: Text) -> Fit:
    reader = Rows(lines, dialect, text)
    reader.is_excerpt = not text.is_whole or len(lines) < text.head.count(text.newline)
    rows = [cells for _, cells in reader if filled_width(cells)]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    header_at = next((at for at, cells in enumerate(rows[:10]) if _is_header(cells, at, text)), None)
    if header_at is not None and widths[width] < 0.9 * len(rows):
        width = len(rows[header_at])
    body = rows[header_at:]
    regular = sum(len(cells) == width for cells in body) / max(1, len(body))
    return Fit(dialect, rows, width, regular, header_at is not None, reader.stray_quotes)


def _is_header(cells: Sequence[str], position: int, text: Text) -> bool:
    if len(cells) < 2 or any(len(cell.split()) > 4 or "\t" in cell for cell in cells):
        return False
    if position == 0:
        return name_count(cells, text.content) > 0 or names_languages(cells)
    return name_count(cells, text.content) > 1


def _best_quoting(delimiter: str, text: Text) -> Fit:
    lines = list(_without_wrapping(text.head_lines()))
    sample = "\n".join(lines)
    given = text.options.quote
    padded = len(delimiter) == 1 and not delimiter.isspace() and _is_padded(lines, delimiter)

    def attempt(quote: str | None, escaped: bool = False) -> Fit:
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


def _quotes_are_syntax(quoted: Fit, bare: Fit) -> bool:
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
