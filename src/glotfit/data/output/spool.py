"""Rows set aside on disk, for formats whose header depends on every row."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from glotfit.data.output.values import OutputRow


class SpooledRows:
    """All the rows, which can be read again, and every column that any of them has."""

    def __init__(self, rows: Iterable[OutputRow], file: IO[bytes]) -> None:
        self.columns: list[str] = []
        self._file = file
        self._count = 0
        known: set[str] = set()
        for row in rows:
            if not row.keys() <= known:
                self._add_columns(row, known)
            pickle.dump(row, file)
            self._count += 1

    def _add_columns(self, row: OutputRow, known: set[str]) -> None:
        # A column that shows late, as `id` does when the first id is empty, takes the place that it has here.
        for position, name in enumerate(row):
            if name not in known:
                self.columns.insert(position, name)
                known.add(name)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[OutputRow]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)


@contextmanager
def spooled(rows: Iterable[OutputRow]) -> Iterator[SpooledRows]:
    """`rows` in a nameless temporary file, so that memory does not grow with their number."""
    with tempfile.TemporaryFile() as file:
        yield SpooledRows(rows, file)
