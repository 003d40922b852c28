"""Excel's .xlsx. Text stays text: it never becomes a formula, a number or a link."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any

import xlsxwriter
from rich.cells import cell_len
from xlsxwriter.exceptions import FileCreateError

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
_NO_TIME = datetime(1980, 1, 1, tzinfo=UTC)  # so that the same rows give the same bytes
_ADVICE = "Nothing was written. Give --out an ending with no such limit: .csv, .jsonl or .parquet."


def write_excel(rows: Iterable[OutputRow], file: IO[bytes], empty_header: Sequence[str] = ()) -> None:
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
                _fill(workbook, spool)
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


def _fill(workbook: xlsxwriter.Workbook, spool: OutputSpool) -> None:
    sheet = workbook.add_worksheet()
    sheet.freeze_panes(1, 0)
    bold = workbook.add_format({"bold": True})
    plain = workbook.add_format()
    wrapped = workbook.add_format({"text_wrap": True})
    first_rows = list(islice(_cells(spool), BATCH_ROWS))
    for place, column in enumerate(spool.columns):
        width = max(_width(cell) for cell in [column, *(row[place] for row in first_rows)])
        sheet.set_column(place, place, min(width + 2, _WIDEST_COLUMN))
        sheet.write_string(0, place, as_text(column), bold)
    for number, row in enumerate(_cells(spool), 1):
        for place, cell in enumerate(row):
            if isinstance(cell, str):
                # `write` would look for formulas and links in it.
                sheet.write_string(number, place, cell, wrapped)
            elif cell is None:
                sheet.write_blank(number, place, None, plain)  # with no format, an empty row is left out
            else:
                sheet.write(number, place, cell)
