"""A run at a remote path. Training works in a local mirror, which is uploaded after each checkpoint.

The user's text is in the cache only while the mirror has something to upload. A run's model stays there, and
its other files are copied to a temporary folder for as long as a process needs them.
"""

import tempfile
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from glotfit.errors import RunError
from glotfit.runs import ownership
from glotfit.runs.publishing import FINISHED_MARK, RECORD, within_run
from glotfit.runs.records import MODEL_INFO
from glotfit.storage import backups, disk
from glotfit.storage.journal import RemoteFile, RemoteJournal
from glotfit.storage.urls import RemoteFolder

# The folders with the run's data, which only some commands need.
_DATA_FOLDERS = ("rows", "inputs")
_MIRRORED = {*ownership.TOP_NAMES, *_DATA_FOLDERS}
# In the store: the name of the mirror that may write there.
_WRITER = ".writer"
# In a local copy: what the store said of each file when it was downloaded.
_LISTING = ".glotfit-listing"
# This process's copies of remote runs, by their URL and their files. They are removed when it ends.
_temporary_copies: dict[str, tempfile.TemporaryDirectory[str]] = {}


class TakenOver(RunError):
    """Another process has written to the remote run since this one did."""


class MirrorState(BaseModel):
    """What a mirror knows of the store."""

    model_config = ConfigDict(defer_build=True)

    name: str  # of this mirror as a writer
    claimed: bool  # whether it has written that name to the store
    # The size and time of each file when it was last the same on both sides; None if it may differ.
    files: dict[str, list[int] | None]


class Remote:
    def __init__(self, url: str) -> None:
        self._store = RemoteFolder(url)
        self._journal = RemoteJournal(self._store, first=RECORD, mark=FINISHED_MARK)
        self.url = self._store.url
        self.mirror = self._store.cache / "run"
        self._state_path = self._store.cache / "ledger.json"
        self._pulled: tuple[Any, ...] | None = None  # both sides, just after this object's last download

    def model(self) -> Path | None:
        """A local copy of the run's model, if it has one. It is downloaded once."""
        with self._store.reaching("read"):
            files = self._journal.files()
            if f"model/{MODEL_INFO}" not in files:
                return None
            return _cached_model(self._store, files) / "model"

    def results(self, with_rows: bool = False) -> Path:
        """A local copy without the checkpoints, apart from the mirror so as not to disturb training."""
        with self._store.reaching("read"):
            files = self._journal.files()
            if MODEL_INFO in files and RECORD not in files:  # a model without its run
                return _cached_copy(self._store, files, files)
            return self._temporary_copy(files, with_rows)

    def _temporary_copy(
        self, files: Mapping[str, RemoteFile], with_rows: bool, source: Path | None = None
    ) -> Path:
        """`source` is a folder that has the results already."""
        model = _model_files(files)
        results = [name for name in files if ownership.is_result(name) and _top(name) != "model"]
        rows = [name for name in files if _top(name) in _DATA_FOLDERS]
        key = ascii(
            (self.url, self._store.read(_WRITER), [files[name] for name in (*model, *results, *rows)])
        )
        if key not in _temporary_copies:
            copy = tempfile.TemporaryDirectory(prefix="glotfit-")
            cached = _cached_model(self._store, files, source)
            for name in {*model, *results} if source else model:
                disk.link_or_copy((source or cached) / name, Path(copy.name, name))
            _temporary_copies[key] = copy

        folder = Path(_temporary_copies[key].name)
        wanted = results + rows if with_rows else results
        try:
            self._store.download(
                {name: files[name].name for name in wanted if not (folder / name).exists()}, folder
            )
        except BaseException:
            del _temporary_copies[key]  # one of its files may be cut short
            raise
        return folder

    # Downloading

    def pull(self) -> None:
        """Make the mirror the remote run, unless this mirror wrote that last: then it may be ahead."""
        with self._store.reaching("read"):
            if self._is_last_writer() and (self.mirror / RECORD).exists():
                return
            files = self._journal.files()
            # `resume` pulls once to learn how many workers to start, and again under the lock of the first.
            if self._pulled == self._both_sides(files):
                return
            self._refuse_if_no_run(files)

            self._clear()
            self._store.download(
                {name: files[name].name for name in files if _is_mirrored(name)}, self.mirror
            )
            self._save(MirrorState(name=uuid.uuid4().hex, claimed=False, files=dict(self._local_files())))
            self._pulled = self._both_sides(files)

    def _is_last_writer(self) -> bool:
        if not self._state_path.exists():
            return False
        state = self._read_state()
        return state.claimed and self._store.read(_WRITER) == state.name.encode()

    def _both_sides(self, files: Mapping[str, RemoteFile]) -> tuple[Any, ...]:
        """Changes whenever anyone writes to the store or the mirror."""
        return files, self._store.read(_WRITER), self._local_files()

    def _refuse_if_no_run(self, files: Collection[str]) -> None:
        taken = sorted(set(map(_top, files)) & {*_MIRRORED, MODEL_INFO})
        if taken and RECORD not in files:
            raise RunError(
                f"{self.url} is not a glotfit run, but holds {', '.join(taken)}. Choose another path."
            )

    # Uploading

    def push(self) -> None:
        """Upload what has changed and delete what is gone, such as older checkpoints, as one change."""
        state = self._read_state()
        local = self._local_files()
        changed = [name for name in local if local[name] != state.files.get(name)]
        gone = sorted(state.files.keys() - local.keys())
        if not changed and not gone:
            return
        # A program that reads no journal finds each record only after the files that it describes.
        changed.sort(key=lambda name: name.endswith(".json"))
        # These are large, and only glotfit reads them.
        in_place = [name for name in changed if _top(within_run(name)) in ("checkpoints", "rows")]

        # If the upload fails, it is not known which version of these files the store has.
        state.files |= dict.fromkeys(changed)
        self._save(state)
        with self._store.reaching("write to"):
            self._claim(state)
            files = {name: self.mirror / name for name in changed}
            self._journal.upload(files, gone, in_place, lambda: self._check_writer(state))
        state.files = dict(local)
        self._save(state)

    def _claim(self, state: MirrorState) -> None:
        """Stores have no locks. The newest process wins, as the older has most often been pre-empted."""
        if not state.claimed:
            self._store.make()
            self._store.write(_WRITER, state.name.encode())
            state.claimed = True
            self._save(state)

    def _check_writer(self, state: MirrorState) -> None:
        if self._store.read(_WRITER) != state.name.encode():
            raise TakenOver(
                f"Another process has taken over {self.url}, so this one stops and leaves it alone."
            )

    # The mirror

    def release(self) -> None:
        """Empty the mirror, unless it has something that the store lacks. Needs the lock."""
        with suppress(RunError, OSError):  # the next command on this run tries again
            state = self._read_state()
            if state.files != self._local_files():
                return
            if state.claimed:  # so that what it has just uploaded need not be downloaded
                with self._store.reaching("read"):
                    files = self._journal.files()
                    self._check_writer(state)
                    self._temporary_copy(files, with_rows=False, source=self.mirror)
            self._clear()

    def release_copy(self) -> None:
        """Empty the mirror of a node that only reads it. Nodes that share their cache share their mirror."""
        with suppress(RunError, OSError):
            if not self._read_state().claimed:
                self._clear()

    def _clear(self) -> None:
        disk.remove(self._state_path)
        for path in self.mirror.glob("*"):
            if path.name != ".lock":
                disk.remove(path)

    def _local_files(self) -> dict[str, list[int]]:
        """The size and time of each file."""
        statuses = {
            name: (self.mirror / name).stat() for name in disk.files_in(self.mirror) if _is_mirrored(name)
        }
        return {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}

    def _read_state(self) -> MirrorState:
        return MirrorState.model_validate(disk.read_json(self._state_path))

    def _save(self, state: MirrorState) -> None:
        disk.write_json(self._state_path, state.model_dump())


def _top(name: str) -> str:
    return name.partition("/")[0]


def _model_files(files: Mapping[str, RemoteFile]) -> dict[str, RemoteFile]:
    """What using a run's model needs. None of it holds the user's text."""
    if f"model/{MODEL_INFO}" not in files:  # whatever lies in model/ is no model
        return {}
    return {name: file for name, file in files.items() if _top(name) in ("model", ownership.LEARNED)}


def _is_mirrored(name: str) -> bool:
    name = within_run(name)
    if ownership.is_token_file(name):
        return False  # any machine can make them again from the rows
    return backups.original_name(_top(name)) in _MIRRORED and not any(map(disk.is_leftover, name.split("/")))


def local_copy(url: str) -> Path:
    """A current local copy of a remote folder: of a run its results, and of any other folder everything."""
    store = RemoteFolder(url)
    with store.reaching("read"):
        files = RemoteJournal(store).files()
        if not files:
            raise RunError(f"{store.url} is no folder, or is empty. Check the path.")
        if RECORD in files and "config.toml" in files:
            return Remote(url).results()
        return _cached_copy(store, files, files)


def _cached_model(store: RemoteFolder, files: Mapping[str, RemoteFile], source: Path | None = None) -> Path:
    results = {
        name: file for name, file in files.items() if ownership.is_result(name) and name != "log.jsonl"
    }
    return _cached_copy(store, results, _model_files(files), source)


def _cached_copy(
    store: RemoteFolder, files: Mapping[str, RemoteFile], wanted: Collection[str], source: Path | None = None
) -> Path:
    """A local folder with the `wanted` ones of the store's `files`. `source` is a folder that has them.

    If any of the `files` has changed, all are downloaded again: some stores tell only a file's size.
    """
    folder = store.cache / "results"
    stamp = folder / _LISTING
    listing = "".join(f"{(name, file.details)!a}\n" for name, file in sorted(files.items()))
    if stamp.exists() and stamp.read_text(encoding="utf-8") == listing:
        return folder
    with disk.new_folder(folder) as partial:
        if source:
            for name in wanted:
                disk.link_or_copy(source / name, partial / name)
        else:
            store.download({name: files[name].name for name in wanted}, partial)
        (partial / _LISTING).write_text(listing, encoding="utf-8")
    return folder
