"""Rows kept on disk as they were read, so that a split can be streamed again and again."""

import hashlib
import marshal
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from glotfit.data.rows.row import Row
from glotfit.errors import DataError

_CHUNK_ROWS = 2048
_CHUNK_CHARACTERS = 1 << 19
# Later versions of marshal share equal objects by identity, so equal rows could give different bytes.
_MARSHAL_VERSION = 2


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
        self._places: list[tuple[str, int, str | None]] = []  # No part of the digest.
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
        self._flush()
        with self._path.open("rb") as file:
            while size := int.from_bytes(file.read(8)):
                contents, places = marshal.loads(file.read(size))
                for content, (name, line, by) in zip(marshal.loads(contents), places, strict=True):
                    row = Row(*content)
                    row.file = name
                    row.line = line
                    row.by = by
                    yield row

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


def _unwritable(folder: Path, error: OSError) -> DataError:
    return DataError(
        f"The rows cannot be written to {folder}: {error.strerror}.\nFree some space, or set TMPDIR."
    )


class Split:
    """The usable rows of one split, in input order. `fingerprint` depends on their content alone."""

    def __init__(self, spool: Spool, spelling: Mapping[str, str], without: Collection[int] = ()) -> None:
        self._spool = spool
        self._spelling = {code: usual for code, usual in spelling.items() if code != usual}
        self._without = frozenset(without)
        summary = (spool.finish(), sorted(self._spelling.items()), sorted(self._without))
        self.fingerprint = hashlib.sha256(ascii(summary).encode()).hexdigest()

    def __len__(self) -> int:
        return self._spool.size - len(self._without)

    def __iter__(self) -> Iterator[Row]:
        spelling = self._spelling
        for index, row in enumerate(self._spool):
            if index in self._without:
                continue
            if spelling:
                row.lang = spelling.get(row.lang, row.lang)
                row.target_lang = spelling.get(row.target_lang, row.target_lang)
            yield row
