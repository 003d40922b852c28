"""Parquet and Arrow files, a batch at a time. A record's line is its row number."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glotfit.data.formats.table import Record, Table, as_list
from glotfit.data.limits import check_expansion, check_width, field_limit, too_long
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.terminal import printable

_BATCH_ROWS = 1024


def is_arrow(head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff"))


def read_arrow(content: Content) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = content.seekable()
    with _errors(content):
        if content.head.startswith(b"PAR1"):
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
            unpacked = sum(group.total_byte_size for group in groups)
            check_expansion(content.name, file.seek(0, 2), unpacked, content.options)
            kind = "Parquet"
            schema = parquet.schema_arrow
            batches = parquet.iter_batches(_BATCH_ROWS, use_threads=False)
        elif content.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            kind = "Arrow"
            schema = reader.schema
            batches = (reader.get_batch(i) for i in range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
            kind = "Arrow"
            schema = batches.schema
        flat_schema = flattened(schema.empty_table()).schema
        columns = ["" if name.startswith("__index_level_") else name for name in flat_schema.names]
    check_width(content.name, len(columns))
    table = Table(content.name, kind, columns, _records(batches, content), schema=schema)
    declared = _declared_classes(schema.metadata or {})
    for index, column in enumerate(flat_schema):
        # Metadata outlives a change of the column, as from codes to names.
        if column.name in declared and _holds_integers(column.type):
            table.class_names[index] = declared[column.name]
    return table


def _declared_classes(metadata: dict[bytes, bytes]) -> dict[str, tuple[str, ...]]:
    """The names of each `ClassLabel` that the datasets library describes, by the path of its column."""

    def find(feature: Any, path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        if isinstance(feature, list) and feature:
            yield from find(feature[0], path)
        elif not isinstance(feature, dict):
            return
        elif feature.get("_type") == "ClassLabel":
            yield path, tuple(map(str, as_list(feature.get("names"))))
        elif feature.get("_type") in ("Sequence", "List", "LargeList"):
            yield from find(feature.get("feature"), path)
        else:
            for name, inner in feature.items():
                yield from find(inner, f"{path}.{name}" if path else name)

    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {path: names for path, names in find(features, "") if names}
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _holds_integers(column_type: Any) -> bool:
    import pyarrow as pa

    # The items of a list count, and a column of nothing but nulls has no type of its own.
    item_type = getattr(column_type, "value_type", column_type)
    return bool(pa.types.is_integer(item_type) or pa.types.is_null(item_type))


def flattened(table: Any) -> Any:
    """`table` with a column for each nested field, named by its path."""
    import pyarrow as pa

    while any(pa.types.is_struct(column.type) for column in table.schema):
        table = table.flatten()
    return table


def _records(batches: Any, content: Content) -> Iterator[Record]:
    import pyarrow as pa

    line = 1
    limit = field_limit(content.options)
    with _errors(content):
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts a file's offsets, and would read outside it.
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                table = flattened(pa.Table.from_batches([batch.slice(start, _BATCH_ROWS)]))
                if table.nbytes > limit:
                    _check_sizes(table, line, content)
                yield from enumerate(zip(*map(_values, table.columns), strict=True), line)
                line += table.num_rows


def _values(column: Any) -> list[Any]:
    import pyarrow as pa

    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # Keeps 0.1 from becoming 0.10000000149.
    return list(column.to_pylist())


def _check_sizes(table: Any, line: int, content: Content) -> None:
    for row in range(table.num_rows):
        if table.slice(row, 1).nbytes > field_limit(content.options):
            raise too_long(content.name, line + row, content.options)


@contextmanager
def _errors(content: Content) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(
            f"{content.name} cannot be read as Parquet or Arrow: {printable(str(error))}\n"
            "It is damaged or was cut short. Download or write it again."
        ) from None
