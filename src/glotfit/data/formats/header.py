"""Finds the header of a grid of cells, below any title, and gives every record its width.

A header may have several rows: names of groups over their columns, or the captions of a survey tool.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from glotfit.data.columns import names
from glotfit.data.findings import Finding, finding_at
from glotfit.data.formats.run_on import RunOnTexts
from glotfit.data.formats.table import (
    BLANK,
    Problem,
    Record,
    Table,
    as_number,
    filled_width,
    positions,
    take_sample,
)
from glotfit.data.limits import check_width
from glotfit.data.sources.streams import Content
from glotfit.terminal import excerpt

_TITLE_ROWS = 20
_MAX_HEADER_ROWS = 4
_MAX_NAME_WORDS = 6
_REPEATED_HEADER = Problem("the row repeats the header", "Files were probably joined end to end.")
_TOO_FEW_FIELDS = "A field is missing, or a text holds a line break without quotes."

Cells = Sequence[str]


def name_count(cells: Cells, content: Content) -> int:
    """How many cells are column names that are common or familiar."""
    short = [cell for cell in cells if len(cell) < 200]
    return sum(names.is_known(cell) or names.folded(cell) in content.familiar for cell in short)


def names_languages(cells: Cells) -> bool:
    """Whether the cells are names such as `English` and `German`."""
    short = [cell.strip() for cell in cells if 1 < len(cell.strip()) < 30 and not re.search(r"[.!?]$", cell)]
    if len(short) < 2 or len(short) < filled_width(cells) - 1:
        return False
    return len({names.language_of(cell) for cell in short} - {None}) >= 2


def grid_table(
    content: Content,
    kind: str,
    records: Iterator[Record],
    findings: list[Finding],
    fix: str = "",
    delimiter: str = ",",
) -> Table:
    """A table from rows of text cells. `fix` is the advice for a row with too many of them."""
    head, _ = take_sample(records)
    check_width(content.name, min((len(cells) for _, cells in head), default=0))
    filled = [(line, cells) for line, cells in head if not isinstance(cells, Problem) and filled_width(cells)]
    lines = [line for line, _ in filled]
    rows = [cells for _, cells in filled]

    title_rows = header_at = _find_header(rows, content)
    if span := _find_tall_header(rows, header_at, content):
        title_rows = span.start
        header_at = span.stop - 1
        rows[header_at] = _joined_header(rows[span])
    elif header_at is not None and (count := _count_captions(rows, header_at)):
        span = slice(header_at, header_at + count + 1)
        rows[header_at + count] = rows[header_at]
        header_at += count
    if span:
        message = "these rows are read as one header."
        findings.append(finding_at("note", content.name, lines[span], message, quotes=()))
    if title_rows:
        title = excerpt(" ".join(rows[0]).strip())
        message = f"skipped as a title above the header: {title}."
        findings.append(finding_at("note", content.name, lines[:title_rows], message, quotes=[title]))

    if header_at is None:
        body = rows
        columns = positions(_usual_width(body))
    else:
        body = rows[header_at + 1 :]
        columns = _column_names(rows[header_at], body)
        head = [record for record in head if record[0] > lines[header_at]]
    named = header_at is not None
    run_on = RunOnTexts(columns, delimiter, content.options.extra_fields)

    def evened() -> Iterator[Record]:
        needed = _needed_width(body, len(columns))
        yield from _with_equal_widths(chain(head, records), columns, needed, named, fix, run_on)
        findings.extend(run_on.joined.findings(content.name))

    kind += ", with a header" if named else ", no header"
    return Table(content.name, kind, columns, evened(), named=named, findings=findings)


def _usual_width(rows: list[Cells]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def _find_tall_header(rows: list[Cells], header_at: int | None, content: Content) -> slice | None:
    """The rows of a header in which a name such as `Topics` spans several names below it."""
    if content.options.header is False:
        return None
    if header_at is None:  # Then only a title, or a remark such as `Date, 1 May`, may stand above it.
        wide = [at for at, cells in enumerate(rows[:_TITLE_ROWS]) if sum(map(bool, cells)) > 2]
        last_top = wide[0] if wide else 0
        tops = [at for at in range(last_top + 1) if at < len(rows) and sum(map(bool, rows[at])) > 1]
    else:
        tops = list(range(max(0, header_at + 1 - _MAX_HEADER_ROWS), header_at + 1))
    for top in tops:
        for end in range(top + _MAX_HEADER_ROWS, top + 1, -1):
            if (header_at or 0) < end < len(rows) and _is_grouped_header(rows[top:end], rows[end:]):
                return slice(top, end)
    return None


def _count_captions(rows: list[Cells], header_at: int) -> int:
    """How many rows below the header only describe the columns again, as in another language."""
    below = rows[header_at + 1 :]
    if len(below) < 3 or below[0] == rows[header_at]:
        return 0
    if count := _survey_captions(below):
        return count
    cells = [cell.strip() for cell in below[0]]
    if len(cells) < 2 or not all(map(names.is_known, cells)):
        return 0
    # A dictionary may well begin with the words `text` and `texte`.
    columns = zip(*(_padded(row, len(cells)) for row in below[1:]), strict=True)
    return 1 if 2 in map(_vote, cells, map(list, columns)) else 0


def _find_header(rows: list[Cells], content: Content) -> int | None:
    if content.options.header is False or not rows:
        return None
    usual = Counter(sum(bool(cell.strip()) for cell in cells) for cells in rows).most_common(1)[0][0]
    full = [i for i, cells in enumerate(rows[:_TITLE_ROWS]) if _is_full(cells, usual)]
    first = full[0] if full else 0
    scores = {i: name_count(rows[i], content) for i in full if _could_be_names(rows[i], rows[i + 1 :])}
    best = max(scores, key=lambda i: scores[i], default=first)
    # Further down, one familiar word may be data; a header there has to be unmistakable.
    if scores.get(best, 0) >= (1 if best == first else 2):
        return best
    for at in full:
        could_be_header = at in scores and (at == first or _ends_preamble(rows, at))
        if could_be_header and _stands_out(rows[at], rows[at + 1 :]):
            return at
    return first if content.options.header else None


def _is_full(cells: Cells, usual: int) -> bool:
    # An index column has no name, and neither may a column of remarks.
    filled = sum(bool(cell.strip()) for cell in cells)
    return filled >= min(usual, max(2, usual - 1))


def _ends_preamble(rows: list[Cells], at: int) -> bool:
    return all(filled_width(cells) < filled_width(rows[at]) for cells in rows[:at])


def _could_be_names(cells: Cells, below: list[Cells]) -> bool:
    """Names are short, are not numbers and do not come again as values."""
    filled = [(i, cell.strip()) for i, cell in enumerate(cells) if cell.strip()]
    if any(len(cell) > 200 for _, cell in filled):
        return False
    if [cell for _, cell in filled] == [str(n) for n in range(len(filled))]:
        return len(filled) > 1
    if sum(as_number(cell) is not None for _, cell in filled) * 2 >= len(filled):
        return False
    others = [row for row in below if row != cells]
    repeated = sum(any(i < len(row) and row[i].strip() == cell for row in others) for i, cell in filled)
    if repeated * 2 < len(filled):
        return True
    # A column may well be named for one of its classes, as in `text,fraud`.
    has_text = any(names.folded(cell) in names.TEXT[0] for _, cell in filled)
    return repeated < len(filled) and (has_text or all(names.is_known(cell) for _, cell in filled))


def _stands_out(cells: Cells, below: list[Cells]) -> bool:
    """Whether a row of unfamiliar words differs from the rows below as only a header would."""
    if not below:
        return False
    if [cell for cell in cells if cell] == [str(n) for n in range(sum(map(bool, cells)))]:
        return any(as_number(cell) is None for cell in below[0])  # pandas numbers unnamed columns.
    votes = []
    for index, cell in enumerate(cells):
        values = [row[index].strip() for row in below if index < len(row)]
        votes.append(_vote(cell.strip(), values))
    if min(votes) < 0:
        return False
    return sum(votes) >= 2 or names_languages(cells)


def _vote(cell: str, values: list[str]) -> int:
    """2 if the cell is surely a name, 1 if it is probably one, -1 if it is probably a value."""
    values = [value for value in values if value]
    if not cell or not values:
        return 0
    if as_number(cell) is not None:
        return -1
    if sum(as_number(value) is not None for value in values[:200]) >= 0.9 * len(values[:200]):
        return 2
    words = len(cell.split())
    if words > 6 or (words > 1 and cell.endswith((".", "!", "。"))):
        return -1
    distinct = Counter(values)
    if len(distinct) <= len(values) / 2:
        if cell in distinct:
            return -1
        # Among classes that all repeat often, a word that comes once is no class.
        return 2 if min(distinct.values()) > 4 and len(distinct) > 1 else 1
    sentences = sum(len(value) > 2 * len(cell) or value.count(" ") > words for value in values)
    is_name = words <= 2 and re.search(r"[.!?。]$", cell) is None
    return 1 if is_name and sentences >= 0.8 * len(values) else 0


def _column_names(header: Cells, body: list[Cells]) -> list[str]:
    cells = [cell.strip() for cell in header]
    firsts = [row[0] for row in body]
    are_row_numbers = len(set(firsts)) == len(firsts) and all(map(str.isdigit, firsts))
    if are_row_numbers and _usual_width(body) == len(cells) + 1:
        cells.insert(0, "")  # R writes no name for its row numbers.
    return cells


def _needed_width(body: list[Cells], width: int) -> int:
    """Columns at the end that are mostly empty may be left out of a row."""
    while width > 1 and sum(filled_width(row) >= width for row in body) * 2 < len(body):
        width -= 1
    return width


def _with_equal_widths(
    records: Iterator[Record], columns: list[str], needed: int, named: bool, fix: str, run_on: RunOnTexts
) -> Iterator[Record]:
    width = len(columns)
    header = list(columns) if named and width > 1 else None
    for line, cells in records:
        if isinstance(cells, Problem):
            yield line, cells
            continue
        if len(cells) > run_on.named and cells != header:
            cells = run_on.rejoined(line, cells)
        if not cells[0].strip() and not filled_width(cells):
            if len(cells) > 1 or width == 1:
                yield line, BLANK
        elif len(cells) == width:
            yield line, _REPEATED_HEADER if cells == header else cells
        elif needed <= len(cells) and filled_width(cells) <= width:
            yield line, _padded(cells, width)
        else:
            advice = fix if len(cells) > width else _TOO_FEW_FIELDS
            reason = f"expected {width} fields, found {len(cells)}"
            yield line, Problem(reason, advice, malformed=True, cells=cells)


def _padded(cells: Cells, width: int) -> list[str]:
    """Exactly `width` cells."""
    return [*cells, *[""] * width][:width]


def _is_grouped_header(header: Sequence[Cells], body: Sequence[Cells]) -> bool:
    """Whether the rows are one header, in which some names span several columns and others several rows."""
    if len(set(map(len, header))) > 1:
        return False
    rows = [[cell.strip() for cell in row] for row in header]
    top = rows[0]
    columns = list(zip(*rows[1:], strict=True))
    # A group's name stands over its first column, and the cells over its other columns are empty.
    continued = [i for i in range(1, len(top)) if any(columns[i]) and not top[i] and any(top[:i])]
    grouped = {*continued, *(i - 1 for i in continued)}
    alone = [i for i in range(len(top)) if i not in grouped and top[i]]
    if not continued or not alone or not all(_is_name(cell) for row in rows for cell in row):
        return False
    for i in grouped:
        lower_names = set(columns[i]) - {""}
        if not lower_names or any(lower_names.intersection(row[i : i + 1]) for row in body):
            return False
    return all(set(columns[i]) <= {"", top[i]} for i in alone)


def _is_name(cell: str) -> bool:
    return len(cell.split()) <= _MAX_NAME_WORDS and as_number(cell) is None


def _joined_header(header: Sequence[Cells]) -> list[str]:
    """The lowest name in each column. One that comes in several groups gets its group's name too."""
    columns = [cell.strip() for cell in header[-1]]
    for upper in reversed(header[:-1]):
        counts = Counter(columns)
        group = ""
        for index, above in enumerate(cell.strip() for cell in upper):
            group = above or group
            name = columns[index]
            if name and counts[name] > 1:
                columns[index] = f"{group} {name}".strip()
            else:
                columns[index] = name or above
    return columns


def _survey_captions(rows: Sequence[Cells]) -> int:
    """How many of the rows below a header were put there by Qualtrics or SurveyMonkey."""
    for count, cells in enumerate(rows[:2], 1):
        if cells[0].startswith('{"ImportId"'):
            return count
    return 1 if "Open-Ended Response" in rows[0] else 0
