"""The token cache: arrays built once from a stream and memory-mapped, so memory stays flat."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from glotfit._version import __version__
from glotfit.runs import disk

UNUSED_DAYS = 30
_INDEX = "index.json"

Chunks = Iterable[dict[str, np.ndarray]]


def ragged(name: str, sequences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """Sequences of uneven length as two columns of a chunk; `Ragged` reads them back."""
    return {
        name: np.fromiter(chain.from_iterable(sequences), np.int32),
        f"{name}_lengths": np.fromiter(map(len, sequences), np.int32),
    }


class Ragged:
    def __init__(self, arrays: dict[str, np.ndarray], name: str) -> None:
        self.values, self.lengths = arrays[name], arrays[f"{name}_lengths"]
        self.ends = np.cumsum(self.lengths, dtype=np.int64)

    def take(self, rows: Iterable[int]) -> list[np.ndarray]:
        return [self.values[self.ends[row] - self.lengths[row] : self.ends[row]] for row in rows]

    def distinct(self) -> np.ndarray:
        """Every value that occurs, in order."""
        found = np.empty(0, np.int32)
        for start in range(0, len(self.values), 1 << 21):
            found = np.union1d(found, np.flatnonzero(np.bincount(self.values[start : start + (1 << 21)])))
        return found


class TokenCache:
    """Entries are keyed by the rows' content, by the model folder's tokenizer and notes, and by settings."""

    def __init__(self, model_folder: Path) -> None:
        digest = hashlib.sha256(__version__.encode())
        for path in sorted(model_folder.rglob("*")):
            if path.is_file() and path.suffix != ".safetensors":
                digest.update(path.name.encode() + path.read_bytes())
        self._model = digest.hexdigest()
        self._root = disk.cache_folder() / "tokens"
        self.reused = False

    def arrays(self, key: object, build: Callable[[], Chunks]) -> dict[str, np.ndarray]:
        """The chunks of `build()`, joined along their first axis. `key` is JSON."""
        folder = self._root / hashlib.sha256(json.dumps([self._model, key]).encode()).hexdigest()[:32]
        self.reused = folder.is_dir()
        with disk.writing(self._root, "Set GLOTFIT_CACHE to a folder with room"):
            self._root.mkdir(parents=True, exist_ok=True)
            arrays = stored_arrays(folder, build)
        self._prune()
        return arrays

    def _prune(self) -> None:
        for entry in self._root.iterdir():
            with suppress(OSError):
                if entry.stat().st_mtime < time.time() - UNUSED_DAYS * 86400:
                    shutil.rmtree(entry)


def stored_arrays(folder: Path, build: Callable[[], Chunks]) -> dict[str, np.ndarray]:
    """The arrays in `folder`, built first if they are missing or cut short. Safe for several processes."""
    with suppress(OSError, ValueError):
        return _open(folder)
    partial = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    try:
        _write(partial, build())
        with suppress(OSError, ValueError):  # another process was faster
            return _open(folder)
        if folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return _open(folder)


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
    for name in index:
        disk.sync(folder / name)
    (folder / _INDEX).write_text(json.dumps(index))


def _open(folder: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for name, entry in json.loads((folder / _INDEX).read_text()).items():
        shape, dtype = tuple(entry["shape"]), entry["dtype"]
        mapped = np.memmap(folder / name, dtype, "r", shape=shape) if all(shape) else np.empty(shape, dtype)
        arrays[name] = np.asarray(mapped)
    with suppress(OSError):
        os.utime(folder)
    return arrays
