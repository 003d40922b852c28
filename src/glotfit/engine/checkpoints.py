"""Checkpoints: folders of safetensors with an index that vouches for them. No pickles, and no paths."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file

from glotfit.engine.learner import Tensors
from glotfit.engine.progress import Progress
from glotfit.runs import disk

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
    found = [path for path in folder.glob("step-*") if path.name[5:].isdecimal()]
    return sorted(found, key=lambda path: int(path.name[5:]), reverse=True)


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints are pruned only after this one is whole on the disk."""
    path = folder / f"step-{checkpoint.progress.step:08d}"
    with disk.writing(folder):
        for leftover in folder.glob(".step-*"):
            disk.remove(leftover)
    with disk.new_folder(path) as partial:
        checksums = {}
        for name, tensors in checkpoint.tensors.items():
            if tensors:
                file = partial / f"{name}.safetensors"
                save_file({key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, file)
                checksums[name] = _checksum(file)
        index = {"progress": asdict(checkpoint.progress), "crc32": checksums}
        (partial / _INDEX).write_text(json.dumps(index, indent=2))
    found = _newest_first(folder)
    later = found[: found.index(path)]  # damaged, or the run would have gone on from them
    with disk.writing(folder):
        for old in later + found[len(later) + keep :]:
            # Renamed first, so that a kill cannot leave half a checkpoint under its name.
            disk.remove(old.rename(disk.aside(old, "old")))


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
