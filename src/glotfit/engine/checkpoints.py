"""Checkpoints: folders of safetensors with an index that vouches for them. No pickles, and no paths."""

import json
import shutil
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from glotfit.config.train import TrainSettings
from glotfit.engine.learner import Tensors
from glotfit.engine.state import Progress
from glotfit.events import Notice
from glotfit.runs.ownership import STEP_FILE, STEP_FOLDER
from glotfit.storage import disk
from glotfit.storage.disk import remove_files

_INDEX = "state.json"
_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
}
_ALIGNMENT = 8


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: dict[str, Tensors]  # by file name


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
        progress = {name: value for name, value in asdict(checkpoint.progress).items() if value is not None}
        index = {"progress": progress, "crc32": checksums}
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
        if any(disk.checksum(file) != index["crc32"][name] for name, file in files.items()):
            return None
        return Checkpoint(
            Progress(**index["progress"]), {name: load_file(file) for name, file in files.items()}
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


# Writing a safetensors file one tensor at a time. The library's writer needs all of them on the host.


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> int:
    """Write tensors that may lie on any device, and return the file's CRC-32."""
    checksum = 0
    with path.open("wb") as file:
        for block in _blocks(tensors):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
            del block  # or it would live on beside the next one
    return checksum


def _blocks(tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    # With the widest types first, every tensor is aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    entries = {}
    offset = 0
    for name in names:
        tensor = tensors[name]
        end = offset + tensor.numel() * tensor.element_size()
        entries[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    yield len(header).to_bytes(8, "little") + header
    for name in names:
        yield tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


# Whether a run's checkpoints will fit on its disk.


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def disk_space_warning(
    folder: Path, start: Path, weights: int, settings: TrainSettings, validates: bool
) -> Notice | None:
    """`weights` is how many are trained. The final model is about as large as the one in `start`."""
    copies = 1  # of the trained weights, in a checkpoint
    if settings.optimizer == "adamw":
        copies += 2
    elif settings.optimizer == "sgd" and settings.momentum:
        copies += 1
    if settings.ema:
        copies += 1
    if validates:
        copies += 1  # the best weights so far
    checkpoint = 4 * weights * copies
    # A new checkpoint is whole before an old one goes.
    needed = checkpoint * (settings.keep_checkpoints + 1) + _size(start)
    free = shutil.disk_usage(folder).free + sum(map(_size, folder.glob("step-*")))
    if free >= needed:
        return None
    return Notice(
        f"The checkpoints and the model need about {needed / 1e6:,.0f} MB, and {folder} has "
        f"{free / 1e6:,.0f} MB free. Free some space, lower --keep-checkpoints, or choose another --out.",
        warning=True,
    )
