"""Excel's .xlsx. Text stays text: it never becomes a formula, a number or a link."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any

import xlsxwriter
from rich.cells import cell_len
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_range_abs

from glotfit.data.output.spool import BATCH_ROWS, OutputSpool, spooled
from glotfit.data.output.values import OutputRow, as_builtin, as_text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

MAX_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767  # in UTF-16 code units
MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 digits of a number
# In characters. A wider text is wrapped.
_WIDEST_COLUMN = 80
_NUMBER_WIDTH = 10
_CHOICES_SHEET = "choices"
_LONGEST_INLINE_LIST = 255
_NO_TIME = datetime(1980, 1, 1, tzinfo=UTC)  # so that the same rows give the same bytes
_ADVICE = "Nothing was written. Give --out an ending with no such limit: .csv, .jsonl or .parquet."


def write_excel(
    rows: Iterable[OutputRow],
    file: IO[bytes],
    empty_header: Sequence[str] = (),
    choices: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """One sheet with a header. What does not fit in a sheet is refused, and never cut."""
    with (
        spooled(_within_limits(rows), empty_header) as spool,
        tempfile.TemporaryDirectory(prefix="glotfit-") as folder,
    ):
        # A workbook is a zip archive, which cannot be written straight into a compressed stream.
        path = Path(folder, "rows.xlsx")
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(path, options) as workbook:
                workbook.set_properties({"created": _NO_TIME})
                _fill(workbook, spool, choices or {})
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError that XlsxWriter wrapped
        with path.open("rb") as saved:
            shutil.copyfileobj(saved, file)


def _within_limits(rows: Iterable[OutputRow]) -> Iterator[OutputRow]:
    """Each cell as JSON. It stops at the first row that does not fit, so the rest need not be computed."""
    for number, row in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise DataError(f"An Excel sheet holds {MAX_ROWS:,} rows, and there are more.\n{_ADVICE}")
        if len(row) > MAX_COLUMNS:
            raise DataError(
                f"An Excel sheet holds {MAX_COLUMNS:,} columns, and there are {len(row):,}.\n{_ADVICE}"
            )
        cells = {column: _as_cell(value) for column, value in row.items()}
        for column, cell in cells.items():
            if _is_too_long(column) or _is_too_long(cell):
                raise DataError(
                    f"An Excel cell holds {MAX_CELL_LENGTH:,} characters, and {excerpt(column)} in row "
                    f"{number:,} has more.\n{_ADVICE}"
                )
        # An Arrow column has one type, and each cell here has its own.
        yield {column: json.dumps(cell) for column, cell in cells.items()}


def cell_pieces(text: str) -> list[str]:
    """The text in pieces that each fit in a cell."""
    if not _is_too_long(text):
        return [text]
    length = MAX_CELL_LENGTH // 2  # a character may be two code units
    return [text[start : start + length] for start in range(0, len(text), length)]


def _is_too_long(cell: object) -> bool:
    return isinstance(cell, str) and len(cell.encode("utf-16-le", "surrogatepass")) > 2 * MAX_CELL_LENGTH


def _as_cell(value: Any) -> str | float | bool | None:
    value = as_builtin(value)
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER:
        return value
    return as_text(value)


def _width(cell: object) -> int:
    """In characters. Those of Chinese or Japanese count twice."""
    return cell_len(cell[:_WIDEST_COLUMN]) if isinstance(cell, str) else _NUMBER_WIDTH


def _cells(spool: OutputSpool) -> Iterator[list[Any]]:
    for row in spool:
        yield json.loads(f"[{','.join(cell or 'null' for cell in row)}]")


def _fill(workbook: xlsxwriter.Workbook, spool: OutputSpool, choices: Mapping[str, Sequence[str]]) -> None:
    sheet = workbook.add_worksheet()
    sheet.freeze_panes(1, 0)
    bold = workbook.add_format({"bold": True})
    plain = workbook.add_format()
    wrapped = workbook.add_format({"text_wrap": True})
    as_typed = workbook.add_format({"num_format": "@"})  # or Excel would make 7 of 007, and a date of 1-2
    first_rows = list(islice(_cells(spool), BATCH_ROWS))
    for place, column in enumerate(spool.columns):
        cells = [column, *(row[place] for row in first_rows), *choices.get(column, ())]
        width = max(map(_width, cells))
        sheet.set_column(place, place, min(width + 2, _WIDEST_COLUMN))
        sheet.write_string(0, place, as_text(column), bold)
    blanks = [as_typed if column in choices else plain for column in spool.columns]
    number = 0
    for number, row in enumerate(_cells(spool), 1):
        for place, cell in enumerate(row):
            if isinstance(cell, str):
                # `write` would look for formulas and links in it.
                sheet.write_string(number, place, cell, wrapped)
            elif cell is None:
                # With no format, an empty row is left out.
                sheet.write_blank(number, place, None, blanks[place])
            else:
                sheet.write(number, place, cell)
    for place, column in enumerate(spool.columns):
        if column in choices and number:
            # With no error to show, Excel also takes a value that is typed and not in the list.
            rule = {"validate": "list", "source": _source(workbook, choices[column]), "show_error": False}
            sheet.data_validation(1, place, number, place, rule)


def _source(workbook: xlsxwriter.Workbook, values: Sequence[str]) -> list[str] | str:
    """The values of a drop-down list, or where they stand on a hidden sheet if they do not fit in a rule."""
    values = list(map(as_text, values))
    are_plain = all(re.fullmatch(r"\w[\w .-]*", value) for value in values)
    if are_plain and len(",".join(values).encode("utf-16-le")) <= 2 * _LONGEST_INLINE_LIST:
        return values
    sheet = workbook.add_worksheet(f"{_CHOICES_SHEET}{len(workbook.worksheets())}")
    sheet.hide()
    for number, value in enumerate(values):
        sheet.write_string(number, 0, value)
    return f"={sheet.name}!{xl_range_abs(0, 0, len(values) - 1, 0)}"
