"""A run's results that someone has edited get a backup before they are replaced or removed.

run.json holds the checksum of each result as glotfit wrote it. Where it has none, only a card can tell.
"""

from pathlib import Path

from glotfit.runs import ownership
from glotfit.runs.records import RunRecord
from glotfit.storage import backups, disk
from glotfit.storage.disk import LocalFolder

_RECORD = "run.json"
_CARD = "model/README.md"


def keep_edits(folder: Path, source: Path, moved: list[str], removed: list[str]) -> None:
    """Call it before `moved` come from `source` and `removed` go. The new run.json gains the checksums."""
    record = RunRecord.read(source / _RECORD)
    earlier = RunRecord.read(folder / _RECORD) if (folder / _RECORD).exists() else None
    checksums = dict(earlier.result_checksums) if earlier else {}

    old_files = LocalFolder(folder)
    new_files = LocalFolder(source)
    for name in filter(_is_editable, [*moved, *removed]):
        old = old_files.checksum(name)
        new = new_files.checksum(name) if name in moved else None
        if old == new:
            continue  # an edited file that is only written again stays an edited one
        is_edited_card = name == _CARD and not backups.is_unedited_card(old_files.read(name))
        if old is not None and (old != checksums.get(name, old) or is_edited_card):
            backups.back_up(old_files, name, f"The run's {name}")
        checksums.pop(name, None)
        if new is not None:
            checksums[name] = new
    if checksums != record.result_checksums:
        disk.write_json(source / _RECORD, record.to_json() | {"result_checksums": checksums})


def _is_editable(name: str) -> bool:
    """The record and the log change outside `publishing`, and only glotfit adds to them."""
    return ownership.is_result(name) and name not in (_RECORD, "log.jsonl")
