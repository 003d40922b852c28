"""Turns whatever was given as data into specs that can be read twice."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from glotfit.data.sources.files import is_pipe
from glotfit.data.sources.specs import join_sides, split_sides
from glotfit.data.sources.streams import open_raw
from glotfit.errors import DataError
from glotfit.storage import disk
from glotfit.storage.urls import is_url

_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow", "datasets")


def stage(value: object, folder: Path) -> list[str]:
    """Specs for `value`. Pipes and in-memory tables are copied into `folder`, named by their content."""
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [_staged_spec(os.fsdecode(value), folder)]
    if table_library(value) and not isinstance(value, Mapping):
        return [_staged_frame(value, folder)]
    if isinstance(value, Mapping):
        return [_staged_records(_rows_of_columns(value), folder)]
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise _unsupported(value)
    items = list(value)
    if items and all(isinstance(item, Mapping) and not table_library(item) for item in items):
        return [_staged_records(items, folder)]
    return [spec for item in items for spec in stage(item, folder)]


def table_library(value: object) -> str | None:
    """The table library that a value comes from, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in _TABLE_LIBRARIES), None)


def _unsupported(value: object) -> DataError:
    return DataError(
        f"Data cannot be a {type(value).__name__}.\n"
        "Give a path, a pandas or polars frame, an Arrow table, one split of a dataset, or a list of dicts."
    )


def _staged_spec(spec: str, folder: Path) -> str:
    if is_url(spec):
        return spec
    sides = []
    for path, lang in split_sides(spec, Path()):
        sides.append((_staged_pipe(path, folder) if is_pipe(path) else path, lang))
    return join_sides(sides)


def _staged_pipe(path: str, folder: Path) -> str:
    with ExitStack() as stack:
        return _save(folder, "stdin-{}", lambda file: shutil.copyfileobj(open_raw(path, stack), file))


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterable[dict[Any, Any]]:
    def is_column(value: object) -> bool:
        return isinstance(value, list | tuple) or hasattr(value, "tolist")

    if table_library(columns) or not all(map(is_column, columns.values())):
        raise _unsupported(columns)
    if len({len(column) for column in columns.values()}) > 1:
        raise DataError("The table's columns differ in length. Give each the same number of values.")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _staged_frame(frame: Any, folder: Path) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    library = table_library(frame)
    if hasattr(frame, "to_frame"):
        frame = frame.to_frame()
    if library == "pandas":
        if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
            frame = frame.reset_index()
        try:
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        except (pa.ArrowException, ValueError):  # Arrow has no column of mixed types.
            return _staged_records(frame.astype(object).where(frame.notna(), None).to_dict("records"), folder)
    elif library == "polars":
        frame = frame.lazy().collect().to_arrow()
    elif library == "datasets":
        if not hasattr(frame, "num_rows"):
            return _staged_records(frame, folder)
        frame = frame.with_format("arrow")[:].replace_schema_metadata(frame.features.arrow_schema.metadata)
    try:
        table = pa.table(frame)
    except (TypeError, ValueError):
        raise _unsupported(frame) from None
    # The names of classes are kept. Other metadata would only change the hash.
    features = (table.schema.metadata or {}).get(b"huggingface")
    table = table.replace_schema_metadata({b"huggingface": features} if features else None)
    return _save(folder, "table-{}.parquet", lambda file: pq.write_table(table, file))


def _staged_records(records: Iterable[Mapping[Any, Any]], folder: Path) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def write(file: IO[bytes]) -> None:
        for number, record in enumerate(records, 1):
            try:
                line = json.dumps({str(key): value for key, value in record.items()}, default=plain)
            except (TypeError, ValueError, RecursionError) as error:
                raise DataError(
                    f"The table, row {number}: {error}. Use plain values, lists and dicts."
                ) from None
            file.write(line.encode() + b"\n")

    return _save(folder, "table-{}.jsonl", write)


def _save(folder: Path, template: str, write: Callable[[IO[bytes]], object]) -> str:
    """Save what `write` gives, under a name that holds its hash and so is known only at the end."""
    with disk.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as content:
            write(content)
            content.seek(0)
            path = folder / template.format(hashlib.file_digest(content, "sha256").hexdigest()[:16])
            content.seek(0)
            with disk.new_file(path, binary=True) as file:
                shutil.copyfileobj(content, file)
    return str(path)
