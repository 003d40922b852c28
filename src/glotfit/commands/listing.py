"""The lists that commands such as `audit`, `suggest` and `search` make."""

from typing import Any

from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.inputs import Data
from glotfit.data import Row
from glotfit.data.output import Destination, OutputRow
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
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


def listed_row(row: Row, columns: dict[str, Any]) -> OutputRow:
    """Where the row is and what it says, and then `columns`."""
    output: OutputRow = {"file": row.file, "line": row.line}
    if row.id is not None:
        output["id"] = row.id
    if row.lang != UNDETERMINED:
        output["lang"] = row.lang
    output["text"] = row.text
    if row.second is not None:
        output["text_pair"] = row.second
    return with_kept(output | columns, row)


def with_kept(output: OutputRow, row: Row) -> OutputRow:
    """`output`, which gains the row's columns that `--keep` names."""
    for name, value in row.keep.items():
        # A kept column that is named like one of ours must not replace it.
        if name not in output:
            output[name] = value
        elif output[name] != value:
            output[f"input_{name}"] = value
    return output
