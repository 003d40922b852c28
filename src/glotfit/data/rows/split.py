"""Rows kept on disk as they were read, so that a split can be streamed again and again."""

import hashlib
import marshal
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.data.rows.passages import Passages
from glotfit.data.rows.row import Row
from glotfit.errors import DataError

_CHUNK_ROWS = 2048
_CHUNK_CHARACTERS = 1 << 19
# Later versions of marshal share equal objects by identity, so equal rows could give different bytes.
_MARSHAL_VERSION = 2

_Place = tuple[str, int, str | None]  # a row's file, line and value of `--by`


class Spool:
    """An append-only scratch file of rows, with a digest of their content."""

    def __init__(self, workdir: Path) -> None:
        try:
            workdir.mkdir(parents=True, exist_ok=True)
            handle, name = tempfile.mkstemp(prefix="rows-", dir=workdir)
        except OSError as error:
            raise _unwritable(workdir, error) from None
        os.close(handle)
        self._path = Path(name)
        self._digest = hashlib.sha256()
        self._contents: list[tuple[Any, ...]] = []
        self._places: list[_Place] = []  # No part of the digest.
        self._characters = 0
        self.size = 0

    def add(self, row: Row) -> None:
        # Stored runs know their data by a digest of these tuples, so their form must never change.
        content: tuple[Any, ...] = (
            row.text,
            row.lang,
            row.targets,
            row.target_lang,
            row.negatives,
            row.score,
            row.labels,
            row.shares,
            row.id,
            row.group,
            row.by_source_lang,
        )
        if row.second is not None or row.weight != 1:
            content += (row.extra, row.second, row.weight)
        elif row.extra is not None:
            content += (row.extra,)
        self._contents.append(content)
        self._places.append((row.file, row.line, row.by))
        self._characters += len(row.text) + len(row.second or "")
        self.size += 1
        if len(self._contents) >= _CHUNK_ROWS or self._characters >= _CHUNK_CHARACTERS:
            self._flush()

    def finish(self) -> str:
        """Write what is left and return the digest."""
        self._flush()
        return self._digest.hexdigest()

    def copy_of(self, indexes: Collection[int]) -> "Spool":
        """A new spool beside this one, with only these rows."""
        copy = Spool(self._path.parent)
        wanted = set(indexes)
        for index, row in enumerate(islice(self, max(wanted) + 1)):
            if index in wanted:
                copy.add(row)
        return copy

    def __iter__(self) -> Iterator[Row]:
        for contents, places in self._chunks():
            yield from map(_row, marshal.loads(contents), places)

    def at(self, indexes: Collection[int]) -> dict[int, Row]:
        """These rows alone, which is quicker than going through all."""
        rows = {}
        wanted = sorted(indexes, reverse=True)
        first = 0
        for contents, places in self._chunks():
            end = first + len(places)
            if wanted and wanted[-1] < end:
                contents = marshal.loads(contents)
            while wanted and wanted[-1] < end:
                index = wanted.pop()
                rows[index] = _row(contents[index - first], places[index - first])
            first = end
        return rows

    def _chunks(self) -> Iterator[tuple[Any, list[_Place]]]:
        """Each chunk's contents, still as bytes, and its places."""
        self._flush()
        with self._path.open("rb") as file:
            while size := int.from_bytes(file.read(8)):
                yield marshal.loads(file.read(size))

    def _flush(self) -> None:
        if not self._contents:
            return
        contents = marshal.dumps(self._contents, _MARSHAL_VERSION)
        self._digest.update(contents)
        chunk = marshal.dumps((contents, self._places))
        try:
            with self._path.open("ab") as file:
                file.writelines((len(chunk).to_bytes(8), chunk))
        except OSError as error:
            raise _unwritable(self._path.parent, error) from None
        self._contents = []
        self._places = []
        self._characters = 0


def _row(content: tuple[Any, ...], place: _Place) -> Row:
    row = Row(*content)
    row.file, row.line, row.by = place
    return row


def _unwritable(folder: Path, error: OSError) -> DataError:
    return DataError(
        f"The rows cannot be written to {folder}: {error.strerror}.\nFree some space, or set TMPDIR."
    )


class Split:
    """The usable rows of one split, in input order. `fingerprint` depends on their content alone.

    `corpora` are the passages that the rows' queries are searched among. They count as content.
    """

    def __init__(
        self,
        spool: Spool,
        spelling: Mapping[str, str],
        without: Collection[int] = (),
        corpora: Sequence[Passages] = (),
    ) -> None:
        self.corpora = corpora
        self._spool = spool
        self._spelling = {code: usual for code, usual in spelling.items() if code != usual}
        self._without = frozenset(without)
        summary = (spool.finish(), sorted(self._spelling.items()), sorted(self._without))
        searched = "".join(corpus.fingerprint for corpus in corpora)
        self.fingerprint = hashlib.sha256((ascii(summary) + searched).encode()).hexdigest()

    def __len__(self) -> int:
        return self._spool.size - len(self._without)

    def __iter__(self) -> Iterator[Row]:
        for index, row in enumerate(self._spool):
            if index not in self._without:
                yield self._respelled(row) if self._spelling else row

    def at(self, positions: np.ndarray) -> list[Row]:
        """The rows at these positions, in this order."""
        indexes = np.delete(np.arange(self._spool.size), list(self._without))[positions].tolist()
        rows = self._spool.at(indexes)
        return [self._respelled(rows[index]) for index in indexes]

    def part(self, is_kept: np.ndarray) -> "Split":
        """The split of those rows for which the [rows] booleans are true."""
        indexes = np.delete(np.arange(self._spool.size), list(self._without))
        return Split(
            self._spool, self._spelling, self._without.union(indexes[~is_kept].tolist()), self.corpora
        )

    def _respelled(self, row: Row) -> Row:
        row.lang = self._spelling.get(row.lang, row.lang)
        row.target_lang = self._spelling.get(row.target_lang, row.target_lang)
        return row
