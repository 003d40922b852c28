"""The sheets that `suggest` and `audit` write, read back once a person has filled in their `new_label`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data import formulas
from glotfit.data.columns import names
from glotfit.data.formats.table import BLANK, Problem, Record, Table, as_number, as_text, written_list
from glotfit.data.rows.labels import LabelSpace, clean_label
from glotfit.data.rows.separators import Splitter
from glotfit.errors import DataError

NEW_LABEL = "new_label"
TEXT = "text"
TEXT_PAIR = "text_pair"
# After a column's name and before a number, for the rest of a text that is too long for a cell of Excel.
CONTINUED = "_continued_"

_ROLES = {"id": ["id"], "lang": ["lang"], "text": [TEXT, TEXT_PAIR], "label": [NEW_LABEL]}
_ANSWERS = ("prediction", "suggested")
_LIST_MARKS = ("\n", "|", ";", ",")  # The last is the likeliest to be part of a name.


@dataclass(frozen=True)
class Entry:
    """A row whose `new_label` is filled."""

    line: int
    cells: dict[str, Any]  # by the folded names of their columns

    def text(self, column: str) -> str:
        return as_text(self.cells.get(column)).strip()

    @property
    def old_labels(self) -> set[str] | None:
        """The labels that `audit` doubted. None for a row of `suggest`."""
        if "suggested" not in self.cells:
            return None
        items = _as_list(self.cells.get("label"))
        return set(map(clean_label, [self.cells.get("label")] if items is None else items))


def is_sheet(table: Table, options: DataOptions, earlier_labels: Collection[str]) -> bool:
    """Whether the table's labels are those in `new_label`. `earlier_labels` are other files' columns."""
    columns = _positions(table)
    if NEW_LABEL not in columns:
        return False
    named = {*map(names.folded, options.label)} - {NEW_LABEL}
    if columns.keys().isdisjoint(_ANSWERS):  # someone's own table, or what is left of a sheet
        return TEXT in columns and named.isdisjoint(columns)
    if TEXT not in columns:
        if options.label:
            return False
        raise DataError(
            f"{table.name} has the column {NEW_LABEL} of a sheet, but not its column {TEXT}.\n"
            "Put that back, or give --text and --label to read the file as an ordinary table."
        )

    def is_filled(name: str) -> bool:
        return any(_is_filled(cells[columns[name]]) for cells in table.sample)

    if "suggested" in columns or is_filled(NEW_LABEL) or not table.sampled_whole:
        return True
    # The suggested rows may have got their labels in a column of another name.
    named.update(map(names.folded, earlier_labels))
    return not any(is_filled(name) for name in columns if name in named or names.is_like_a_label(name))


class Sheet:
    """The filled rows of a sheet, in memory."""

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.entries: list[Entry] = []
        self._source = table
        self._columns = _positions(table)
        self._unreadable: list[Record] = []
        for line, cells in table.records:
            if not isinstance(cells, Problem):
                if _is_filled(cells[self._columns[NEW_LABEL]]):
                    self.entries.append(Entry(line, self._named_cells(cells)))
            elif cells is not BLANK:
                self._unreadable.append((line, cells))

    def is_multilabel(self, known: LabelSpace | None) -> bool:
        """As the other files are, or as the model was that made the sheet."""
        answers = (entry.cells.get(name) for entry in self.entries for name in _ANSWERS)
        are_lists = any(_as_list(answer) is not None for answer in answers)
        return known.kind == "multilabel" if known else are_lists

    def table(self, known: LabelSpace | None, further_columns: Sequence[str]) -> Table:
        """The rows as a table whose roles are settled. `known` has the labels of the other files."""
        own = [name for role in _ROLES.values() for name in role]
        columns = [name for name in dict.fromkeys([*own, *further_columns]) if name in self._columns]
        is_multilabel = self.is_multilabel(known)
        records = list(self._unreadable)
        for entry in self.entries:
            cell = entry.cells[NEW_LABEL]
            label = _several_labels(cell, known) if is_multilabel else _as_known(cell, known)
            cells = entry.cells | {NEW_LABEL: label}
            records.append((entry.line, [cells[name] for name in columns]))
        roles = {
            role: indexes
            for role, wanted in _ROLES.items()
            if (indexes := [columns.index(name) for name in wanted if name in columns])
        }
        source = self._source
        return Table(self.name, source.format, columns, iter(records), findings=source.findings, roles=roles)

    def _named_cells(self, cells: Sequence[Any]) -> dict[str, Any]:
        named = {name: cells[index] for name, index in self._columns.items()}
        for column in named.keys() & {TEXT, TEXT_PAIR}:
            number = 1
            while rest := named.get(f"{column}{CONTINUED}{number}"):
                named[column] += as_text(rest)
                number += 1
            # A CSV file that was saved as a workbook keeps the apostrophes before its formulas.
            if self._source.format.startswith("spreadsheet"):
                named[column] = formulas.unescape(named[column])
        return named


def _positions(table: Table) -> dict[str, int]:
    """By folded name. Where `--keep '*'` took a name of the sheet's, it is that of the sheet's own column."""
    keys = [names.folded(name) for name in table.columns]
    positions: dict[str, int] = {}
    for index in sorted(range(len(keys)), key=lambda index: -len(keys[index])):
        positions.setdefault(re.sub(f"^({names.OWN_PREFIX})+", "", keys[index]), index)
    return positions


def _is_filled(cell: Any) -> bool:
    return isinstance(cell, list) or bool(as_text(cell).strip())


def _as_list(cell: Any) -> list[Any] | None:
    return cell if isinstance(cell, list) else written_list(as_text(cell).strip())


def _several_labels(cell: Any, known: LabelSpace | None) -> list[Any]:
    """From a list as the sheet shows them, from labels with a separator between them, or from "none"."""
    items = _as_list(cell)
    if items is None:
        text = as_text(cell).strip()
        if known and known.has_name(text):
            return [text]
        if text.casefold() == "none":
            return []
        usual = [known.separator] if known and known.separator and known.separator != "none" else []
        separator = next((mark for mark in [*_LIST_MARKS, *usual] if mark in text), ",")
        items = Splitter.for_values(separator, [text], known.names if known else ()).split(text)
    return [_as_known(item, known) for item in items]


def _as_known(cell: Any, known: LabelSpace | None) -> Any:
    """A spreadsheet saves the class 007 as 7."""
    number = as_number(cell)
    if number is None or known is None or known.has_name(clean_label(cell)):
        return cell
    equal = [name for name in known.names if as_number(name) == number]
    return equal[0] if len(equal) == 1 else cell
