"""Rows on disk as Arrow, so that a split can be streamed again and again."""

import hashlib
import json
import marshal
import secrets
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from itertools import chain, compress, islice, repeat
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from glotfit.data.rows.passages import Passages
from glotfit.data.rows.row import Row
from glotfit.errors import DataError

_BATCH_ROWS = 2048
_BATCH_CHARACTERS = 1 << 19
# Later versions of marshal share equal objects by identity, so equal rows could give different bytes.
_MARSHAL_VERSION = 2
_FOUND_GROUP = "found #"  # before its number, so that it equals no id

# A column for each field of a usable row, in the order of `Row`'s arguments.
_COLUMNS = [field.name for field in fields(Row) if field.name not in ("keep", "problem")]
_DEFAULTS = attrgetter(*_COLUMNS)(Row(""))
_EXTRA = _COLUMNS.index("extra")
_GROUP = _COLUMNS.index("group")
_DETECTED = _COLUMNS.index("detected")

Values = tuple[Any, ...]  # of one row
Columns = list[list[Any]]  # the values of some rows, for each field


class RowFile:
    """Rows in an Arrow IPC stream, which is read one record batch at a time."""

    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.size = size

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def rows(self, is_wanted: np.ndarray | None = None) -> Iterator[Row]:
        """All rows, or those for which the [rows] booleans are true."""
        return chain.from_iterable(map(_rows, self._wanted(_COLUMNS, is_wanted)))

    def values(self, names: Sequence[str], is_wanted: np.ndarray | None = None) -> Iterator[Values]:
        """Some fields of those rows, which are read several times as fast as whole rows."""
        batches = self._wanted(names, is_wanted)
        return chain.from_iterable(zip(*_read_columns(batch), strict=True) for batch in batches)

    def _wanted(self, names: Sequence[str], is_wanted: np.ndarray | None) -> Iterator[Any]:
        first = 0
        for batch in self.batches():
            wanted = None if is_wanted is None else is_wanted[first : first + len(batch)]
            first += len(batch)
            if wanted is None or wanted.all():
                yield batch.select(names)
            elif wanted.any():
                yield batch.select(names).filter(wanted)

    def batches(self) -> Iterator[Any]:
        import pyarrow as pa

        with self.path.open("rb") as file:
            for batch in pa.ipc.open_stream(file):
                # A run that was stored before a field was added has no column for it.
                added = [pa.nulls(len(batch), field.type) for field in list(_schema())[batch.num_columns :]]
                yield pa.record_batch([*batch.columns, *added], schema=_schema()) if added else batch


class Spool(RowFile):
    """A scratch file that rows are added to, with a digest of their content.

    Rows wait in memory until they fill a batch, so a small file is read without importing pyarrow.
    """

    def __init__(self, workdir: Path, rows: Iterable[Row] = ()) -> None:
        super().__init__(workdir / f"rows-{secrets.token_hex(8)}.arrows", size=0)
        self._digest = hashlib.sha256()
        self._waiting = _columns_of([])
        self._written = 0
        self._characters = 0
        self._detected: tuple[list[str], np.ndarray] | None = None
        self.extend(rows)

    def extend(self, rows: Iterable[Row]) -> None:
        deque(self.adding(rows), maxlen=0)

    def adding(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """Add the rows, and give them back in blocks that are small enough to hold."""
        rows = iter(rows)
        while block := self._rest_of_batch(rows):
            for waiting, column in zip(self._waiting, _columns_of(block), strict=True):
                waiting += column
            self.size += len(block)
            if self.size - self._written >= _BATCH_ROWS or self._characters >= _BATCH_CHARACTERS:
                self._flush()
            yield block

    def _rest_of_batch(self, rows: Iterator[Row]) -> list[Row]:
        block = []
        characters = self._characters
        for row in islice(rows, _BATCH_ROWS - (self.size - self._written)):
            block.append(row)
            characters += len(row.text) + len(row.second or "")
            if characters >= _BATCH_CHARACTERS:
                break
        self._characters = characters
        return block

    def set_detected(self, values: list[str], numbers: np.ndarray) -> None:
        """Give each row the value with its number as its `detected`. No row may be added after that."""
        self._detected = values, numbers

    def digest(self) -> str:
        digest = self._digest.copy()
        digest.update(_digested_bytes(self._waiting))
        return digest.hexdigest()

    def rows(self, is_wanted: np.ndarray | None = None) -> Iterator[Row]:
        if self._written:
            return super().rows(is_wanted)
        rows = list(map(Row, *self._waiting))
        if self._detected:
            values, numbers = self._detected
            for row, number in zip(rows, numbers.tolist(), strict=True):
                row.detected = values[number]
        return iter(rows) if is_wanted is None else compress(rows, is_wanted)

    def values(self, names: Sequence[str], is_wanted: np.ndarray | None = None) -> Iterator[Values]:
        if self._written:
            return super().values(names, is_wanted)
        return _fields(self.rows(is_wanted), names)

    def batches(self) -> Iterator[Any]:
        import pyarrow as pa

        first = 0
        for batch in self._batches_as_added():
            if self._detected:
                values, numbers = self._detected
                column = pa.array(values).take(numbers[first : first + len(batch)])
                batch = batch.set_column(_DETECTED, "detected", column)
            first += len(batch)
            yield batch

    def _batches_as_added(self) -> Iterator[Any]:
        if self._written:
            yield from super().batches()
        if self.size > self._written:
            yield _batch(self._waiting)

    def _flush(self) -> None:
        self._digest.update(_digested_bytes(self._waiting))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                if not file.tell():
                    file.write(_schema().serialize())
                file.write(_batch(self._waiting).serialize())
        except OSError as error:
            raise DataError(
                f"The rows cannot be written to {self.path.parent}: {error.strerror}.\n"
                "Free some space, or set TMPDIR."
            ) from None
        self._waiting = _columns_of([])
        self._written = self.size
        self._characters = 0


class Split:
    """The usable rows of one split, in input order. `fingerprint` depends on their content alone."""

    def __init__(
        self,
        file: RowFile,
        fingerprint: str,
        is_member: np.ndarray | None = None,
        spelling: Mapping[str, str] | None = None,
        corpora: Sequence[Passages] = (),
        groups: np.ndarray | None = None,
    ) -> None:
        """`is_member` has a boolean for each row of the file. Without it, the split has them all.

        `groups` has a number for each too, which becomes its `group` unless it is 0. The fingerprint does not
        cover these, as they are found and not read.
        """
        self.fingerprint = fingerprint
        self.corpora = corpora  # the passages that the rows' queries are searched among
        self._file = file
        self._is_member = is_member
        self._spelling = spelling or {}
        self._groups = groups
        self._size = file.size if is_member is None else int(is_member.sum())

    @classmethod
    def of(
        cls,
        spool: Spool,
        spelling: Mapping[str, str] | None = None,
        without: Collection[int] = (),
        corpora: Sequence[Passages] = (),
        groups: np.ndarray | None = None,
    ) -> "Split":
        """The spool's rows, apart from those at `without`, with each language in its usual spelling."""
        spelling = {code: usual for code, usual in (spelling or {}).items() if code != usual}
        summary = (spool.digest(), sorted(spelling.items()), sorted(without))
        searched = "".join(corpus.fingerprint for corpus in corpora)
        fingerprint = hashlib.sha256((ascii(summary) + searched).encode()).hexdigest()
        is_member = ~mask(spool.size, without) if without else None
        return cls(spool, fingerprint, is_member, spelling, corpora, groups)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Row]:
        return self._finished(self._file.rows(self._is_member), slice(None))

    def values(self, *names: str) -> Iterator[Values]:
        """Some fields of each row, which are read several times as fast as whole rows."""
        is_respelt = self._spelling and {"lang", "target_lang"}.intersection(names)
        if is_respelt or (self._groups is not None and "group" in names):
            return _fields(self, names)
        return self._file.values(names, self._is_member)

    def kinds(self, *names: str) -> tuple[list[Row], np.ndarray]:
        """A row for each combination of these fields, with no other, and each row's position among those."""
        numbers: dict[Values, int] = {}
        positions = (numbers.setdefault(values, len(numbers)) for values in self.values(*names))
        kind_of_row = np.fromiter(positions, np.int32, len(self))
        return [Row("", **dict(zip(names, values, strict=True))) for values in numbers], kind_of_row

    def at(self, positions: np.ndarray) -> list[Row]:
        """The rows at these positions, in this order."""
        distinct, order = np.unique(positions, return_inverse=True)
        rows = list(self.part(mask(len(self), distinct)))
        return [rows[place] for place in order]

    def part(self, is_kept: np.ndarray) -> "Split":
        """The split of those rows for which the [rows] booleans are true."""
        is_member = np.ones(self._file.size, bool) if self._is_member is None else self._is_member.copy()
        is_member[is_member] = is_kept
        fingerprint = hashlib.sha256(self.fingerprint.encode() + np.packbits(is_kept).tobytes()).hexdigest()
        return Split(self._file, fingerprint, is_member, self._spelling, self.corpora, self._groups)

    def with_groups(self, groups: np.ndarray) -> "Split":
        """The split in which the rows with an equal one of these [rows] numbers, but 0, share a `group`."""
        in_file = np.zeros(self._file.size, groups.dtype)
        in_file[slice(None) if self._is_member is None else self._is_member] = groups
        return Split(self._file, self.fingerprint, self._is_member, self._spelling, self.corpora, in_file)

    def write(self, file: IO[bytes]) -> None:
        """Write these rows alone, as a stream that `RowFile` reads."""
        import pyarrow as pa

        first = 0
        with pa.ipc.new_stream(file, _schema()) as writer:
            for whole in self._file.batches():
                place = slice(first, first + len(whole))
                first += len(whole)
                batch = whole if self._is_member is None else whole.filter(self._is_member[place])
                if len(batch) and self._spelling:
                    batch = _batch(_columns_of(list(self._finished(_rows(batch), place))))
                elif self._groups is not None:
                    groups = map(_group_name, batch["group"].to_pylist(), self._groups_in(place))
                    batch = batch.set_column(_GROUP, "group", pa.array(groups, pa.string()))
                writer.write_batch(batch)

    def _finished(self, rows: Iterator[Row], place: slice) -> Iterator[Row]:
        """The members from this part of the file, with their usual spelling and their groups."""
        if self._spelling:
            rows = map(self._respelled, rows)
        return rows if self._groups is None else map(_grouped, rows, self._groups_in(place))

    def _groups_in(self, place: slice) -> Iterable[int]:
        assert self._groups is not None
        groups = self._groups[place]
        # A memoryview gives Python's numbers, which are far faster to test than numpy's.
        return (groups if self._is_member is None else groups[self._is_member[place]]).data

    def _respelled(self, row: Row) -> Row:
        row.lang = self._spelling.get(row.lang, row.lang)
        row.target_lang = self._spelling.get(row.target_lang, row.target_lang)
        return row


def _grouped(row: Row, group: int) -> Row:
    if group:
        row.group = _group_name(row.group, group)
    return row


def _group_name(named: str | None, found: int) -> str | None:
    return f"{_FOUND_GROUP}{found}" if found else named


def _fields(rows: Iterable[Row], names: Sequence[str]) -> Iterator[Values]:
    return (tuple(getattr(row, name) for name in names) for row in rows)


def mask(size: int, indexes: Collection[int]) -> np.ndarray:
    """[size] booleans, which are true at these indexes."""
    is_listed = np.zeros(size, bool)
    is_listed[np.fromiter(indexes, np.int64)] = True
    return is_listed


@cache
def _schema() -> Any:
    import pyarrow as pa

    texts = pa.list_(pa.string())
    types = {
        "targets": texts,
        "negatives": texts,
        "labels": texts,
        "score": pa.float64(),
        "soft_labels": pa.list_(pa.float64()),
        "by_source_lang": pa.bool_(),
        "weight": pa.float64(),
        "line": pa.int64(),
    }
    return pa.schema([(name, types.get(name, pa.string())) for name in _COLUMNS])


def _columns_of(rows: Sequence[Row]) -> Columns:
    return [list(map(attrgetter(name), rows)) for name in _COLUMNS]


def _batch(columns: Columns) -> Any:
    """A column that no row of the batch uses is all nulls, which take no time to write or to read."""
    import pyarrow as pa

    arrays = []
    for field, default, values in zip(_schema(), _DEFAULTS, columns, strict=True):
        if _all_equal(values, default):
            arrays.append(pa.nulls(len(values), field.type))
            continue
        if field.name == "extra":
            values = list(map(json.dumps, values))
        try:
            arrays.append(pa.array(values, field.type))
        except UnicodeEncodeError:  # an id or a file's name has bytes that are not UTF-8
            arrays.append(pa.array(map(_escaped, values), field.type))
    return pa.record_batch(arrays, schema=_schema())


def _rows(batch: Any) -> Iterator[Row]:
    return map(Row, *_read_columns(batch))


def _read_columns(batch: Any) -> list[Iterable[Any]]:
    columns: list[Iterable[Any]] = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        default = _DEFAULTS[_COLUMNS.index(name)]
        if array.null_count == len(array):
            columns.append(repeat(default, len(array)))
        elif name == "extra":
            columns.append(_with_tuples(json.loads(value)) for value in array.to_pylist())
        elif default == ():
            columns.append(map(tuple, array.to_pylist()))
        else:
            columns.append(array.to_pylist())
    return columns


def _escaped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_escaped, value))
    return value and value.encode(errors="backslashreplace").decode()


def _with_tuples(value: Any) -> Any:
    """JSON has only lists, where a row has only tuples."""
    if isinstance(value, list):
        return tuple(map(_with_tuples, value))
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return value


def _all_equal(values: list[Any], value: Any) -> bool:
    return values[0] == value and values.count(value) == len(values)


def _digested_bytes(columns: Columns) -> bytes:
    """A run knows its data again by a digest of these bytes, so their form must never change."""
    if not columns[0]:
        return b""
    if all(_all_equal(columns[field], _DEFAULTS[field]) for field in range(_EXTRA, _EXTRA + 3)):
        return marshal.dumps(list(zip(*columns[:_EXTRA], strict=True)), _MARSHAL_VERSION)
    contents = []
    for values in zip(*columns, strict=True):
        extra, second, weight = values[_EXTRA : _EXTRA + 3]
        if second is not None or weight != 1:
            contents.append(values[: _EXTRA + 3])
        elif extra is not None:
            contents.append(values[: _EXTRA + 1])
        else:
            contents.append(values[:_EXTRA])
    return marshal.dumps(contents, _MARSHAL_VERSION)
