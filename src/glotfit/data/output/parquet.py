"""Parquet. A column keeps the type of its values, and is text where they have several."""

from collections.abc import Iterable, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from glotfit.data.output.spool import OutputSpool, as_text_array, spooled
from glotfit.data.output.values import MAIN_COLUMN, OutputRow, as_text

# How Arrow refuses a value that a type cannot hold.
_TYPE_ERRORS = (pa.ArrowException, ValueError, OverflowError)


def write_parquet(rows: Iterable[OutputRow], file: IO[bytes], empty_header: Sequence[str] = ()) -> None:
    """The rows are read for each column's type before they are written, as it may show only in the last."""
    with spooled(rows, empty_header or [MAIN_COLUMN]) as spool:
        types = _column_types(spool)
        schema = pa.schema(zip(map(as_text, spool.columns), types, strict=True))
        with pq.ParquetWriter(file, schema) as writer:
            for arrays in spool.batches():
                writer.write_table(pa.table(list(map(_converted, arrays, types)), schema=schema))


def _column_types(spool: OutputSpool) -> list[pa.DataType]:
    types = [pa.null()] * len(spool.columns)
    for arrays in spool.batches():
        types = [_common_type(kind, array.type) for kind, array in zip(types, arrays, strict=True)]
    for arrays in spool.batches():
        for place, array in enumerate(arrays):
            if not _holds(types[place], array):
                types[place] = pa.string()
    return [pa.string() if kind == pa.null() else kind for kind in types]


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    try:
        schemas = [pa.schema({"column": first}), pa.schema({"column": second})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _TYPE_ERRORS:
        return pa.string()


def _holds(kind: pa.DataType, array: pa.Array) -> bool:
    """False where the type would round a long integer, or where Parquet lacks it, as for an empty dict."""
    try:
        column = _converted(array, kind)
        pq.write_table(pa.table({"column": column[:0]}), pa.MockOutputStream())
    except _TYPE_ERRORS:
        return False
    return True


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if kind == pa.string():
        return as_text_array(array.to_pylist())
    return pa.array(array.to_pylist(), kind)  # A cast would not give a struct the fields that it lacks.
