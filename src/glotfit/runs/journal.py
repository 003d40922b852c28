"""Changing several files of a run at once.

The new files are first written whole in another folder. A journal then says which go in and which old ones go
out, and from that moment the change counts as made. If the process dies while it moves the files, the next
one to open the run finishes the work.
"""

import errno
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from glotfit.errors import RunError
from glotfit.runs import disk
from glotfit.runs.ownership import is_inside_run

JOURNAL = ".glotfit-journal.json"
# This file marks a run as finished. It goes first and comes last, so no other tool sees it beside a mixture.
FINISHED_MARK = "metrics.json"


class Journal(BaseModel):
    model_config = ConfigDict(defer_build=True)

    source: str  # the folder, inside the run, that holds the new files
    moved: list[str]
    removed: list[str]

    @field_validator("source")
    @classmethod
    def _is_ours(cls, source: str) -> str:
        if not source.startswith(".glotfit-") or "/" in source or "\\" in source:
            raise ValueError(source)
        return source

    @field_validator("moved", "removed")
    @classmethod
    def _stay_inside(cls, names: list[str]) -> list[str]:
        if not all(map(is_inside_run, names)):
            raise ValueError(names)
        return names

    @classmethod
    def parse(cls, text: bytes, where: str) -> "Journal":
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise RunError(f"{where} is damaged. Restore the run from a copy.") from None

    def in_order(self) -> list[str]:
        """`run.json` comes first, as it makes the folder a run."""
        return sorted(self.moved, key=lambda name: (name != "run.json", name == FINISHED_MARK))


def commit(folder: Path, journal: Journal) -> None:
    """Make the change. Needs the run's lock."""
    disk.write_json(folder / JOURNAL, journal.model_dump())
    try:
        finish(folder)
    except KeyboardInterrupt:
        finish(folder)  # a few renames are quicker than the message that they were left undone
        raise


def finish(folder: Path) -> None:
    """Carry out the journal, if there is one. Every step can be repeated. Needs the run's lock."""
    path = folder / JOURNAL
    if not path.exists():
        return
    with disk.writing(folder):
        journal = Journal.parse(path.read_bytes(), str(path))
        source = folder / journal.source
        waiting = [name for name in journal.in_order() if (source / name).exists()]
        if FINISHED_MARK in waiting and len(waiting) > 1:
            disk.remove(folder / FINISHED_MARK)
        remove_files(folder, journal.removed)
        for name in waiting:
            _move(source / name, folder / name)
        for parent in {(folder / name).parent for name in journal.moved} | {folder}:
            disk.sync(parent)
        disk.remove(source)
        path.unlink()


def remove_files(folder: Path, names: list[str]) -> None:
    """Remove these files, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # A folder of the run, such as checkpoints/, is a link to another disk.
        with source.open("rb") as old, disk.new_file(target, binary=True) as new:
            shutil.copyfileobj(old, new)
        source.unlink()
