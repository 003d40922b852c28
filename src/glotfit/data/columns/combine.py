"""Several files as one table: side by side, joined on their ids, or a file for each row."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, zip_longest
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.checks.alignment import find_slip
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.formats.table import BLANK, Problem, Record, Table, as_text
from glotfit.data.limits import LimitError, field_limit, too_long
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.layout import Part
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

_MAX_MEASURED = 5_000_000


def narrowed(table: Table, indexes: Sequence[int]) -> Table:
    """`table` with only some of its columns."""
    records = (
        (n, cells if isinstance(cells, Problem) else [cells[i] for i in indexes])
        for n, cells in table.records
    )
    columns = [table.columns[index] for index in indexes]
    return Table(table.name, table.format, columns, records, plain=table.plain, findings=table.findings)


def side_by_side(tables: Sequence[Table], columns: list[str], name: str = "", **more: Any) -> Table:
    """The tables' columns next to each other, row for row. Unequal lengths are an error."""
    findings: list[Finding] = []
    name = name or "+".join(table.name for table in tables)
    kind = "aligned files: " + " and ".join(dict.fromkeys(table.format for table in tables))
    return Table(
        name, kind, columns, _then_findings(_zipped(tables), tables, findings), findings=findings, **more
    )


def _then_findings(
    records: Iterator[Record], tables: Sequence[Table], findings: list[Finding]
) -> Iterator[Record]:
    yield from records
    findings.extend(finding for table in tables for finding in table.findings)


def _is_blank(cells: Sequence[Any]) -> bool:
    return cells is BLANK or (not isinstance(cells, Problem) and not any(as_text(c).strip() for c in cells))


def _zipped(tables: Sequence[Table]) -> Iterator[Record]:
    blanks = [[None] * len(table.columns) for table in tables]
    lengths = [array("I") for _ in tables]
    rows = zip_longest(*(table.records for table in tables))
    for done, records in enumerate(rows):
        if None in records:
            _check_ends(tables, done, chain([records], rows), lengths)
            return
        cells: list[Any] = []
        problem = None
        for (_, part), blank, measured in zip(records, blanks, lengths, strict=True):
            if isinstance(part, Problem):
                problem, part = problem if part is BLANK else part, blank
            cells += part
            if done < _MAX_MEASURED:
                measured.append(len(part[0]) if part and isinstance(part[0], str) else 0)
        yield records[0][0], problem or cells


def _check_ends(
    tables: Sequence[Table],
    done: int,
    rest: Iterable[tuple[Record | None, ...]],
    lengths: Sequence["array[int]"],
) -> None:
    """Blank lines at the end of a file do not make it longer."""
    counts = [done] * len(tables)
    for number, records in enumerate(rest, done + 1):
        counts = [number if r and not _is_blank(r[1]) else n for r, n in zip(records, counts, strict=True)]
    if max(counts) == done:
        return
    other = next(index for index, count in enumerate(counts) if count != counts[0])
    sizes = [f"{tables[i].name} has {counts[i]} {'lines' if tables[i].plain else 'rows'}" for i in (0, other)]
    where = "Look for a missing line, or a line break inside a text."
    if slip := find_slip(lengths[0], lengths[other]):
        where = f"They seem to part near line {slip.start + 1}. {where}"
    raise DataError(f"Aligned files must be equally long, but {sizes[0]} and {sizes[1]}.\n{where}")


def joined_on_id(tables: Sequence[Table], columns: list[str], name: str, **more: Any) -> Table:
    """Tables of (text, id, ...) as one with a text for each of them, then the first table's other columns."""
    findings: list[Finding] = []
    records = _then_findings(_joined(tables), tables, findings)
    return Table(name, f"{tables[0].format}; joined on their id", columns, records, findings=findings, **more)


def _joined(tables: Sequence[Table]) -> Iterator[Record]:
    # Files in the same order are streamed; only rows that come early are held.
    early: list[dict[str, deque[Record]]] = [defaultdict(deque) for _ in tables]
    unreadable: list[Record] = []

    def usable(table: Table) -> Iterator[tuple[str, Record]]:
        for line, cells in table.records:
            if not isinstance(cells, Problem):
                yield as_text(cells[1]).strip(), (line, cells)
            elif cells is not BLANK:
                unreadable.append((line, Problem(f"in {table.name}, {cells}", cells.fix, malformed=True)))

    streams = [usable(table) for table in tables]

    def partner(index: int, key: str) -> Any:
        while key not in early[index]:
            if (found := next(streams[index], None)) is None:
                return None
            early[index][found[0]].append(found[1])
        _, cells = early[index][key].popleft()
        if not early[index][key]:
            del early[index][key]
        return cells[0]

    for first, stream in enumerate(streams):
        held = [(key, record) for key, records in early[first].items() for record in records]
        for source in (held, stream):
            for key, (line, cells) in source:
                texts = [partner(index, key) for index in range(first + 1, len(tables))]
                yield line, [*[None] * first, cells[0], *texts, *cells[1:]]
    yield from unreadable


def class_folders(part: Part, options: DataOptions) -> Table:
    """A row for each file, labelled with the name of its folder."""
    findings: list[Finding] = []

    def records() -> Iterator[Record]:
        guessed = []
        for number, file in enumerate(part.files, 1):
            try:
                with ExitStack() as stack:
                    text = Text(Content(file.source, options, stack))
                    body = _whole(text)
            except LimitError:
                raise
            except DataError:
                yield (
                    number,
                    Problem(
                        "the file is not readable text", "Remove it, or give --encoding.", malformed=True
                    ),
                )
                continue
            guessed += text.findings
            yield number, (body, file.label, file.source.name.removeprefix(part.name + "/"))
        findings.extend(guessed[:3])
        if len(guessed) > 3:
            names = listed((finding.file for finding in guessed[3:]), 3, 200)
            message = f"The encoding was guessed for {counted(len(guessed) - 3, 'more file')}: {names}."
            findings.append(Finding("warning", message))

    roles = {"text": [0], "label": [1], "id": [2]}
    files = [file.source.name for file in part.files]
    kind = "a folder for each class"
    return Table(
        part.name, kind, ["text", "label", "file"], records(), findings=findings, roles=roles, files=files
    )


def _whole(text: Text) -> str:
    body = ""
    for block in text.blocks():
        body += block
        if len(body) > field_limit(text.options):
            raise too_long(text.name, 1, text.options)
    return body.rstrip("\r\n")
