"""CSV, TSV and their relatives: which delimiter, which quoting, and then the rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glotfit.data.formats.header import filled_width, grid_table, name_count, names_languages
from glotfit.data.formats.splitting import Dialect, FieldTooLongError, Splitter
from glotfit.data.formats.table import Record, Table
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

# In order of preference: the rarer a character is in prose, the more its regularity means.
_DELIMITERS = ("\t", " ||| ", ";", "|", ",")
_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\r?')
FENCE = re.compile(r"```\w*\s*")
_NO_DELIMITER = "\udfff"  # No decoder yields it.
_TRIAL_LINES = 1000


@dataclass(frozen=True)
class Trial:
    """How well the start of a file reads in one dialect."""

    dialect: Dialect
    width: int
    regular: float  # The share of rows with `width` fields.
    headed: bool  # A row of familiar column names is at the top.
    rows: Sequence[Sequence[str]]
    repairs: int


def best_trial(text: Text) -> Trial | None:
    """The most regular reading with several columns, if there is one."""
    text.require_first_line()
    options, lines = text.options, text.head_lines()[:_TRIAL_LINES]
    stated = _SEP_LINE.fullmatch(lines[0])
    given = options.delimiter or (stated[1] if stated else None)
    if given and given == options.quote:
        raise DataError("--delimiter and --quote cannot be the same character.")
    lines = list(_without_wrapping(iter(lines)))
    candidates = [given] if given else [d for d in _DELIMITERS if d in text.head and d != options.quote]
    trials = [_with_best_quoting(lines, delimiter, text) for delimiter in candidates]
    if given:
        return trials[0]
    trials = [trial for trial in trials if trial.width > 1]
    top = max((trial.regular for trial in trials), default=0)
    close = [trial for trial in trials if trial.headed] or [t for t in trials if t.regular >= top - 0.1]
    return max(
        close, key=lambda t: (t.dialect.delimiter == "\t", round(t.regular, 2), -t.repairs), default=None
    )


def single_column(text: Text) -> Trial:
    """A spreadsheet's one column: quotes are syntax, and nothing separates fields."""
    return _with_best_quoting(text.head_lines()[:_TRIAL_LINES], _NO_DELIMITER, text)


def read_delimited(text: Text, trial: Trial) -> Table:
    dialect = trial.dialect
    kind = f"{dialect if trial.width > 1 else 'one column'}, {text.encoding}"
    fix = f"The text seems to hold {dialect.delimiter_name}s without quotes. Quote it" + (
        "." if dialect.delimiter == "\t" else ", or save the file with tabs."
    )
    return grid_table(text.content, kind, _records(text, trial), text.findings, fix)


def _records(text: Text, trial: Trial) -> Iterator[Record]:
    lines = text.lines()
    wrapped = _SEP_LINE.fullmatch(text.head_lines()[0]) or FENCE.fullmatch(text.head_lines()[0])
    limit = field_limit(text.options)
    try:
        lines = _without_wrapping(lines) if wrapped else lines
        yield from Splitter(lines, trial.dialect, text.newline, limit, trial.width)
    except FieldTooLongError as error:
        raise too_long(text.name, error.args[0], text.options) from None


def _without_wrapping(lines: Iterator[str]) -> Iterator[str]:
    """Blank out Excel's `sep=;` line, or the code fence around a pasted table. Line numbers stay."""
    first = next(lines, "")
    fenced = FENCE.fullmatch(first)
    yield "" if fenced or _SEP_LINE.fullmatch(first) else first
    for line in lines:
        yield "" if fenced and line.strip() == "```" else line


def _try(lines: list[str], dialect: Dialect, text: Text) -> Trial:
    splitter = Splitter(iter(lines), dialect, text.newline, 1 << 30)
    splitter.is_excerpt = not text.is_whole or len(lines) == _TRIAL_LINES
    rows = [cells for _, cells in splitter if filled_width(cells)]
    widths = Counter(map(len, rows))
    header = _header_row(rows, text.content)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if header and widths[width] < 0.9 * len(rows):
        width = len(header)
    body = rows[rows.index(header) :] if header else rows
    regular = sum(len(cells) == width for cells in body) / max(1, len(body))
    return Trial(dialect, width, regular, header is not None, rows, splitter.repairs)


def _header_row(rows: Sequence[Sequence[str]], content: Content) -> Sequence[str] | None:
    for at, cells in enumerate(rows[:10]):
        tidy = len(cells) > 1 and all(len(cell.split()) <= 4 and "\t" not in cell for cell in cells)
        if tidy and (name_count(cells, content) > min(at, 1) or (not at and names_languages(cells))):
            return cells
    return None


def _with_best_quoting(lines: list[str], delimiter: str, text: Text) -> Trial:
    given = text.options.quote
    starts = [line for line in lines if delimiter in line]
    padded = len(delimiter) == 1 and delimiter not in " \t" and _is_padded(starts, delimiter)

    def attempt(quote: str | None, escaped: bool = False) -> Trial:
        return _try(lines, Dialect(delimiter, quote, padded, escaped), text)

    if given == "none" or len(delimiter) > 1 or delimiter == '"':
        return attempt(None)
    quoted = attempt(given or '"')
    if not given and _count_enclosed(lines, delimiter, "'") > _count_enclosed(lines, delimiter, '"'):
        single = attempt("'")
        if _quotes_are_syntax(single, attempt(None)) and single.regular >= quoted.regular:
            return single
    if quoted.repairs and any("\\" + str(quoted.dialect.quote) in line for line in lines):
        escaped = attempt(quoted.dialect.quote, escaped=True)
        if escaped.repairs < quoted.repairs / 2 and escaped.regular >= quoted.regular:
            return escaped
    if given or delimiter in ",;" or (delimiter == _NO_DELIMITER and text.content.source.ending != "tsv"):
        return quoted
    bare = attempt(None)
    if _quotes_are_syntax(quoted, bare):
        return quoted
    if any('"' in line for line in lines):
        return bare
    return replace(quoted, dialect=replace(quoted.dialect, doubtful=True))


def _is_padded(lines: list[str], delimiter: str) -> bool:
    outside = [re.sub(r'"[^"]*("|$)', '""', line).rstrip() for line in lines if line.count('"') % 2 == 0]
    gaps = [cell for line in outside for cell in line.split(delimiter)[1:] if cell[:1] not in '"']
    return bool(gaps) and all(cell.startswith(" ") for cell in gaps)


def _count_enclosed(lines: list[str], delimiter: str, quote: str) -> int:
    """How many fields start with the quote, plus how many end with it."""
    edge = re.escape(delimiter)
    return len(re.findall(f"(?m)(?:^|{edge} ?){quote}|{quote}(?={edge}|\r?$)", "\n".join(lines)))


def _quotes_are_syntax(quoted: Trial, bare: Trial) -> bool:
    """Whether a program wrote the quotes, as opposed to the authors of the texts."""
    quote = str(quoted.dialect.quote)
    if quoted.regular != bare.regular and (quoted.regular > bare.regular or bare.regular > 0.98):
        return quoted.regular > bare.regular
    if quoted.width != bare.width:
        return not quoted.repairs
    if len(quoted.rows) < len(bare.rows) and bare.regular == 1:
        # Each line is a whole row by itself, so the quotes that join lines are stray ones.
        return False
    cells = [cell for row in bare.rows for cell in row]
    enclosed = [cell for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == quote]
    doubled = sum(quote * 2 in cell[1:-1] for cell in enclosed)
    loose = sum(quote in cell[1:-1] and quote not in (cell[0], cell[-1]) for cell in cells)
    if doubled > quoted.repairs + loose or len(enclosed) >= 0.9 * len(bare.rows) > quoted.repairs * 10:
        return True
    # Excel also quotes every field that holds a comma.
    with_commas = [cell for cell in cells if "," in cell]
    return bool(enclosed) and with_commas == enclosed and not quoted.repairs + loose
