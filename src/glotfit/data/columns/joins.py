"""Several tables as one: side by side, or joined on their ids."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from glotfit.data.checks.alignment import find_slip
from glotfit.data.findings import Finding
from glotfit.data.formats.table import BLANK, Problem, Record, Table, as_text
from glotfit.errors import DataError

_MAX_MEASURED_ROWS = 5_000_000


def with_columns(table: Table, indexes: Sequence[int]) -> Table:
    """`table` with only some of its columns."""

    def records() -> Iterator[Record]:
        for line, cells in table.records:
            yield line, cells if isinstance(cells, Problem) else [cells[index] for index in indexes]

    class_names = {new: table.class_names[old] for new, old in enumerate(indexes) if old in table.class_names}
    return Table(
        table.name,
        table.format,
        [table.columns[index] for index in indexes],
        records(),
        plain=table.plain,
        findings=table.findings,
        class_names=class_names,
    )


def side_by_side(tables: Sequence[Table], columns: list[str], name: str = "", **fields: Any) -> Table:
    """The tables' columns next to each other, row for row. Unequal lengths are an error."""
    findings: list[Finding] = []
    name = name or "+".join(table.name for table in tables)
    described = "aligned files: " + " and ".join(dict.fromkeys(table.format for table in tables))
    records = _then_findings(_zipped(tables), tables, findings)
    class_names: dict[int, tuple[str, ...]] = {}
    offset = 0
    for table in tables:
        class_names |= {offset + index: names for index, names in table.class_names.items()}
        offset += len(table.columns)
    return Table(name, described, columns, records, findings=findings, class_names=class_names, **fields)


def joined_on_id(tables: Sequence[Table], columns: list[str], name: str, **fields: Any) -> Table:
    """Tables of (text, id, ...) as one with a text for each of them, then the first table's other columns."""
    findings: list[Finding] = []
    records = _then_findings(_joined(tables), tables, findings)
    described = f"{tables[0].format}; joined on their id"
    return Table(name, described, columns, records, findings=findings, **fields)


def _then_findings(
    records: Iterator[Record], tables: Sequence[Table], findings: list[Finding]
) -> Iterator[Record]:
    yield from records
    findings.extend(finding for table in tables for finding in table.findings)


def _zipped(tables: Sequence[Table]) -> Iterator[Record]:
    blanks = [[None] * len(table.columns) for table in tables]
    lengths = [array("I") for _ in tables]  # of each table's texts, to say where unequal files part
    rows = zip_longest(*(table.records for table in tables))
    for done, records in enumerate(rows):
        if None in records:
            _require_equal_ends(tables, done, chain([records], rows), lengths)
            return
        joined: list[Any] = []
        problem = None
        for (_, cells), blank, measured in zip(records, blanks, lengths, strict=True):
            if isinstance(cells, Problem):
                if cells is not BLANK:
                    problem = cells
                cells = blank
            joined += cells
            if done < _MAX_MEASURED_ROWS:
                measured.append(len(cells[0]) if cells and isinstance(cells[0], str) else 0)
        yield records[0][0], problem or joined


def _require_equal_ends(
    tables: Sequence[Table],
    done: int,
    rest: Iterable[tuple[Record | None, ...]],
    lengths: Sequence["array[int]"],
) -> None:
    """Blank lines at the end of a file do not make it longer."""
    counts = [done] * len(tables)
    for number, records in enumerate(rest, done + 1):
        for index, record in enumerate(records):
            if record and not _is_blank(record[1]):
                counts[index] = number
    if max(counts) == done:
        return

    def size(index: int) -> str:
        unit = "lines" if tables[index].plain else "rows"
        return f"{tables[index].name} has {counts[index]} {unit}"

    other = next((index for index, count in enumerate(counts) if count != counts[0]), 1)
    advice = "Look for a missing line, or a line break inside a text."
    if slip := find_slip(lengths[0], lengths[other]):
        advice = f"They seem to part near line {slip.start + 1}. {advice}"
    raise DataError(f"Aligned files must be equally long, but {size(0)} and {size(other)}.\n{advice}")


def _is_blank(cells: Sequence[Any]) -> bool:
    if isinstance(cells, Problem):
        return cells is BLANK
    return not any(as_text(cell).strip() for cell in cells)


def _joined(tables: Sequence[Table]) -> Iterator[Record]:
    # Files in the same order are streamed. Only rows that come before their partners wait in memory.
    waiting: list[dict[str, deque[Record]]] = [defaultdict(deque) for _ in tables]
    unreadable: list[Record] = []

    def by_id(table: Table) -> Iterator[tuple[str, Record]]:
        for line, cells in table.records:
            if not isinstance(cells, Problem):
                yield as_text(cells[1]).strip(), (line, cells)
            elif cells is not BLANK:
                problem = Problem(f"in {table.name}, {cells}", cells.fix, malformed=cells.malformed)
                unreadable.append((line, problem))

    streams = [by_id(table) for table in tables]

    def partner_text(index: int, row_id: str) -> Any:
        while row_id not in waiting[index]:
            found = next(streams[index], None)
            if found is None:
                return None
            waiting[index][found[0]].append(found[1])
        _, cells = waiting[index][row_id].popleft()
        if not waiting[index][row_id]:
            del waiting[index][row_id]
        return cells[0]

    # The rows that are left of each later table have no partner in the earlier ones.
    for first, stream in enumerate(streams):
        left = [(row_id, record) for row_id, records in waiting[first].items() for record in records]
        for row_id, (line, cells) in chain(left, stream):
            partners = [partner_text(index, row_id) for index in range(first + 1, len(tables))]
            yield line, [*[None] * first, cells[0], *partners, *cells[1:]]
    yield from unreadable
