"""Mends the rows in which a text has a delimiter but no quotes, and so runs on into the next field."""

import re
from collections.abc import Iterator, Sequence

from glotfit.data.findings import Finding
from glotfit.data.formats.table import Occurrences, Problem, Record, filled_width, is_unnamed
from glotfit.data.sources.streams import Content

_THOUSANDS = re.compile(r"\d\n\d{3}\b")


def rejoined(
    records: Iterator[Record],
    columns: Sequence[str],
    delimiter: str,
    content: Content,
    findings: list[Finding],
) -> Iterator[Record]:
    """The records, with such texts whole.

    Only spare columns hide the fault. Without them the row has too many fields, and is reported.
    """
    choice = content.options.extra_fields
    named = filled_width(["" if is_unnamed(name) else name for name in columns])
    if choice == "drop" or not named or (choice is None and delimiter not in ",;"):
        yield from records
        return
    joined = Occurrences("row", "had a delimiter in a text without quotes, and the text is read whole.")
    for line, cells in records:
        if len(cells) > named and not isinstance(cells, Problem):
            has_room = named < len(columns) or filled_width(cells) <= named
            cuts = _cuts(cells, named, len(columns)) if has_room or choice else []
            if choice and not cuts:
                cuts = list(range(named, filled_width(cells)))
            if cuts and list(cells) != list(columns):
                cells = _joined(cells, cuts, delimiter, len(columns))
                joined.add(line)
        yield line, cells
    findings += joined.findings(content.name)


def _cuts(cells: Sequence[str], named: int, width: int) -> list[int]:
    """The fields that go on from the one before, if there are just as many as the row has too many.

    In prose a space follows a comma, unless it stands between thousands.
    """
    surpluses = (filled_width(cells) - named, len(cells) - width)
    if max(surpluses) <= 0:
        return []
    filled = [at for at in range(1, len(cells)) if cells[at].strip()]
    spaced = [at for at in filled if cells[at].startswith(" ")]
    thousands = [at for at in filled if _THOUSANDS.match(f"{cells[at - 1][-1:]}\n{cells[at]}")]
    return next((cuts for cuts in (spaced, spaced + thousands) if cuts and len(cuts) in surpluses), [])


def _joined(cells: Sequence[str], cuts: Sequence[int], delimiter: str, width: int) -> list[str]:
    fields: list[str] = []
    for at, cell in enumerate(cells):
        if at in cuts:
            fields[-1] += delimiter + cell
        else:
            fields.append(cell)
    return fields + [""] * (width - len(fields))
