"""Checkpoints: folders of safetensors with an index that vouches for them. No pickles, and no paths."""

import json
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.torch import load_file

from glotfit.engine.learner import Tensors
from glotfit.engine.state import Progress
from glotfit.engine.tensor_file import write_tensors
from glotfit.runs import disk
from glotfit.runs.journal import remove_files
from glotfit.runs.ownership import STEP_FILE, STEP_FOLDER

_INDEX = "state.json"


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: dict[str, Tensors]  # by file name


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def _newest_first(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("step-*") if STEP_FOLDER.fullmatch(path.name) and _own_files(path)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("step-")), reverse=True)


def _own_files(checkpoint: Path) -> list[str]:
    """The index is first. The user may have put other files there."""
    names = filter(STEP_FILE.fullmatch, disk.files_in(checkpoint))
    return sorted(names, key=lambda name: name != _INDEX)


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints are pruned only after this one is whole on the disk."""
    path = folder / f"step-{checkpoint.progress.step:08d}"
    with disk.new_folder(path) as partial:
        if path.is_dir():  # the same step is saved again once it has been evaluated
            shutil.copytree(
                path,
                partial,
                ignore=shutil.ignore_patterns(*_own_files(path)),
                symlinks=True,
                dirs_exist_ok=True,
            )
        checksums = {}
        for name, tensors in checkpoint.tensors.items():
            if tensors:
                checksums[name] = write_tensors(tensors, partial / f"{name}.safetensors")
        index = {"progress": asdict(checkpoint.progress), "crc32": checksums}
        (partial / _INDEX).write_text(json.dumps(index, indent=2))
    found = _newest_first(folder)
    later = found[: found.index(path)]  # damaged, or the run would have gone on from them
    with disk.writing(folder):
        for old in later + found[len(later) + keep :]:
            remove_files(folder, [f"{old.name}/{name}" for name in _own_files(old)])


def discard(folder: Path) -> None:
    """Remove every checkpoint in the folder, and then the folder unless it holds the user's files."""
    with disk.writing(folder):
        for path in _newest_first(folder):
            remove_files(folder.parent, [f"{folder.name}/{path.name}/{name}" for name in _own_files(path)])


def newest_first(folder: Path) -> Iterator[tuple[str, Checkpoint | None]]:
    """Each checkpoint's name and content, or None in place of one that is damaged."""
    for path in _newest_first(folder):
        yield path.name, _load(path)


def _load(path: Path) -> Checkpoint | None:
    try:
        index = json.loads((path / _INDEX).read_text())
        files = {name: path / f"{name}.safetensors" for name in index["crc32"]}
        if any(_checksum(file) != index["crc32"][name] for name, file in files.items()):
            return None
        return Checkpoint(
            Progress(**index["progress"]), {name: load_file(file) for name, file in files.items()}
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None
