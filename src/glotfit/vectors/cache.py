"""Vectors on disk, so that a model embeds each text once.

An entry holds the vectors of one collection in its order, and a hash of each text. A new collection
copies what the model's other entries have, and only its remaining texts are embedded.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glotfit._version import __version__
from glotfit.data.rows.cache import CACHE_FIX, Chunks, open_arrays, prune, stored_arrays
from glotfit.progress import phase
from glotfit.runs import ownership
from glotfit.storage import disk
from glotfit.vectors.neighbors import slices
from glotfit.vectors.search.store import hashes_of

# Gives the vector of each of these positions in the collection.
Embed = Callable[[list[int]], Iterator[np.ndarray]]

# An entry that a new one took this much from is an earlier state of the same collection, and is removed.
_SUPERSEDED_SHARE = 0.9
_CHUNK_ROWS = 4096
# Beside the usual files of a model: other kinds of weights, and those of an export.
_OTHER_MODEL_FILE = re.compile(r"(\d+_\w+/)?[^/]+\.(safetensors|bin|onnx|onnx[._]data)|export\.json")


@dataclass(frozen=True)
class CachedVectors:
    vectors: np.ndarray  # [texts, width], mapped from the disk
    computed: int = 0  # how many of the vectors the cache did not have


def model_files(folder: Path) -> list[str]:
    """The names of the files in this folder that the model's answers depend on."""
    return [
        name
        for name in disk.files_in(folder)
        if ownership.MODEL_FILE.fullmatch(name) or _OTHER_MODEL_FILE.fullmatch(name)
        if name != "README.md" and (folder / name).is_file()
    ]


def model_digest(folder: Path) -> str:
    """Of the content of the files that make the model, so that it may move, and cannot change unnoticed."""
    with phase("Checking the model's files"):
        checksums = {name: disk.checksum(folder / name) for name in model_files(folder)}
    return hashlib.sha256(json.dumps(checksums).encode()).hexdigest()


def cached_vectors(key: object, texts: Sequence[str], width: int, embed: Embed) -> CachedVectors:
    """The vectors of the texts. `key` is JSON, and holds all but the text that a vector depends on."""
    root = disk.cache_folder() / "vectors"
    hashes = hashes_of(texts)
    prefix = hashlib.sha256(json.dumps([__version__, key]).encode()).hexdigest()[:24]
    folder = root / f"{prefix}-{hashlib.sha256(hashes.tobytes()).hexdigest()[:24]}"
    if arrays := open_arrays(folder):
        return CachedVectors(arrays["vectors"])

    donors, missing = _donors([entry for entry in root.glob(f"{prefix}-*") if entry != folder], hashes)
    arrays = stored_arrays(folder, lambda: _chunks(hashes, width, donors, missing, embed), CACHE_FIX)
    for donor in donors:
        if donor.is_superseded:
            shutil.rmtree(donor.folder, ignore_errors=True)
    with suppress(OSError):
        disk.remove_leftovers(root, folder.name)  # of a command that was killed
    prune(root)
    return CachedVectors(arrays["vectors"], int(missing.sum()))


@dataclass(frozen=True)
class _Donor:
    """Another entry, which has the vectors of some of the texts."""

    folder: Path
    vectors: np.ndarray
    taken_for: np.ndarray  # sorted positions in the new collection
    taken_from: np.ndarray  # the position of each in this entry
    is_superseded: bool


def _donors(entries: list[Path], hashes: np.ndarray) -> tuple[list[_Donor], np.ndarray]:
    """The entries to copy from, and for each text whether none of them has it."""
    donors = []
    missing = np.ones(len(hashes), bool)
    for entry in entries:
        shared = np.zeros(len(hashes), bool)
        with suppress(OSError, ValueError):  # the hashes alone are quick to read
            shared = np.isin(hashes, np.fromfile(entry / "hashes", np.uint64))
        taken_for = np.flatnonzero(shared & missing)
        arrays = open_arrays(entry) if len(taken_for) else None
        if arrays is None:
            continue
        theirs = arrays["hashes"]
        order = np.argsort(theirs)
        taken_from = order[np.searchsorted(theirs[order], hashes[taken_for])]
        is_superseded = bool(np.isin(theirs, hashes).mean() >= _SUPERSEDED_SHARE)
        donors.append(_Donor(entry, arrays["vectors"], taken_for, taken_from, is_superseded))
        missing[taken_for] = False
    return donors, missing


def _chunks(
    hashes: np.ndarray, width: int, donors: list[_Donor], missing: np.ndarray, embed: Embed
) -> Chunks:
    computed = embed(np.flatnonzero(missing).tolist())
    for rows in slices(len(hashes), _CHUNK_ROWS):
        vectors = np.empty((rows.stop - rows.start, width), np.float32)
        for donor in donors:
            part = slice(*np.searchsorted(donor.taken_for, [rows.start, rows.stop]))
            vectors[donor.taken_for[part] - rows.start] = donor.vectors[donor.taken_from[part]]
        for row in np.flatnonzero(missing[rows]).tolist():
            vectors[row] = next(computed)
        yield {"hashes": hashes[rows], "vectors": vectors}
    next(computed, None)  # at its end, the model says how many texts it cut
