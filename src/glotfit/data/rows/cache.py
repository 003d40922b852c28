"""Arrays such as token ids, built once from a stream and memory-mapped, so memory stays flat."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from glotfit._version import __version__
from glotfit.errors import RunError
from glotfit.progress import phase
from glotfit.storage import disk

UNUSED_DAYS = 30
CACHE_FIX = "Set GLOTFIT_CACHE to a folder with free space"
INDEX = "index.json"
CHECKSUM = "checksum.txt"
_BLOCK = 1 << 21

Chunks = Iterable[dict[str, np.ndarray]]


def ragged(name: str, sequences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """Sequences of uneven length as two columns of a chunk; `Ragged` reads them back."""
    return {
        name: np.fromiter(chain.from_iterable(sequences), np.int32),
        f"{name}_lengths": np.fromiter(map(len, sequences), np.int32),
    }


class Ragged:
    """Sequences of uneven length, stored end to end."""

    def __init__(self, arrays: dict[str, np.ndarray], name: str) -> None:
        self.values = arrays[name]
        self.lengths = arrays[f"{name}_lengths"]
        self.ends = np.cumsum(self.lengths, dtype=np.int64)

    def take(self, rows: Iterable[int]) -> list[np.ndarray]:
        return [self.values[self.ends[row] - self.lengths[row] : self.ends[row]] for row in rows]

    def distinct(self) -> np.ndarray:
        """Every value that occurs, in order."""
        found = np.empty(0, np.int32)
        for start in range(0, len(self.values), _BLOCK):
            counts = np.bincount(self.values[start : start + _BLOCK])
            found = np.union1d(found, np.flatnonzero(counts))
        return found


class TokenCache:
    """Entries are keyed by the rows' content, by the model folder's small files, and by settings."""

    def __init__(self, model_folder: Path, root: Path | None = None) -> None:
        """The entries lie in `root`. Without it they lie in the user's cache, where no text may go."""
        digest = hashlib.sha256(__version__.encode())
        for path in sorted(model_folder.rglob("*")):
            if path.is_file() and path.suffix != ".safetensors":
                digest.update(path.name.encode() + path.read_bytes())
        self._model = digest.hexdigest()
        self._root = root or disk.cache_folder() / "tokens"
        self._fix = "Free some space" if root else CACHE_FIX
        self.reused = False

    def arrays(self, key: object, build: Callable[[], Chunks]) -> dict[str, np.ndarray]:
        """The chunks of `build()`, joined along their first axis. `key` is JSON."""
        name = hashlib.sha256(json.dumps([self._model, key]).encode()).hexdigest()[:32]
        arrays = open_arrays(self._root / name)
        self.reused = arrays is not None
        if arrays is None:
            arrays = _build(self._root / name, build, self._fix)
        prune(self._root)
        return arrays


def prune(root: Path) -> None:
    """Remove the entries in this folder of the cache that have not been used for a long time."""
    for entry in root.iterdir():
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - UNUSED_DAYS * 86400:
                shutil.rmtree(entry)


def stored_arrays(
    folder: Path, build: Callable[[], Chunks], fix: str = "Free some space"
) -> dict[str, np.ndarray]:
    """The arrays in `folder`, built first if they are missing or damaged. Safe for several processes."""
    arrays = open_arrays(folder)
    return _build(folder, build, fix) if arrays is None else arrays


def _build(folder: Path, build: Callable[[], Chunks], fix: str) -> dict[str, np.ndarray]:
    with disk.writing(folder.parent, fix):
        folder.parent.mkdir(parents=True, exist_ok=True)
    failure = RunError(f"{folder} does not hold what was just written to it. Check the disk.")
    try:
        with disk.new_folder(folder) as staged, disk.writing(folder.parent, fix):
            _write(staged, build())
    except RunError as error:
        failure = error  # It does not matter if another process has put the same arrays there.
    arrays = open_arrays(folder)
    if arrays is None:
        raise failure
    return arrays


def _write(folder: Path, chunks: Chunks) -> None:
    index: dict[str, Any] = {}
    files: dict[str, IO[bytes]] = {}
    with ExitStack() as stack:
        for chunk in chunks:
            for name, array in chunk.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    index[name] = {"dtype": array.dtype.str, "shape": [0, *array.shape[1:]]}
                files[name].write(array.tobytes())
                index[name]["shape"][0] += len(array)
    (folder / INDEX).write_text(json.dumps(index))
    write_checksum(folder)


def write_checksum(folder: Path) -> None:
    (folder / CHECKSUM).write_text(_checksum(folder, json.loads((folder / INDEX).read_text())))


def open_arrays(folder: Path) -> dict[str, np.ndarray] | None:
    """None unless the arrays are there and whole."""
    arrays = {}
    try:
        index = json.loads((folder / INDEX).read_text())
        if (folder / CHECKSUM).read_text() != _checksum(folder, index):
            return None
        for name, entry in index.items():
            shape = tuple(entry["shape"])
            if all(shape):
                arrays[name] = np.asarray(np.memmap(folder / name, entry["dtype"], "r", shape=shape))
            else:
                arrays[name] = np.empty(shape, entry["dtype"])  # An empty file cannot be mapped.
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    with suppress(OSError):
        os.utime(folder)  # It was used today.
    return arrays


def _checksum(folder: Path, names: Iterable[str]) -> str:
    """Of the index and every array."""
    with phase("Checking the cached arrays"):
        return f"{disk.checksum(*(folder / name for name in (INDEX, *names))):08x}"
