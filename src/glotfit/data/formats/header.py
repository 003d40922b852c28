"""Finds the header of a grid of cells, below any title, and gives every record its width."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from glotfit.data.columns import names
from glotfit.data.findings import Finding, finding_at
from glotfit.data.formats.table import BLANK, Problem, Record, Table, as_number, positions, take_sample
from glotfit.data.limits import check_width
from glotfit.data.sources.streams import Content
from glotfit.terminal import excerpt

_TITLE_ROWS = 20
Cells = Sequence[str]


def filled_width(cells: Cells) -> int:
    """The number of cells, without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def name_count(cells: Cells, content: Content) -> int:
    """How many cells are column names that are common or familiar."""
    return sum(names.is_known(c) or (len(c) < 200 and names.folded(c) in content.familiar) for c in cells)


def names_languages(cells: Cells) -> bool:
    short = [cell.strip() for cell in cells if 1 < len(cell.strip()) < 30 and not re.search(r"[.!?]$", cell)]
    if len(short) < 2 or len(short) < filled_width(cells) - 1:
        return False
    return len({names.language_of(cell) for cell in short} - {None}) >= 2


def grid_table(
    content: Content, kind: str, records: Iterator[Record], findings: list[Finding], fix: str = ""
) -> Table:
    """A table from rows of text cells. `fix` is the advice for a row with too many of them."""
    name, (head, _) = content.name, take_sample(records)
    check_width(name, min((len(cells) for _, cells in head), default=0))
    rows = [(line, cells) for line, cells in head if not isinstance(cells, Problem) and filled_width(cells)]
    at = _find_header([cells for _, cells in rows], content) if rows else None
    body = [cells for _, cells in rows[0 if at is None else at + 1 :]]
    width = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    columns = positions(width)
    if at is not None:
        line, header = rows[at]
        columns = _column_names(header, body, width)
        head = [record for record in head if record[0] > line]
        if at:
            message = f"skipped as a title above the header: {excerpt(' '.join(rows[0][1]).strip())}."
            findings.append(finding_at("note", name, [number for number, _ in rows[:at]], message))
    fitted = _fit(chain(head, records), columns, _needed_width(body, len(columns)), at is not None, fix)
    described = f"{kind}, {'no header' if at is None else 'with a header'}"
    return Table(name, described, columns, fitted, named=at is not None, findings=findings)


def _find_header(rows: list[Cells], content: Content) -> int | None:
    if content.options.header is False:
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
        if (
            at in scores
            and (at == first or _ends_preamble(rows, at))
            and _stands_out(rows[at], rows[at + 1 :])
        ):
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
    return repeated * 2 < len(filled) or (
        repeated < len(filled) and all(names.is_known(c) for _, c in filled)
    )


def _stands_out(cells: Cells, below: list[Cells]) -> bool:
    """Whether a row of unfamiliar words differs from the rows below as only a header would."""
    if not below:
        return False
    if [cell for cell in cells if cell] == [str(n) for n in range(sum(map(bool, cells)))]:
        return any(as_number(cell) is None for cell in below[0])  # pandas numbers unnamed columns.
    votes = [_vote(cell.strip(), [r[i].strip() for r in below if i < len(r)]) for i, cell in enumerate(cells)]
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
        return -1 if cell in distinct else 1 + (min(distinct.values()) > 4 and len(distinct) > 1)
    sentences = sum(len(value) > 2 * len(cell) or value.count(" ") > words for value in values)
    return int(words <= 2 and re.search(r"[.!?。]$", cell) is None and sentences >= 0.8 * len(values))


def _column_names(header: Cells, body: list[Cells], usual: int) -> list[str]:
    cells = [cell.strip() for cell in header]
    firsts = [row[0] for row in body]
    if usual == len(cells) + 1 and len(set(firsts)) == len(firsts) and all(map(str.isdigit, firsts)):
        cells.insert(0, "")  # R writes no name for its row numbers.
    return cells


def _needed_width(body: list[Cells], width: int) -> int:
    """Columns at the end that are mostly empty may be left out of a row."""
    while width > 1 and sum(filled_width(row) >= width for row in body) * 2 < len(body):
        width -= 1
    return width


def _fit(
    records: Iterator[Record], columns: list[str], needed: int, named: bool, fix: str
) -> Iterator[Record]:
    width, header = len(columns), list(columns)
    for line, cells in records:
        if isinstance(cells, Problem):
            yield line, cells
        elif not cells[0].strip() and not filled_width(cells):
            if len(cells) > 1 or width == 1:
                yield line, BLANK
        elif len(cells) == width:
            yield line, _REPEATED_HEADER if named and width > 1 and cells == header else cells
        elif needed <= len(cells) and filled_width(cells) <= width:
            yield line, [*cells, *[""] * width][:width]
        else:
            advice = (
                fix
                if len(cells) > width
                else "A field is missing, or a text holds a line break without quotes."
            )
            reason = f"expected {width} fields, found {len(cells)}"
            yield line, Problem(reason, advice, malformed=True, cells=cells)


_REPEATED_HEADER = Problem("the row repeats the header", "Files were probably joined end to end.")
