"""A run's results that someone has edited get a backup before they are replaced or removed.

run.json holds the checksum of each result as glotfit wrote it.
"""

from collections.abc import Mapping
from pathlib import Path

from glotfit.runs import ownership
from glotfit.storage import backups
from glotfit.storage.disk import LocalFolder

# For a run that is replaced whole. If it has no checksum of its card, that card may hold a person's words.
UNKNOWN_CARD = {"model/README.md": -1}


def keep_edits(
    folder: Path, source: Path, moved: list[str], removed: list[str], written: Mapping[str, int]
) -> dict[str, int]:
    """Call it before `moved` come from `source` and `removed` go. It returns what `written` is afterwards."""
    old_files = LocalFolder(folder)
    new_files = LocalFolder(source)
    checksums = dict(written)
    for name in filter(_is_editable, [*moved, *removed]):
        old = old_files.checksum(name)
        new = new_files.checksum(name) if name in moved else None
        if old == new:
            continue  # an edited file that is only written again stays an edited one
        if old is not None and old != checksums.get(name, old):
            backups.back_up(old_files, name, f"The run's {name}")
        checksums.pop(name, None)
        if new is not None:
            checksums[name] = new
    return checksums


def _is_editable(name: str) -> bool:
    is_bookkeeping = name in ("run.json", "log.jsonl")
    return ownership.is_result(name) and not is_bookkeeping and not name.endswith((".safetensors", ".npy"))
