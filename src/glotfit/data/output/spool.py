"""Rows set aside on disk, for formats whose header depends on every row."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO

from glotfit.data.output.values import OutputRow

BATCH_ROWS = 2048


class SpooledRows:
    """All the rows, which can be read again, and every column that any of them has."""

    def __init__(self, rows: Iterable[OutputRow], file: IO[bytes]) -> None:
        self.columns: list[str] = []
        self._known: set[str] = set()
        self._file = file
        self._batch_sizes: list[int] = []
        rows = iter(rows)
        while batch := list(islice(rows, BATCH_ROWS)):
            for row in batch:
                if not row.keys() <= self._known:
                    self._add_columns(row)
            pickle.dump(batch, file)
            self._batch_sizes.append(len(batch))

    def _add_columns(self, row: OutputRow) -> None:
        # A column that shows late, as `id` does when the first id is empty, takes the place that it has here.
        for position, name in enumerate(row):
            if name not in self._known:
                self.columns.insert(position, name)
                self._known.add(name)

    def __len__(self) -> int:
        return sum(self._batch_sizes)

    def __iter__(self) -> Iterator[OutputRow]:
        for batch in self.batches():
            yield from batch

    def batches(self) -> Iterator[list[OutputRow]]:
        self._file.seek(0)
        for _ in self._batch_sizes:
            yield pickle.load(self._file)


@contextmanager
def spooled(rows: Iterable[OutputRow], empty_header: Sequence[str] = ()) -> Iterator[SpooledRows]:
    """`rows` in a nameless temporary file, so that memory does not grow with their number.

    `empty_header` gives the columns if there is no row to give them.
    """
    with tempfile.TemporaryFile() as file:
        table = SpooledRows(rows, file)
        table.columns = table.columns or list(empty_header)
        yield table
