"""A corpus as an Arrow table. A stored one is mapped, and only the rows that are hits are ever read."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from glotfit.data import Row
from glotfit.data.columns import names
from glotfit.data.columns.kept import EVERY_COLUMN, Layout, WholeRecord
from glotfit.data.findings import listed
from glotfit.data.output.values import as_builtin
from glotfit.errors import DataError, SettingsError
from glotfit.predictor import row_blocks
from glotfit.terminal import excerpt
from glotfit.vectors.search import store

_FIELDS = ("text", "extra", "id", "lang", "file", "line")  # of a `Row`, whose `extra` is its title
_CELL = "cell:"  # before the name of each of the user's columns
_AS_JSON = {b"encoding": b"json"}  # the metadata of a column whose values have no one type
_TABLE_FILE = "rows.arrow"
_ROWS_AT_ONCE = 512  # they are freed before the garbage collector has looked at them twice


class _StoredLayout(Layout):
    """What the output needs to know of one file's columns."""

    def __init__(self, columns: list[str], originals: list[str], types: dict[str, Any]) -> None:
        self.columns = columns
        self.types = types
        self.originals = set(originals)
        self.taken = {name.casefold() for name in columns}
        self.has_said_renaming = False


class CorpusRows:
    """The rows with all their columns, and a hash of each one's title and text."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._about = json.loads(table.schema.metadata[b"about"])
        self.digest: str = self._about["digest"]  # of the hashes, in their order
        self.has_several_files: bool = self._about["has_several_files"]
        flat = table
        while any(map(pa.types.is_struct, flat.schema.types)):
            flat = flat.flatten()
        self._flat = flat  # as in reading, each field of a struct is a column
        self.columns = [name.removeprefix(_CELL) for name in flat.column_names if name.startswith(_CELL)]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        """Each row's `keep` has all its columns, or none."""
        fields: dict[str, list[Any]] = {name: [] for name in (*_FIELDS, "layout")}
        cells: dict[str, list[Any]] = {}
        layouts: list[dict[str, list[str]]] = []
        types: dict[str, Any] = {}
        for block in row_blocks(rows, _ROWS_AT_ONCE):
            for source, group in groupby(block, lambda row: getattr(row.keep, "layout", None)):
                part = list(group)
                records = [row.keep for row in part]
                declared = getattr(records[0], "types", {})
                types = declared | types
                originals = sorted(source.originals) if source else []
                layout = {"columns": list(records[0]), "originals": originals, "typed": list(declared)}
                if layout not in layouts:
                    layouts.append(layout)
                for name in records[0]:
                    column = cells.setdefault(name, [])
                    column += [None] * (len(fields["text"]) - len(column))
                    column += map(itemgetter(name), records)
                for name in _FIELDS:
                    fields[name] += map(attrgetter(name), part)
                fields["layout"] += [layouts.index(layout)] * len(part)

        texts = fields["text"]
        hashes = store.hashes_of(
            f"{title}\0{text}" if title else text for title, text in zip(fields["extra"], texts, strict=True)
        )
        columns = {name: _column(name, values) for name, values in fields.items()}
        for name, values in cells.items():
            padded = values + [None] * (len(texts) - len(values))
            columns[_CELL + name] = _column(_CELL + name, padded, types.get(name))
        columns["hash"] = pa.field("hash", pa.uint64()), pa.array(hashes)
        about = {
            "digest": store.digest(hashes.tobytes().hex()),
            "has_several_files": len(set(fields["file"])) > 1,
            "layouts": layouts,
        }
        schema = pa.schema([field for field, _ in columns.values()], {"about": json.dumps(about)})
        return cls(pa.table([array for _, array in columns.values()], schema=schema))

    @classmethod
    def open(cls, folder: Path) -> Self:
        with pa.memory_map(str(folder / _TABLE_FILE)) as file:
            return cls(pa.ipc.open_file(file).read_all())

    def save(self, folder: Path) -> None:
        with (folder / _TABLE_FILE).open("wb") as file, pa.ipc.new_file(file, self._table.schema) as writer:
            writer.write_table(self._table)

    def __len__(self) -> int:
        return int(self._table.num_rows)

    @property
    def hashes(self) -> np.ndarray:
        return np.asarray(self._table["hash"].to_numpy())

    def take(self, positions: Sequence[int], keep: Sequence[str] = ()) -> list[Row]:
        """These rows, with the columns that `--keep` names."""
        kept = {} if EVERY_COLUMN in keep else self.kept_columns(keep)
        columns = set(kept.values())
        if EVERY_COLUMN in keep:
            columns = {name for layout in self._layouts for name in layout.columns}
        values = {name: self._values(name, positions) for name in (*_FIELDS, "layout")}
        cells = {name: self._values(_CELL + name, positions) for name in columns}
        rows = []
        for place in range(len(positions)):
            row = Row(**{name: values[name][place] for name in _FIELDS})
            if EVERY_COLUMN in keep:
                layout = self._layouts[values["layout"][place]]
                row.keep = WholeRecord(((name, cells[name][place]) for name in layout.columns), layout.types)
                row.keep.layout = layout
            else:
                row.keep = {name: cells[column][place] for name, column in kept.items()}
            rows.append(row)
        return rows

    def kept_columns(self, keep: Sequence[str]) -> dict[str, str]:
        """The column for each name in the output."""
        columns = {name: self.find(name, "keep") for name in keep if name != EVERY_COLUMN}
        return {column if name.isdigit() else name: column for name, column in columns.items()}

    def find(self, wanted: str, flag: str) -> str:
        """A column by its name, in any case, or by the end of its path, or by its position."""
        key = names.folded(wanted)
        found = (
            [name for name in self.columns if name == wanted]
            or [name for name in self.columns if key and names.folded(name) == key]
            or [name for name in self.columns if key and names.leaf(name) == key]
            or [name for position, name in enumerate(self.columns, 1) if str(position) == wanted]
        )
        if len(found) != 1:
            fact = "several columns named" if found else "no column"
            raise (DataError if flag == "keep" else SettingsError)(
                f"The corpus has {fact} {excerpt(wanted)} for --{flag}. "
                f"It has {listed(self.columns, 20) or 'only texts'}."
            )
        return found[0]

    def texts(self) -> list[str]:
        return self._values("text", range(len(self)))

    def languages(self) -> pa.ChunkedArray:
        return self._table["lang"]

    def cells(self, column: str) -> tuple[pa.ChunkedArray, bool]:
        """One of the user's columns, and whether its values are written as JSON."""
        return self._flat[_CELL + column], self._is_json(_CELL + column)

    def _is_json(self, name: str) -> bool:
        return bool(self._table_with(name).field(name).metadata == _AS_JSON)

    def _table_with(self, name: str) -> pa.Table:
        return self._table if self._table.schema.get_field_index(name) >= 0 else self._flat

    def _values(self, name: str, positions: Sequence[int]) -> list[Any]:
        values = self._table_with(name)[name].take(np.asarray(positions, np.int64)).to_pylist()
        return list(map(json.loads, values)) if self._is_json(name) else values

    @cached_property
    def _layouts(self) -> list[_StoredLayout]:
        layouts = []
        for layout in self._about["layouts"]:
            typed = [name for name in layout["typed"] if not self._is_json(_CELL + name)]
            types = {name: self._table.field(_CELL + name).type for name in typed}
            layouts.append(_StoredLayout(layout["columns"], layout["originals"], types))
        return layouts


def _column(name: str, values: list[Any], declared: Any = None) -> tuple[pa.Field, Any]:
    """Arrow would make 1 of a 1.0 beside it, and give each object the keys of all, so those become JSON."""
    kinds = set(map(type, values)) - {type(None)}
    if declared is not None or (len(kinds) <= 1 and not kinds & {list, dict}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            array = pa.array(values, declared)
            return pa.field(name, array.type), array
    texts = [json.dumps(as_builtin(value), default=str) for value in values]
    return pa.field(name, pa.string(), metadata=_AS_JSON), pa.array(texts, pa.string())
