"""Parquet. A column keeps the type of its values, and is text where they have several."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from glotfit.data.output.spool import SpooledRows, spooled
from glotfit.data.output.values import MAIN_COLUMN, OutputRow, as_text

# How Arrow refuses mixed types, undecodable text and integers beyond 64 bits.
_NO_SUCH_TYPE = (pa.ArrowException, ValueError, OverflowError)


def write_parquet(rows: Iterable[OutputRow], file: IO[bytes], empty_header: Sequence[str] = ()) -> None:
    """The rows are read for each column's type before they are written, as it may show only in the last."""
    with spooled(rows, empty_header) as table:
        types = _column_types(table) or {MAIN_COLUMN: pa.string()}
        schema = pa.schema([(as_text(name), kind) for name, kind in types.items()])
        with pq.ParquetWriter(file, schema) as writer:
            for group in _row_groups(table):
                arrays = [_as_array(group[name], kind) for name, kind in types.items()]
                writer.write_table(pa.table(arrays, schema=schema))


def _row_groups(table: SpooledRows) -> Iterator[dict[str, list[Any]]]:
    for batch in table.batches():
        yield {name: [row.get(name) for row in batch] for name in table.columns}


def _column_types(table: SpooledRows) -> dict[str, pa.DataType]:
    types = dict.fromkeys(table.columns, pa.null())
    for group in _row_groups(table):
        for name, values in group.items():
            types[name] = _widened(types[name], values)
    for group in _row_groups(table):
        for name, values in group.items():
            if types[name] == pa.null() or not _holds(types[name], values):
                types[name] = pa.string()
    return types


def _widened(kind: pa.DataType, values: list[Any]) -> pa.DataType:
    """The common type of `kind` and `values`."""
    try:
        schemas = [pa.schema({"column": kind}), pa.schema({"column": pa.array(values).type})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _NO_SUCH_TYPE:
        return pa.string()


def _holds(kind: pa.DataType, values: list[Any]) -> bool:
    """False where the type would round a long integer, or where Parquet lacks it, as for an empty dict."""
    try:
        column = pa.array(values, kind)
        pq.write_table(pa.table({"column": column[:0]}), pa.MockOutputStream())
    except _NO_SUCH_TYPE:
        return False
    return True


def _as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        values = [None if value is None else as_text(value) for value in values]
    return pa.array(values, kind)
