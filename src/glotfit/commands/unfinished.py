"""Long embedding and translation go on after Ctrl-C or a kill.

The model's result for each batch is appended to a file. The same command then does all else again, and takes
those results in place of running the model. So its output and its messages are those of an unbroken run.
"""

import hashlib
import io
import json
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from glotfit._version import __version__
from glotfit.commands.model import LoadedModel
from glotfit.config.base import Options
from glotfit.data import Row
from glotfit.errors import Interrupted, PeerLost
from glotfit.models.backends import Executor, Item, Result
from glotfit.report.terminal.screen import Screen
from glotfit.storage import disk
from glotfit.storage.outputs import regular_file
from glotfit.vectors.cache import model_files

# Before each batch's results: its key, and their size and CRC-32.
_HEADER = struct.Struct("<16sQI")
_KEPT_DAYS = 7  # in the cache, for a command that is never repeated


class SavingExecutor:
    """An `Executor` whose results are vectors or lists of ids. The rows must come through `reading`.

    A batch's key holds the model, the options, and every row read so far. So other work has other keys.
    """

    def __init__(
        self, executor: Executor, job: object, path: Callable[[bytes], Path], screen: Screen
    ) -> None:
        """`path` gives the file, from the key of the first batch."""
        self._executor = executor
        self._so_far = hashlib.blake2b(ascii(job).encode(), digest_size=16)
        self._path = path
        self._screen = screen
        self.log: _BatchLog | None = None

    @property
    def layout(self) -> Any:
        return self._executor.layout

    @property
    def processes(self) -> int:
        return self._executor.processes

    def reading(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            read = row.text, row.second, row.lang, row.target_lang, row.extra, bool(row.problem)
            self._so_far.update(ascii(read).encode())
            yield row

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`."""
        self._so_far.update(b"map")
        if items and isinstance(items[0], list):  # an edited memory changes which of the rows' ids these are
            self._so_far.update(ascii(items).encode())

        def run(positions: list[int]) -> list[Result]:
            key = hashlib.blake2b(str(positions).encode(), digest_size=16, key=self._so_far.digest()).digest()
            self.log = self.log or _BatchLog(self._path(key))
            if saved := self.log.take(key):
                if self.log.taken == 1:
                    self._screen.say("Going on where the same command was stopped.")
                return _decoded(saved)
            results = list(function([items[position] for position in positions]))
            self.log.append(key, _encoded(results))
            return results

        return self._executor.map(run, range(len(items)), tokens)


@contextmanager
def saving(
    model: LoadedModel, executor: Executor, options: Options, out: str | None, screen: Screen
) -> Iterator[SavingExecutor]:
    """The results lie beside `out` if that is a local file, and else in the cache. They go at the end."""
    statuses = {name: (model.folder / name).stat() for name in model_files(model.folder)}
    files = {
        name: (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in statuses.items()
    }
    machine = getattr(executor, "precision", None), str(getattr(executor, "device", "cpu"))
    job = __version__, files, options.model_dump(), machine
    target = regular_file(out) if out else None

    def path(first_key: bytes) -> Path:
        if target:
            return target.with_name(f".{target.name[: disk.KEPT_OF_A_NAME]}.{model.group.rank}.unfinished")
        return _pruned(disk.cache_folder() / "unfinished") / first_key.hex()

    saver = SavingExecutor(executor, job, path, screen)
    is_stopped = False
    try:
        yield saver
    except (KeyboardInterrupt, Interrupted, PeerLost):
        is_stopped = True
        if saver.log and saver.log.has_work:
            screen.say("The work so far is saved. Repeat the command to go on.")
        raise
    finally:
        if saver.log:
            saver.log.close(keep=is_stopped and saver.log.has_work)


class _BatchLog:
    """The file of results. It is read while it has the batches that are asked for, and written from there on.

    It only saves time, so where it cannot be written the command does without.
    """

    def __init__(self, path: Path) -> None:
        self.taken = 0
        self._path = path
        self._end = 0  # of the last sound record
        self._file: IO[bytes] | None = None
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "a+b", opener=_open_private)  # noqa: SIM115

    @property
    def has_work(self) -> bool:
        return self._file is not None and self._end > 0

    def take(self, key: bytes) -> bytes | None:
        """The next record's content, if it is whole and of this key."""
        if self._file is None:
            return None
        with suppress(OSError, struct.error):
            self._file.seek(self._end)
            saved_key, size, checksum = _HEADER.unpack(self._file.read(_HEADER.size))
            is_next = saved_key == key and size <= os.fstat(self._file.fileno()).st_size
            if is_next and zlib.crc32(content := self._file.read(size)) == checksum:
                self._end += _HEADER.size + size
                self.taken += 1
                return content
        return None

    def append(self, key: bytes, content: bytes) -> None:
        if self._file is None:
            return
        try:
            self._file.truncate(self._end)  # what follows is of other work, or a kill has torn it
            self._file.write(_HEADER.pack(key, len(content), zlib.crc32(content)) + content)
            self._file.flush()
            self._end += _HEADER.size + len(content)
        except OSError:  # such as a full disk, where the output needs the room
            self.close(keep=False)

    def close(self, keep: bool) -> None:
        if self._file is None:
            return
        with suppress(OSError):
            self._file.close()
        self._file = None
        if not keep:
            with suppress(OSError):
                self._path.unlink()


def _open_private(path: str, flags: int) -> int:
    """In a shared folder, someone else may have put a file or a link under this name."""
    descriptor = os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)
    if os.name != "nt" and os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor


def _pruned(folder: Path) -> Path:
    with suppress(OSError):
        for path in folder.iterdir():
            if path.stat().st_mtime < time.time() - _KEPT_DAYS * 86400:
                path.unlink()
    return folder


def _encoded(results: list[Any]) -> bytes:
    if not isinstance(results[0], np.ndarray):
        return json.dumps(results).encode()
    content = io.BytesIO()
    np.save(content, np.stack(results))
    return content.getvalue()


def _decoded(content: bytes) -> list[Any]:
    is_array = content.startswith(np.lib.format.MAGIC_PREFIX)
    return list(np.load(io.BytesIO(content)) if is_array else json.loads(content))
