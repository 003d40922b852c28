"""Headers of several rows: names of groups over their columns, and the captions of survey tools."""

from collections import Counter
from collections.abc import Sequence

from glotfit.data.formats.table import as_number

Cells = Sequence[str]
_MAX_NAME_WORDS = 6


def padded(cells: Cells, width: int) -> list[str]:
    """Exactly `width` cells."""
    return [*cells, *[""] * width][:width]


def is_grouped_header(header: Sequence[Cells], body: Sequence[Cells]) -> bool:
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


def joined_header(header: Sequence[Cells]) -> list[str]:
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


def survey_captions(rows: Sequence[Cells]) -> int:
    """How many of the rows below a header were put there by Qualtrics or SurveyMonkey."""
    for count, cells in enumerate(rows[:2], 1):
        if cells[0].startswith('{"ImportId"'):
            return count
    return 1 if "Open-Ended Response" in rows[0] else 0
