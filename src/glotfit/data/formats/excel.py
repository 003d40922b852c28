"""Excel and OpenDocument spreadsheets. A record's line is its row number on the sheet."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from glotfit.data.findings import Finding, listed
from glotfit.data.formats.header import grid_table, name_count
from glotfit.data.formats.table import Record, Table
from glotfit.data.limits import LimitError, field_limit, too_long
from glotfit.data.sources.streams import BLOCK, DAMAGE, Content
from glotfit.errors import DataError
from glotfit.terminal import excerpt, printable

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
_MAX_CELLS = 30_000_000


def is_spreadsheet(head: bytes) -> bool:
    """Other zip archives are unpacked before their format is asked for."""
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_spreadsheet(content: Content) -> Table:
    from python_calamine import CalamineWorkbook

    findings: list[Finding] = []
    with _errors(content):
        _check_extent(content)
        book = CalamineWorkbook.from_filelike(content.seekable())
        name = _named_sheet(book, content) if content.options.sheet else _data_sheet(book, content, findings)
        sheet = book.get_sheet_by_name(name)
    kind = f"spreadsheet, sheet {excerpt(name)}"
    return grid_table(content, kind, _records(sheet, content), findings)


def _check_extent(content: Content) -> None:
    """The reader allots memory to every cell up to the furthest one, and aborts the process if it cannot."""
    if not content.head.startswith(b"PK"):
        return
    with zipfile.ZipFile(content.seekable()) as archive:
        for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            letters, row = b"A", 1
            with archive.open(member) as sheet:
                while block := sheet.read(BLOCK):
                    cells = _FILLED_CELL.findall(block) or [(b"A", b"1")]
                    letters = max(letters, *{column for column, _ in cells}, key=lambda c: (len(c), c))
                    row = max(row, int(cells[-1][1]))
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
            if columns * row > _MAX_CELLS:
                raise LimitError(
                    f"{content.name} has cells as far out as {letters.decode()}{row}, over the limit of "
                    f"{_MAX_CELLS:,} cells.\nDelete any stray ones, or save the sheet as CSV."
                )


def _named_sheet(book: Any, content: Content) -> str:
    wanted, sheets = str(content.options.sheet), list(book.sheet_names)
    for position, name in [*((name, name) for name in sheets), *enumerate(sheets, 1)]:
        if str(position).strip().casefold() == wanted.strip().casefold():
            return str(name)
    raise DataError(f"{content.name} has no sheet {excerpt(wanted)}. --sheet can be {listed(sheets, 20)}.")


def _data_sheet(book: Any, content: Content, findings: list[Finding]) -> str:
    """The only sheet that holds a table, as opposed to notes or nothing."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    ranks = {}
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name)
            top = [cells for _, cells in islice(_records(sheet, content), 20)]
            if top:
                headed = any(name_count(cells, content) for cells in top)
                ranks[about.name] = (headed and sheet.height > 1, sheet.width > 1 and sheet.height > 1)
    if not ranks:
        raise DataError(f"{content.name} has no visible sheet with anything on it.")
    best = [str(name) for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise DataError(
            f"{content.name} has several sheets with data: {listed(best)}.\nChoose one with --sheet."
        )
    if len(ranks) > 1:
        others = listed(name for name in ranks if name != best[0])
        message = f"{content.name}: reading sheet {excerpt(best[0])}, not {others}. --sheet chooses another."
        findings.append(Finding("note", message, file=content.name))
    return best[0]


def _records(sheet: Any, content: Content) -> Iterator[Record]:
    if not sheet.height:
        return
    limit = field_limit(content.options)
    with _errors(content):
        for line, row in enumerate(sheet.iter_rows(), 1):
            cells = [_shown(cell) for cell in row]
            if max(map(len, cells), default=0) > limit:
                raise too_long(content.name, line, content.options)
            yield line, cells or [""]


def _shown(cell: Any) -> str:
    """A spreadsheet stores 12 as 12.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


@contextmanager
def _errors(content: Content) -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except BaseException as error:
        # A panic in the Rust reader arrives as a BaseException of a class that cannot be imported.
        if not isinstance(error, (CalamineError, *DAMAGE)) and "Panic" not in type(error).__name__:
            raise
        raise DataError(
            f"{content.name} cannot be read as a spreadsheet: {printable(str(error))}.\n"
            "Save it again without a password, as .xlsx or CSV."
        ) from None
