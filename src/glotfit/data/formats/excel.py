"""Excel and OpenDocument spreadsheets. A record's line is its row number on the sheet."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from glotfit.data.findings import Finding, finding_at, listed
from glotfit.data.formats.header import grid_table, name_count
from glotfit.data.formats.table import Problem, Record, Table, as_number, positions
from glotfit.data.languages import is_language
from glotfit.data.limits import LimitError, field_limit, too_long
from glotfit.data.sources.files import split_of
from glotfit.data.sources.streams import BLOCK, Content
from glotfit.errors import DataError, GlotfitError
from glotfit.terminal import excerpt, printable

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
_ABOUT_THE_DATA = re.compile(r"(?i)read ?me|instructions|guidelines|legend|code ?book")
_MAX_CELLS = 30_000_000
_SHEET_COLUMN = "sheet"


def is_spreadsheet(head: bytes) -> bool:
    """Other zip archives are unpacked before their format is asked for."""
    return head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_spreadsheet(content: Content) -> Table:
    """The sheet that is named, the only one with a table, or all of them if each holds one class."""
    findings: list[Finding] = []
    with _errors(content):
        book = _open(content)
        wanted = content.source.section or content.options.sheet
        names = [_named_sheet(book, wanted, content)] if wanted else _data_sheets(book, content, findings)
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    if len(sheets) > 1:
        return _sheet_for_each_class(sheets, content, findings)
    kind = f"spreadsheet, sheet {excerpt(names[0])}"
    return grid_table(content, kind, _records(sheets[names[0]], content), findings)


def sections(content: Content) -> list[str]:
    """The sheets that each hold a table."""
    with _errors(content):
        return _data_sheets(_open(content), content, [])


def _open(content: Content) -> Any:
    from python_calamine import CalamineWorkbook

    if content.head.startswith(b"PK"):
        with zipfile.ZipFile(content.seekable()) as archive:
            if not any(name.startswith(("xl/", "content.xml")) for name in archive.namelist()):
                raise DataError(
                    f"{content.name} is a Word or PowerPoint file. Save its text as a plain file."
                )
            for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
                _check_extent(archive, member, content.name)
    return CalamineWorkbook.from_filelike(content.seekable())


def _check_extent(archive: zipfile.ZipFile, member: str, name: str) -> None:
    """The reader allots memory to every cell up to the furthest one, and aborts the process if it cannot."""
    last_column = b"A"
    last_row = 1
    with archive.open(member) as sheet:
        while block := sheet.read(BLOCK):
            cells = _FILLED_CELL.findall(block) or [(b"A", b"1")]
            last_column = max(last_column, *{column for column, _ in cells}, key=lambda c: (len(c), c))
            last_row = max(last_row, int(cells[-1][1]))
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last_column)))
    if columns * last_row > _MAX_CELLS:
        raise LimitError(
            f"{name} has cells as far out as {last_column.decode()}{last_row}, over the limit of "
            f"{_MAX_CELLS:,} cells.\nDelete any stray ones, or save the sheet as CSV."
        )


def _named_sheet(book: Any, wanted: str, content: Content) -> str:
    """A sheet by its name in any case, or else by its position."""
    names: list[str] = list(book.sheet_names)
    for key, name in chain(zip(names, names, strict=True), zip(positions(len(names)), names, strict=True)):
        if key.strip().casefold() == wanted.strip().casefold():
            return name
    raise DataError(f"{content.name} has no sheet {excerpt(wanted)}. --sheet can be {listed(names, 20)}.")


def _data_sheets(book: Any, content: Content, findings: list[Finding]) -> list[str]:
    """The sheets that hold a table, as opposed to notes or nothing."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    ranks = {}
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name)
            top = [cells for _, cells in islice(_records(sheet, content), 20)]
            if top:
                has_header = any(name_count(cells, content) for cells in top)
                ranks[about.name] = (has_header and sheet.height > 1, sheet.width > 1 and sheet.height > 1)
    if not ranks:
        raise DataError(f"{content.name} has no visible sheet with anything on it.")
    best = [str(name) for name, rank in ranks.items() if rank == max(ranks.values())]
    best = [name for name in best if not _ABOUT_THE_DATA.fullmatch(name)] or best
    if others := [name for name in ranks if name not in best]:
        message = f"reading sheet {listed(best)}, not {listed(others)}. --sheet chooses another."
        findings.append(finding_at("note", content.name, [], message, quotes=()))
    return best


def _sheet_for_each_class(sheets: dict[str, Any], content: Content, findings: list[Finding]) -> Table:
    """The rows of all sheets, with the sheet's name as a further column."""
    first_rows = {tuple(next(_records(sheet, content))[1]) for sheet in sheets.values()}
    if len(first_rows) == 1 and any(next(iter(first_rows))) and content.options.header is None:
        # What every sheet begins with is a header, however unfamiliar its words.
        content.options = content.options.model_copy(update={"header": True})
    tables = {
        name: grid_table(content, "", _records(sheet, content), findings) for name, sheet in sheets.items()
    }
    first = next(iter(tables.values()))
    alike = all(table.columns == first.columns for table in tables.values())
    asked_for = _SHEET_COLUMN in content.options.label or _SHEET_COLUMN in content.familiar
    if not alike or not (asked_for or _look_like_classes(tables)):
        advice = f", or give --label {_SHEET_COLUMN} if each holds one class" if alike else ""
        raise DataError(
            f"{content.name} is a spreadsheet with several sheets of data: {listed(sheets)}.\n"
            f"Choose one with --sheet{advice}."
        )

    def records() -> Iterator[Record]:
        for name, table in tables.items():
            for line, cells in table.records:
                yield line, cells if isinstance(cells, Problem) else [*cells, name]

    if not asked_for:
        message = f"each sheet is read as a class: {listed(sheets)}. --sheet reads only one."
        findings.append(finding_at("warning", content.name, [], message, quotes=()))
    return Table(
        content.name,
        "spreadsheet, a sheet for each class",
        [*first.columns, _SHEET_COLUMN],
        records(),
        named=first.named,
        findings=findings,
        roles={"label": [len(first.columns)]},
    )


def _look_like_classes(tables: dict[str, Table]) -> bool:
    """Whether the sheets' names could be classes, and none of their columns could be."""
    without_numbers = {re.sub(r"[\d\W]", "", name) for name in tables}  # Sheet1 and Sheet2 are the same.
    if len(without_numbers) == 1 or all(map(is_language, tables)) or any(map(split_of, tables)):
        return False
    for table in tables.values():
        columns = [[cell for cell in column if cell] for column in zip(*table.sample, strict=True)]
        # Serial numbers and dates aside, there is only the text.
        others = [column for column in columns if not all(map(_has_no_letters, column)) or _is_scale(column)]
        if len(others) != 1:
            return False
    return True


def _has_no_letters(cell: str) -> bool:
    return not any(map(str.isalpha, cell))


def _is_scale(column: list[str]) -> bool:
    """Whether numbers could be labels or scores, as they repeat or have fractions."""
    numbers = [number for cell in column if (number := as_number(cell)) is not None]
    return len(set(numbers)) < len(numbers) or not all(number.is_integer() for number in numbers)


def _records(sheet: Any, content: Content) -> Iterator[Record]:
    if not sheet.height:
        return
    limit = field_limit(content.options)
    with _errors(content):
        rows = ([_shown(cell) for cell in row] for row in sheet.iter_rows())
        for line, cells in enumerate(_with_merged_cells_filled(rows, sheet), 1):
            if max(map(len, cells), default=0) > limit:
                raise too_long(content.name, line, content.options)
            yield line, cells or [""]


def _with_merged_cells_filled(rows: Iterator[list[str]], sheet: Any) -> Iterator[list[str]]:
    """A cell that spans several rows is stored in the first, and holds for all of them."""
    beginning = defaultdict(list)  # For each row, the column and last row of the merges that begin there.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        beginning[top].append((left - sheet.start[1], bottom))
    spanning: dict[int, tuple[int, str]] = {}  # By column: the last row, and the value.
    for number, cells in enumerate(rows):
        spanning = {column: merge for column, merge in spanning.items() if merge[0] >= number}
        if any(cells):  # A row with nothing of its own is only the lower half of the one above.
            for column, (_, value) in spanning.items():
                cells[column] = value
        for column, bottom in beginning.pop(number, []):
            if 0 <= column < len(cells):
                spanning[column] = (bottom, cells[column])
        yield cells


def _shown(cell: Any) -> str:
    """A spreadsheet stores 12 as 12.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


@contextmanager
def _errors(content: Content) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in the Rust reader arrives as a BaseException of a class that cannot be imported.
        is_failure = isinstance(error, Exception) or "Panic" in type(error).__name__
        if not is_failure or isinstance(error, GlotfitError):
            raise
        raise DataError(
            f"{content.name} cannot be read as a spreadsheet: {printable(str(error))}.\n"
            "Save it again without a password, as .xlsx or CSV."
        ) from None
