"""Streams result records to a file of the kind that its ending names, or to standard output."""

import csv
import io
import json
import math
import os
import re
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from glotfit.data.sources.decoding import UNDECODABLE
from glotfit.errors import DataError
from glotfit.terminal import printable

Record = dict[str, Any]
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
# JSON leaves these as they are, but they steer a terminal or end a line for some readers.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PARQUET_ROWS = 4096
_NPY_HEADER = 128


class Writer:
    """Takes records one at a time. All have the keys of the first."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, record: Record) -> None:
        self._file.write(self._line(record).encode("utf-8", "replace"))

    def _line(self, record: Record) -> str:
        raise NotImplementedError

    def finish(self) -> None:
        self._file.flush()


def _plain(value: Any) -> Any:
    """A value in JSON's own types, which have no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        # By way of its shortest text, a float32 0.1 stays 0.1.
        value = (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return (
        text
        if text.isascii() and "\x7f" not in text
        else _UNSAFE_IN_JSON.sub(lambda m: f"\\u{ord(m[0]):04x}", text)
    )


def _as_cell(value: Any) -> str:
    value = _plain(value)
    return "" if value is None else _json(value) if isinstance(value, list | dict) else str(value)


class _JsonLines(Writer):
    def _line(self, record: Record) -> str:
        return _json({key: _plain(value) for key, value in record.items()}) + "\n"


class _PlainLines(Writer):
    def _line(self, record: Record) -> str:
        return _LINE_BREAK.sub(" ", _as_cell(record["prediction"])) + "\n"


class _Delimited(Writer):
    def __init__(self, file: IO[bytes], delimiter: str, exact: bool) -> None:
        super().__init__(file)
        self._exact, self._keys = exact, list[str]()
        self._buffer = io.StringIO()
        # With CRLF as its line end, csv also quotes a field that holds a lone CR.
        self._csv = csv.writer(self._buffer, delimiter=delimiter, lineterminator="\r\n")

    def _line(self, record: Record) -> str:
        header = ""
        if not self._keys:
            self._keys = list(record)
            header = self._joined([self._defused(key) for key in self._keys])
        cells = {key: _as_cell(record.get(key)) for key in self._keys}
        return header + self._joined(
            [cell if key == "id" else self._defused(cell) for key, cell in cells.items()]
        )

    def _joined(self, cells: list[str]) -> str:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._csv.writerow(cells)
        return self._buffer.getvalue()[:-2] + "\n"

    def _defused(self, cell: str) -> str:
        """A leading apostrophe makes a spreadsheet show a formula as text."""
        return (
            "'" + cell if not self._exact and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
        )


class _Vectors(Writer):
    """A float32 .npy file. The header is written last, when the shape is known."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._rows, self._width = 0, 0
        file.write(bytes(_NPY_HEADER))

    def write(self, record: Record) -> None:
        value = record["prediction"]
        vector = np.full(self._width, np.nan) if value is None else np.asarray(value)
        if vector.ndim != 1 or vector.dtype.kind not in "fiu":
            raise DataError(
                "A .npy file holds only vectors. For these results, use .csv, .jsonl or .parquet."
            )
        if not self._width:
            self._width = len(vector)
            self._file.write(np.full((self._rows, self._width), np.nan, "<f4").tobytes())
        self._file.write(vector.astype("<f4").tobytes())
        self._rows += 1

    def finish(self) -> None:
        about = str({"descr": "<f4", "fortran_order": False, "shape": (self._rows, self._width)})
        header = about.ljust(_NPY_HEADER - 11).encode() + b"\n"
        self._file.seek(0)
        self._file.write(np.lib.format.magic(1, 0) + struct.pack("<H", len(header)) + header)


class _Parquet(Writer):
    """Batches wait in a scratch file, because a column's type is known only once all its values are."""

    def __init__(self, file: IO[bytes], scratch: IO[bytes]) -> None:
        super().__init__(file)
        self._scratch = scratch
        self._records: list[Record] = []
        self._sizes: list[int] = []
        self._types: dict[str, set[Any]] = {}

    def write(self, record: Record) -> None:
        self._records.append(record)
        if len(self._records) >= _PARQUET_ROWS:
            self._set_aside()

    def _set_aside(self) -> None:
        import pyarrow as pa

        keys = list(self._types or self._records[0])
        table = pa.table({key: _arrow_column([record.get(key) for record in self._records]) for key in keys})
        for column in table.schema:
            self._types.setdefault(column.name, set()).add(column.type)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        self._sizes.append(self._scratch.write(sink.getvalue()))
        self._records = []

    def finish(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if self._records:
            self._set_aside()
        schema = pa.schema(
            {key: _common_type(types) for key, types in self._types.items()} or {"prediction": pa.string()}
        )
        self._scratch.seek(0)
        with pq.ParquetWriter(self._file, schema) as parquet:
            for size in self._sizes:
                table = pa.ipc.open_stream(self._scratch.read(size)).read_all()
                parquet.write_table(
                    pa.table([_cast(table[each.name], each.type) for each in schema], schema=schema)
                )


def _arrow_column(values: list[Any]) -> Any:
    import pyarrow as pa

    try:
        return pa.array(values)
    except (pa.ArrowException, ValueError, OverflowError):  # Mixed types, or undecodable bytes.
        return pa.array(
            [None if v is None else UNDECODABLE.sub("\ufffd", _as_cell(v)) for v in values], pa.string()
        )


def _common_type(types: set[Any]) -> Any:
    import pyarrow as pa

    try:
        merged = pa.unify_schemas([pa.schema({"": each}) for each in types], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return pa.string()
    return pa.string() if pa.types.is_null(merged) else merged


def _cast(column: Any, kind: Any) -> Any:
    import pyarrow as pa

    if kind == pa.string() and column.type != kind:
        return pa.array([None if value is None else _as_cell(value) for value in column.to_pylist()], kind)
    return column.cast(kind, safe=False)


class _StandardOutput(_JsonLines):
    """Writes text, not bytes, where there is no buffer, as in a notebook."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._buffer = getattr(sys.stdout, "buffer", None)

    def write(self, record: Record) -> None:
        if self._buffer:
            self._buffer.write(self._line(record).encode())
        else:
            sys.stdout.write(self._line(record))

    def finish(self) -> None:
        sys.stdout.flush()


@contextmanager
def open_writer(path: str | None, *, exact: bool = False) -> Iterator[Writer]:
    """A writer for `path`, which appears only once it is complete. `exact` turns off formula escaping."""
    if path is None or path == "-":
        output = _StandardOutput()
        yield output
        output.finish()
        return
    try:
        with ExitStack() as stack:
            writer = _writer_for(Path(path), stack.enter_context(_written_aside(Path(path))), exact, stack)
            yield writer
            writer.finish()
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise DataError(f"{printable(path)} cannot be written: {reason}.\nChoose another --out.") from None


def _writer_for(path: Path, file: IO[bytes], exact: bool, stack: ExitStack) -> Writer:
    match path.suffix.lower():
        case ".csv":
            return _Delimited(file, ",", exact)
        case ".tsv":
            return _Delimited(file, "\t", exact)
        case ".jsonl" | ".ndjson":
            return _JsonLines(file)
        case ".npy":
            return _Vectors(file)
        case ".parquet":
            return _Parquet(file, stack.enter_context(tempfile.TemporaryFile()))
    return _PlainLines(file)


@contextmanager
def _written_aside(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        with path.open("wb") as device:  # A pipe or a device must not be replaced.
            yield device
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name[:100]}.{os.getpid()}.part")
    try:
        with aside.open("wb") as file:
            yield file
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
