"""Putting new results, or a whole new run, in the place of the old. The old stays until the new is whole."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from glotfit.errors import RunError
from glotfit.runs import edits, ownership
from glotfit.runs.records import RunRecord
from glotfit.storage import disk
from glotfit.storage.journal import JOURNAL, STAGING, Change, Journal

# The file that makes a folder a run, and the one that marks the run as finished.
RECORD = "run.json"
FINISHED_MARK = "metrics.json"
# With a number, the folder inside a run where the run that is to replace it trains.
SUCCESSOR = ".glotfit-next-"
_IN_SUCCESSOR = re.compile(rf"^{re.escape(SUCCESSOR)}\d+/")


def within_run(name: str) -> str:
    """The file's name without the folder of a successor."""
    return _IN_SUCCESSOR.sub("", name)


def recover(folder: Path) -> None:
    """Finish or drop what a killed process left. Needs the run's lock."""
    checkpoints = folder / "checkpoints"
    places = [folder, folder / "rows", checkpoints, checkpoints / "tokens", *checkpoints.glob("fold-*/")]
    with disk.writing(folder):
        _journal(folder).finish()
        disk.remove(folder / STAGING)
        for place in places:
            disk.remove_leftovers(place)


@contextmanager
def changing_results(folder: Path) -> Iterator[Path]:
    """Yield a copy of the run's results. What differs in it at the end is then put in place."""
    record = RunRecord.read(folder / RECORD)
    own = ownership.own_files(folder, record)
    results = [name for name in own if ownership.is_result(name)]
    with _staging(folder) as staging:
        for name in results:
            disk.link_or_copy(folder / name, staging / name)
        # Reading the record may fill in keys from the checkpoints, which the copy lacks.
        disk.write_json(staging / RECORD, record.to_json())
        before = {name: _identity(staging / name) for name in results}
        yield staging
        _list_files(staging, [name for name in own if name not in results])
        after = ownership.files_under_own_names(staging)
        moved = [name for name in after if _identity(staging / name) != before.get(name)]
        _commit(folder, staging, moved, [name for name in results if name not in after], own)


@contextmanager
def replacing_run(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. The run that is written there then replaces the one in `folder`, if any."""
    with _staging(folder) as staging:
        yield staging
        replace_run(folder, staging)


def replace_run(folder: Path, successor: Path) -> None:
    """Move the run in `successor`, which lies inside `folder`, into `folder`."""
    own = _own_files(folder)
    _list_files(successor)
    moved = ownership.files_under_own_names(successor)
    _commit(folder, successor, moved, [name for name in own if name not in moved], own)


def discard_run(folder: Path) -> None:
    """Remove the run's own files. `run.json` goes last, so that what a kill leaves is still known."""
    with disk.writing(folder):
        disk.remove_files(folder, sorted(_own_files(folder), key=lambda name: name == RECORD))
        for path in sorted((folder / "checkpoints").glob("**/"), reverse=True):
            with suppress(OSError):  # only a folder that a failed write left empty goes
                path.rmdir()


def adopt(folder: Path, part: Path) -> None:
    """Add the files under `part`, which glotfit has just written, to the run's list."""
    record = RunRecord.read(folder / RECORD)
    prefix = part.relative_to(folder).as_posix()
    written = [f"{prefix}/{name}" for name in disk.files_in(part)]
    _store_list(folder, record, [*ownership.own_files(folder, record), *written])


def refuse_collisions(folder: Path, names: Iterable[str]) -> None:
    """Stop if one of these files could only be written over one of the user's."""
    _refuse_collisions(folder, names, _own_files(folder))


def _refuse_collisions(folder: Path, names: Iterable[str], own: list[str]) -> None:
    for name in sorted(set(names) - set(own)):
        parents = [folder / parent for parent in PurePosixPath(name).parents[:-1]]
        in_the_way = [path for path in parents if os.path.lexists(path) and not path.is_dir()]
        if os.path.lexists(folder / name):
            in_the_way.append(folder / name)
        if in_the_way:
            raise RunError(
                f"{in_the_way[0]} was not written by this run, which needs that name.\n"
                "Move it elsewhere, then repeat the command. Nothing was lost."
            )


def _own_files(folder: Path) -> list[str]:
    if not (folder / RECORD).exists():
        return []
    return ownership.own_files(folder, RunRecord.read(folder / RECORD))


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    staging = folder / STAGING
    with disk.writing(folder):
        try:
            staging.mkdir(parents=True)
            yield staging
        finally:
            if not (folder / JOURNAL).exists():
                disk.remove(staging)


def _commit(folder: Path, source: Path, moved: list[str], removed: list[str], own: list[str]) -> None:
    _refuse_collisions(folder, moved, own)
    if not moved and not removed:
        return
    with disk.writing(folder):
        edits.keep_edits(folder, source, moved, removed)
        moved = list(dict.fromkeys([RECORD, *moved]))
        try:
            _journal(folder).commit(Change(source=source.name, moved=moved, removed=removed))
        except KeyboardInterrupt:
            _journal(folder).finish()  # a few renames are quicker than the message that they were left undone
            raise


def _journal(folder: Path) -> Journal:
    return Journal(
        disk.LocalFolder(folder),
        first=RECORD,
        mark=FINISHED_MARK,
        allows=lambda name: ownership.is_inside_run(within_run(name)),
    )


def _list_files(staging: Path, elsewhere: Iterable[str] = ()) -> None:
    """Everything in `staging` is ours, and so are the run's files that stay `elsewhere`."""
    record = RunRecord.read(staging / RECORD)
    _store_list(staging, record, [*ownership.files_under_own_names(staging), *elsewhere])


def _store_list(folder: Path, record: RunRecord, names: list[str]) -> None:
    files = sorted({name for name in names if not ownership.has_fixed_name(name)})
    if files != record.files:
        disk.write_json(folder / RECORD, record.to_json() | {"files": files})


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
