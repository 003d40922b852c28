"""Folders in the cache that are written once and then mapped, so that opening them reads next to nothing."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from glotfit._version import __version__
from glotfit.data.rows.cache import CACHE_FIX, prune
from glotfit.errors import RunError
from glotfit.storage import disk

_MANIFEST = "manifest.json"
# A larger file is read for its checksum only if it was written to since, or opening would grow with it.
_ALWAYS_CHECKED_BYTES = 32 << 20


def root() -> Path:
    return disk.cache_folder() / "vectors"


def digest(value: object) -> str:
    """A part of a folder's name. `value` is JSON."""
    return hashlib.sha256(json.dumps([__version__, value]).encode()).hexdigest()[:20]


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    """64 bits for each text."""
    digests = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), np.uint64)


def positions_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of the `wanted` hashes is among the `known` ones, or -1."""
    positions = np.full(len(wanted), -1)
    if len(known):
        known_order = np.argsort(known)
        wanted_order = np.argsort(wanted)  # a search for sorted values stays in the processor's cache
        places = np.searchsorted(known[known_order], wanted[wanted_order])
        positions[wanted_order] = known_order[places.clip(max=len(known) - 1)]
        positions[known[positions] != wanted] = -1
    return positions


def write_entry(folder: Path, write: Callable[[Path], None]) -> None:
    """`write` fills an empty folder, which becomes `folder` once it is whole. Only its owner can read it."""
    with disk.writing(folder.parent, CACHE_FIX):
        folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with disk.new_folder(folder) as staged, disk.writing(folder.parent, CACHE_FIX):
            write(staged)
            seal(staged)
    except RunError:
        if not is_whole(folder):  # It does not matter if another process has put the same files there.
            raise
    with suppress(OSError):
        disk.remove_leftovers(folder.parent, folder.name)  # of a command that was killed
        prune(folder.parent)


def remove(folder: Path) -> None:
    """A process that has mapped its files goes on reading them."""
    shutil.rmtree(folder, ignore_errors=True)


def seal(folder: Path) -> None:
    """Record the files that are directly in the folder."""
    paths = [path for path in folder.iterdir() if path.is_file()]
    manifest = {path.name: [*_size_and_time(path), disk.checksum(path)] for path in paths}
    (folder / _MANIFEST).write_text(json.dumps(manifest))


def is_whole(folder: Path) -> bool:
    """Whether the files are as they were sealed."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        for name, (size, time, checksum) in manifest.items():
            is_untouched = size > _ALWAYS_CHECKED_BYTES and _size_and_time(folder / name) == (size, time)
            if not is_untouched and disk.checksum(folder / name) != checksum:
                return False
        is_complete = {*manifest, _MANIFEST} == {path.name for path in folder.iterdir() if path.is_file()}
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    with suppress(OSError):
        os.utime(folder)  # It was used today.
    return is_complete


def _size_and_time(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def mapped_arrays(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}
