"""Rows set aside on disk as Arrow IPC, for formats whose header depends on every row."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

from glotfit.data.output.values import OutputRow, TypedRow, as_text

BATCH_ROWS = 2048


class OutputSpool:
    """All the rows, which can be read again, and every column that any of them has.

    Each batch is a stream of its own, as the next may have other columns and types. The last stays in
    memory, so a short result needs neither the disk nor the import of pyarrow.
    """

    def __init__(self, rows: Iterable[OutputRow], file: IO[bytes]) -> None:
        self.columns: list[str] = []
        self._known: set[str] = set()
        self._file = file
        self._stored: list[tuple[list[str], int]] = []  # The columns of each batch, and its size in bytes.
        self._last: list[OutputRow] = []
        rows = iter(rows)
        while batch := list(islice(rows, BATCH_ROWS)):
            if self._last:
                self._store(self._last)
            for row in batch:
                if not row.keys() <= self._known:
                    self._add_columns(row)
            self._last = batch

    def __iter__(self) -> Iterator[list[Any]]:
        """Each row's cells in the order of `columns`, with None for those that it lacks."""
        for arrays in self._stored_batches():
            yield from map(list, zip(*(array.to_pylist() for array in arrays), strict=True))
        for row in self._last:
            yield [row.get(name) for name in self.columns]

    def batches(self) -> Iterator[list[Any]]:
        """Each batch as an Arrow array for each of `columns`."""
        yield from self._stored_batches()
        if self._last:
            yield self._as_arrays(self._last)

    def _add_columns(self, row: OutputRow) -> None:
        # A column that shows late, as `id` does when the first id is empty, takes the place that it has here.
        for position, name in enumerate(row):
            if name not in self._known:
                self.columns.insert(position, name)
                self._known.add(name)

    def _as_arrays(self, rows: list[OutputRow]) -> list[Any]:
        # Rows from files that disagree on their types go by their values.
        types = rows[0].types if isinstance(rows[0], TypedRow) else {}
        if any(getattr(row, "types", {}) != types for row in rows):
            types = {}
        return [_as_array([row.get(name) for row in rows], types.get(name)) for name in self.columns]

    def _store(self, rows: list[OutputRow]) -> None:
        import pyarrow as pa

        # The names are kept apart, as Arrow refuses one that is not valid Unicode.
        table = pa.table(self._as_arrays(rows), names=[""] * len(self.columns))
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write_table(table)
        self._stored.append((list(self.columns), self._file.tell() - start))

    def _stored_batches(self) -> Iterator[list[Any]]:
        self._file.seek(0)
        for names, size in self._stored:
            import pyarrow as pa

            table = pa.ipc.open_stream(self._file.read(size)).read_all()
            arrays = dict(zip(names, table.columns, strict=True))
            yield [arrays.get(name, pa.nulls(table.num_rows)) for name in self.columns]


@contextmanager
def spooled(rows: Iterable[OutputRow], empty_header: Sequence[str] = ()) -> Iterator[OutputSpool]:
    """`rows` in a nameless temporary file, so that memory does not grow with their number.

    `empty_header` gives the columns if there is no row to give them.
    """
    with tempfile.TemporaryFile() as file:
        spool = OutputSpool(rows, file)
        spool.columns = spool.columns or list(empty_header)
        yield spool


def _as_array(values: list[Any], kind: Any = None) -> Any:
    """The values in the type that is given, or in their own, or else as text."""
    import pyarrow as pa

    try:
        return pa.array(values, kind)
    except (pa.ArrowException, ValueError, OverflowError):  # Mixed types, or an integer beyond 64 bits.
        return as_text_array(values)


def as_text_array(values: list[Any]) -> Any:
    import pyarrow as pa

    return pa.array([None if value is None else as_text(value) for value in values], pa.string())
