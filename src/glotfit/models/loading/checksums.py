"""The checksums in a model's record. Damaged weights often load, and then answer wrongly in silence."""

from functools import lru_cache
from pathlib import Path

from glotfit.errors import ModelError
from glotfit.runs.records import EXPORT_INFO, MODEL_INFO, ModelInfo
from glotfit.storage import disk

CHECKSUMS = "checksums"
# These change after a model is saved.
_UNCHECKED = (MODEL_INFO, EXPORT_INFO, "README.md")


def checksums_of(folder: Path, editable: bool = True) -> dict[str, int]:
    """By file name. An `editable` model's configuration files are left out, as its user may change them."""
    names = [name for name in disk.files_in(folder) if name not in _UNCHECKED]
    if editable:
        names = [name for name in names if "config" not in name and name != "modules.json"]
    return {name: _checksum(folder / name) for name in names}


def refuse_damaged(folder: Path, info: ModelInfo) -> None:
    """Raise a ModelError if a file is not as it was saved. A record need not have checksums."""
    stored = (info.model_extra or {}).get(CHECKSUMS)
    if not isinstance(stored, dict):
        return
    present = set(disk.files_in(folder))
    for name, checksum in stored.items():
        try:
            is_whole = name in present and _checksum(folder / name) == checksum
        except OSError as error:
            raise ModelError(f"Cannot read {folder / name}: {error.strerror}.") from None
        if not is_whole:
            record = EXPORT_INFO if info.export_format else MODEL_INFO
            raise ModelError(
                f"Cannot load the model in {folder}: {name} is missing or damaged.\n"
                "Restore it from a copy, or make the model again. "
                f'If you changed it on purpose, delete "{CHECKSUMS}" from {record}.'
            )


def _checksum(path: Path) -> int:
    status = path.stat()
    return _remembered(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _remembered(path: Path, state: tuple[int, ...]) -> int:
    """A command may open a model several times, and reads it for this only once."""
    return disk.checksum(path)
