"""The lists that commands such as `audit`, `suggest` and `search` make."""

from collections.abc import Sequence
from typing import Any

from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.inputs import Data
from glotfit.data import Row
from glotfit.data.columns.kept import WholeRecord, renaming, vacant_name
from glotfit.data.columns.names import OWN_PREFIX
from glotfit.data.columns.sheets import CONTINUED, NEW_LABEL, TEXT, TEXT_PAIR
from glotfit.data.output import Destination, Format, OutputRow
from glotfit.data.output.values import TypedRow
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
from glotfit.report.terminal.screen import Screen
from glotfit.storage.outputs import Out
from glotfit.terminal import printable


def list_destination(out: Out | None, data: Data, *paths: Out) -> Destination | None:
    """Where the list goes, if to a file. `paths` are the runs and models that the command reads."""
    if out is None:
        return None
    destination = Destination(out)
    if not destination.has_columns:
        raise SettingsError(
            f"This list has several columns, which {printable(destination.name)} cannot hold.\n"
            "End --out in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    refuse_overwriting(out, data=data.specs, paths=paths)
    return destination


def sheet_row(row: Row, columns: dict[str, Any]) -> OutputRow:
    """For `suggest` and `audit`: where the row is and what it says, `columns`, and a place for its label."""
    output: OutputRow = {"file": row.file, "line": row.line}
    if row.id is not None:
        output["id"] = row.id
    if row.key != UNDETERMINED:
        output["lang"] = row.key
    output[TEXT] = row.text
    if row.second is not None:
        output[TEXT_PAIR] = row.second
    return with_kept(output | columns | {NEW_LABEL: None}, row)


def write_sheet(
    destination: Destination, rows: list[OutputRow], classes: Sequence[str], columns: Sequence[str]
) -> None:
    """Write rows of `sheet_row`, which was given these `columns`."""
    if destination.format is Format.EXCEL:
        rows = list(map(_in_cells, rows))
    header = ["file", "line", TEXT, *columns, NEW_LABEL]
    offering = OWN_PREFIX + NEW_LABEL if rows and OWN_PREFIX + NEW_LABEL in rows[0] else NEW_LABEL
    destination.write(rows, empty_header=header, choices={offering: classes})


def _in_cells(row: OutputRow) -> OutputRow:
    """A text that is too long for a cell of Excel goes on in further columns, so that it comes back whole."""
    from glotfit.data.output.excel import cell_pieces

    cells = dict(row)
    for name, value in row.items():
        if isinstance(value, str):
            cells[name], *rest = cell_pieces(value)
            cells |= {f"{name}{CONTINUED}{number}": piece for number, piece in enumerate(rest, 1)}
    return cells


def with_kept(output: OutputRow, row: Row) -> OutputRow:
    """`output`, which gains the row's columns that `--keep` names."""
    if isinstance(row.keep, WholeRecord):
        return beside_record(output, row.keep)
    for name, value in row.keep.items():
        # A kept column that is named like one of ours must not replace it.
        if name not in output:
            output[name] = value
        elif output[name] != value:
            output[f"input_{name}"] = value
    return output


def beside_record(output: OutputRow, record: WholeRecord, record_first: bool = False) -> OutputRow:
    """For `--keep '*'`: every input column has its own name, and it is one of ours that gives way."""
    layout = record.layout
    own = {
        name if name in layout.originals else vacant_name(name, layout.taken): value
        for name, value in output.items()
    }
    if not layout.has_said_renaming and (renamed := [name for name in own if name not in output]):
        layout.has_said_renaming = True
        Screen().say(renaming(renamed))
    cells = record | own | record if record_first else own | record
    return TypedRow(cells.items(), record.types)
