"""The run folder: where each file lies, who may write, and what state the run is in."""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from glotfit.errors import RunError, SettingsError
from glotfit.runs import ownership, publishing
from glotfit.runs.publishing import SUCCESSOR
from glotfit.runs.records import MODEL_INFO, RunRecord
from glotfit.runs.remote import Remote
from glotfit.storage import disk, journal
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import is_url
from glotfit.terminal import SURROGATE


class Locked(RunError):
    """Another process is writing to the run."""


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.remote = Remote(path) if isinstance(path, str) and is_url(path) else None
        self.path = self.remote.mirror if self.remote else _local_path(path)
        self.name = self.remote.url if self.remote else str(self.path)  # as the user knows it
        # The folder that the user named. A run that is to replace another trains inside that one's folder.
        self.home = self.path
        self._source: Remote | None = None  # of a local copy of a remote run's results
        self.config = self.path / "config.toml"
        self.record = self.path / "run.json"
        self.model = self.path / "model"
        self.rows = self.path / "rows"
        self.learned = self.path / ownership.LEARNED
        self.checkpoints = self.path / "checkpoints"
        self.start = self.checkpoints / "start"  # the starting model; checkpoints hold what differs from it
        self.tokens = self.checkpoints / "tokens"
        self.baseline = self.checkpoints / "baseline.json"
        self.log = self.path / "log.jsonl"
        self.metrics = self.path / "metrics.json"
        self.predictions = self.path / "predictions"
        self.samples = self.predictions / "samples.jsonl"
        self.report = self.path / "report.html"

    def __str__(self) -> str:
        return self.name

    @property
    def url(self) -> str | None:
        """Of a remote run, or of the one whose results this is a copy of."""
        return self.name if self.remote or self._source else None

    @property
    def is_successor(self) -> bool:
        """Whether this run is to replace the one whose folder it lies in."""
        return self.path.name.startswith(SUCCESSOR) and self.path != self.home

    @property
    def resume_command(self) -> str:
        return f"glotfit resume {shlex.quote(self.name)}"

    def inner(self, name: str) -> "RunFolder":
        """A folder inside this one that stands for the same run."""
        inner = RunFolder(self.path / name)
        inner.name = self.name
        inner.home = self.home
        inner.remote = self.remote
        return inner

    # What the folder holds

    @property
    def exists(self) -> bool:
        """Whether this is a glotfit run. Other tools write a `run.json` too."""
        try:
            record = json.loads(self.record.read_bytes())
            return "glotfit" in record["versions"] and isinstance(record["format_version"], int)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return False

    @property
    def finished(self) -> bool:
        """Whether the run has its final scores."""
        return self.metrics.is_file()

    @property
    def has_work(self) -> bool:
        """Whether training has given anything that could be lost."""
        if not self.exists:
            return False
        saved = ("step-*/state.json", "fold-*/step-*/state.json", "fold-*.npz")
        has_checkpoint = any(any(self.checkpoints.glob(pattern)) for pattern in saved)
        return self.finished or has_checkpoint or (self.model / MODEL_INFO).exists()

    def successors(self) -> list["RunFolder"]:
        """The unfinished runs that `--overwrite` has begun in this one's place, the newest last."""
        numbers = (path.name.removeprefix(SUCCESSOR) for path in self.path.glob(f"{SUCCESSOR}*"))
        return [
            self.inner(f"{SUCCESSOR}{number}") for number in sorted(map(int, filter(str.isdecimal, numbers)))
        ]

    def current(self) -> "RunFolder":
        """Where training goes on: in the newest successor, if there is one."""
        begun = [successor for successor in self.successors() if successor.exists]
        return begun[-1] if begun else self

    def new_successor(self) -> "RunFolder":
        """A folder, not yet made, for a run that is to replace this one."""
        numbers = [int(successor.path.name.removeprefix(SUCCESSOR)) for successor in self.successors()]
        return self.inner(f"{SUCCESSOR}{max(numbers, default=0) + 1}")

    def own_files(self) -> list[str]:
        """The files that glotfit wrote here, relative to the folder."""
        return ownership.own_files(self.path, RunRecord.read(self.record)) if self.exists else []

    def check_free(self) -> None:
        """Refuse a folder that is no run but has files under a run's names: they are the user's."""
        if SURROGATE.search(str(self.path.absolute())):
            raise RunError(
                f"The path {self.path.absolute()} is not UTF-8, which the libraries that save models need.\n"
                "Choose another --out."
            )
        with disk.writing(self.path, "Choose another --out"):
            disk.check_name(self.path)
            if self.path.exists() and not self.path.is_dir():
                raise RunError(f"{self} is a file. Give --out a folder.")
            if self.exists:
                return
            names = [*ownership.RESULTS, self.rows.name, MODEL_INFO]
            taken = [name for name in names if os.path.lexists(self.path / name)]
            # A failed first checkpoint may leave empty folders there, which are no one's work.
            if self.checkpoints.is_file() or self.checkpoints.is_symlink() or disk.files_in(self.checkpoints):
                taken.append(self.checkpoints.name)
        if taken:
            raise RunError(
                f"{self} is not a glotfit run, but holds {', '.join(taken)}, "
                "which a run would replace.\nChoose another --out."
            )

    # Reading

    def readable(self) -> "RunFolder":
        """This run, or for a remote one a current local copy of its results."""
        if not self.remote:
            self._settle()
            return self
        copy = RunFolder(self.remote.results())
        copy.name = self.name
        copy._source = self.remote
        return copy

    def with_rows(self) -> "RunFolder":
        """This run, or if it is a copy of a remote run's results, a copy that has the rows too."""
        if not self._source:
            return self
        copy = RunFolder(self._source.results(with_rows=True))
        copy.name = self.name
        return copy

    def read_record(self) -> RunRecord:
        """run.json. A folder that is no run is refused."""
        self._settle()
        if not os.path.isfile(self.record):  # noqa: PTH113 - Path.is_file raises if the name is too long
            problem = "has no run.json" if os.path.lexists(self.path) else "does not exist"
            raise RunError(f"{self} {problem}. Give the folder that `glotfit train --out` made.")
        return RunRecord.read(self.record)

    def read_metrics(self) -> dict[str, Any]:
        return dict(disk.read_json(self.metrics))

    def model_folder(self) -> Path:
        """The trained model. The folder may also be a `model/` that was copied out of its run."""
        if self.remote:
            return self.remote.model() or self.readable().model_folder()
        if os.path.isfile(self.path / MODEL_INFO):  # noqa: PTH113
            RunFolder(self.path.parent)._settle()
            return self.path
        self.read_record()
        if not self.model.is_dir():
            raise RunError(f"{self} has no trained model yet. Finish it with: {self.resume_command}")
        return self.model

    def _settle(self) -> None:
        """Wait for a change that is under way, or finish one that a dead process left half made."""
        while os.path.lexists(self.path / journal.JOURNAL):
            try:
                with self.lock():
                    return
            except Locked:
                time.sleep(0.05)

    # Writing

    @contextmanager
    def lock(self, keep_mirror: bool = False) -> Iterator[None]:
        """Be the only writer. The system frees the lock when the process dies, however it dies.

        A remote run's mirror is emptied afterwards, if all of it is uploaded.
        """
        lock_file = self.path / ".lock"
        lock = filelock.FileLock(lock_file, blocking=False)
        with disk.writing(self.path):
            made = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.exists and lock_file.is_file() and lock_file.stat().st_size:
                raise RunError(f"{self} holds another program's .lock. Choose another folder.")
            try:
                lock.acquire()
            except filelock.Timeout:
                raise Locked(
                    f"Another process is training in {self}. Wait for it, stop it, or choose another --out."
                ) from None
        try:
            for folder in (self, *self.successors()):
                publishing.recover(folder.path)
            yield
        finally:
            if self.remote and not keep_mirror:
                self.remote.release()
            lock.release()
            if not self.exists:  # refused before it began: leave nothing behind
                with suppress(OSError):
                    lock_file.unlink(missing_ok=True)
                    for path in made:
                        path.rmdir()

    def publishing(self) -> AbstractContextManager["RunFolder"]:
        """A copy of the run's results to change. All the changes reach the run together, or none does.

        Needs the lock. The copy's files are links to the run's, so write them through `disk`, never in place.
        """
        return self._staged(publishing.changing_results(self.path))

    def replacing(self) -> AbstractContextManager["RunFolder"]:
        """An empty folder to write a run in, which then takes the place of any run here. Needs the lock."""
        return self._staged(publishing.replacing_run(self.path))

    @contextmanager
    def _staged(self, change: AbstractContextManager[Path]) -> Iterator["RunFolder"]:
        with change as staging:
            staged = self.inner(staging.name)
            staged.remote = None  # it is read where it lies
            yield staged

    def pull(self) -> None:
        """Bring the mirror of a remote run up to date. Needs the lock."""
        if self.remote:
            self.remote.pull()

    def push(self) -> None:
        """Upload what has changed in the mirror of a remote run. Needs the lock."""
        if self.remote:
            self.remote.push()


def _local_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SettingsError(f"A run is named by its folder, as in 'runs/first', and not by {path!r:.60}.")
    name = os.fsdecode(path)
    if "\0" in name:
        raise SettingsError(f"{name!r} cannot be the name of a folder.")
    return Path(expand_home(name))
