"""Mends the rows in which a text has a delimiter but no quotes, and so runs on into the next field."""

import re
from collections.abc import Sequence

from glotfit.data.formats.table import Occurrences, filled_width, is_unnamed

_THOUSANDS = re.compile(r"\d\n\d{3}\b")


class RunOnTexts:
    """Makes such texts whole, in the rows of one table that have more than `named` fields.

    Only spare columns hide the fault. Without them the row has too many fields, and is reported.
    """

    def __init__(self, columns: Sequence[str], delimiter: str, choice: str | None) -> None:
        """`choice` is `--extra-fields`."""
        self.named = filled_width(["" if is_unnamed(name) else name for name in columns])
        self.joined = Occurrences("row", "had a delimiter in a text without quotes, and the text is whole.")
        self._width = len(columns)
        self._delimiter = delimiter
        self._is_asked_for = choice == "join"
        self._is_active = self.named > 0 and (self._is_asked_for or (not choice and delimiter in ",;"))

    def rejoined(self, line: int, cells: Sequence[str]) -> Sequence[str]:
        if not self._is_active:
            return cells
        has_room = self.named < self._width or filled_width(cells) <= self.named
        cuts = _cuts(cells, self.named, self._width) if has_room or self._is_asked_for else []
        if self._is_asked_for and not cuts:
            cuts = list(range(self.named, filled_width(cells)))
        if not cuts:
            return cells
        self.joined.add(line)
        return _joined(cells, cuts, self._delimiter, self._width)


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
