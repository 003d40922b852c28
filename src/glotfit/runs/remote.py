"""A run at a remote path. Training works in a local mirror, which is uploaded after each checkpoint."""

import re
import uuid
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from glotfit.errors import RunError
from glotfit.progress import track
from glotfit.runs import disk, ownership, remote_journal
from glotfit.runs.journal import FINISHED_MARK
from glotfit.runs.records import MODEL_INFO
from glotfit.runs.urls import RemoteFolder

# With a number, the folder inside a run where the run that is to replace it trains.
SUCCESSOR = ".glotfit-next-"
_TOP_NAMES = (*ownership.TOP_NAMES, "inputs")
_IN_SUCCESSOR = re.compile(rf"{re.escape(SUCCESSOR)}\d+/")
# These folders count only with their seal, a file that is uploaded last and deleted first.
_SEALED_FOLDER = re.compile(rf"({_IN_SUCCESSOR.pattern})?(model|checkpoints/(fold-\d+/)?[^/]+)(?=/)")
_SEALS = ("state.json", MODEL_INFO, "index.json")
_WRITER = ".writer"
_UPLOADING = ".partial"


class TakenOver(RunError):
    """Another process has written to the remote run since this one did."""


class Ledger(BaseModel):
    """What a mirror knows of the store."""

    model_config = ConfigDict(defer_build=True)

    name: str  # of this mirror as a writer
    claimed: bool
    # The size and time of each file when it was last the same on both sides; None if it may differ.
    files: dict[str, list[int] | None]


def _within_run(name: str) -> str:
    """The name without the folder of a successor."""
    prefix = _IN_SUCCESSOR.match(name)
    return name[prefix.end() :] if prefix else name


def _is_mirrored(name: str) -> bool:
    parts = _within_run(name).split("/")
    return parts[0] in _TOP_NAMES and not any(map(disk.is_leftover, parts))


def _sealed_folder(name: str) -> str | None:
    match = _SEALED_FOLDER.match(name)
    return match[0] if match else None


def _is_seal(name: str) -> bool:
    return name in (f"{_sealed_folder(name)}/{seal}" for seal in _SEALS)


def _whole(files: dict[str, str]) -> dict[str, str]:
    """Without the folders whose upload was cut short."""
    sealed = {None, *(_sealed_folder(name) for name in files if _is_seal(name))}
    return {name: source for name, source in files.items() if _sealed_folder(name) in sealed}


def _upload_order(name: str) -> tuple[Any, ...]:
    """The log goes before the checkpoints that it covers, and metrics.json, which ends a run, last."""
    folder = _sealed_folder(name) or ""
    is_record = _within_run(name) == "run.json"
    is_mark = _within_run(name) == FINISHED_MARK
    return not is_record, is_mark, bool(folder), "step-" in folder, folder, _is_seal(name)


class Remote:
    def __init__(self, url: str) -> None:
        self._store = RemoteFolder(url)
        self.url = self._store.url
        self.mirror = self._store.cache / "run"
        self._ledger = self._store.cache / "ledger.json"
        self._pulled: tuple[Any, ...] | None = None  # both sides, just after this object's last download

    def results(self) -> Path:
        """A local copy without the checkpoints, apart from the mirror so as not to disturb training."""
        with self._store.reaching("read"):
            listing = self._store.listing()
            files = remote_journal.visible_files(self._store, listing)
            if "run.json" in files or MODEL_INFO not in files:  # else it is a model without its run
                files = _whole({name: files[name] for name in files if ownership.is_result(name)})
            return self._store.copy(files, listing)

    def pull(self) -> None:
        """Make the mirror the remote run, unless this mirror wrote that last: then it may be ahead."""
        with self._store.reaching("read"):
            if self._is_last_writer() and (self.mirror / "run.json").exists():
                return
            listing = self._store.listing()
            # `resume` pulls once to learn how many workers to start, and again under the lock of the first.
            if self._pulled == self._both_sides(listing):
                return
            visible = remote_journal.visible_files(self._store, listing)
            files = {name: source for name, source in visible.items() if _is_mirrored(name)}
            self._refuse_if_no_run(visible)
            disk.remove(self._ledger)
            for path in self.mirror.iterdir() if self.mirror.exists() else ():
                if path.name != ".lock":
                    disk.remove(path)
            self._store.download(_whole(files), self.mirror)
            # The next push deletes what is left of a checkpoint whose upload was cut short.
            remains = {name: None for name in files if ownership.has_fixed_name(_within_run(name))}
            self._save(Ledger(name=uuid.uuid4().hex, claimed=False, files={**remains, **self._local()}))
            self._pulled = self._both_sides(listing)

    def _both_sides(self, listing: dict[str, Any]) -> tuple[Any, ...]:
        """Changes whenever anyone writes to the store or the mirror."""
        return listing, self._store.read(_WRITER), self._local()

    def _refuse_if_no_run(self, files: dict[str, str]) -> None:
        taken = sorted({name.partition("/")[0] for name in files} & {*_TOP_NAMES, MODEL_INFO})
        if taken and "run.json" not in files:
            raise RunError(
                f"{self.url} is not a glotfit run, but holds {', '.join(taken)}. Choose another path."
            )

    def push(self) -> None:
        """Upload what has changed, and only then delete what is gone, such as older checkpoints."""
        ledger = self._read_ledger()
        local = self._local()
        changed = [name for name in local if local[name] != ledger.files.get(name)]
        gone = sorted(ledger.files.keys() - local.keys(), key=lambda name: not _is_seal(name))
        if not changed and not gone:
            return
        with self._store.reaching("write to"):
            try:
                self._claim(ledger)
                remote_journal.finish(self._store)
                if self._must_be_one_change(changed, gone, ledger):
                    self._push_at_once(changed, gone, ledger)
                else:
                    self._push_in_order(changed, gone, ledger, local)
                ledger.files = dict(local)
            finally:
                self._save(ledger)

    def _must_be_one_change(self, changed: list[str], gone: list[str], ledger: Ledger) -> bool:
        """Whether a run begins, or gets results that must never be seen beside older ones."""
        begins = any(_within_run(name) == "run.json" and name not in ledger.files for name in changed)
        has_results = any(name == FINISHED_MARK or name.startswith("model/") for name in changed + gone)
        return begins or has_results

    def _push_at_once(self, changed: list[str], gone: list[str], ledger: Ledger) -> None:
        ledger.files |= dict.fromkeys(changed)
        files = {name: self.mirror / name for name in sorted(changed, key=_upload_order)}
        remote_journal.commit(self._store, files, gone)

    def _push_in_order(
        self, changed: list[str], gone: list[str], ledger: Ledger, local: dict[str, list[int]]
    ) -> None:
        # A folder that is written again loses its seal until it is whole again.
        rewritten = {_sealed_folder(name) for name in changed}
        broken_seals = [name for name in ledger.files if _is_seal(name) and _sealed_folder(name) in rewritten]
        self._delete(broken_seals, ledger)
        names = sorted({*changed, *(name for name in broken_seals if name in local)}, key=_upload_order)
        for name in track(names, f"Uploading to {self.url}", len(names), "files"):
            ledger.files[name] = None
            if _sealed_folder(name):
                self._store.upload(self.mirror / name, name)
            else:  # with no seal to vouch for it, it must appear in one move
                self._store.upload(self.mirror / name, _UPLOADING)
                self._store.move(_UPLOADING, name)
            ledger.files[name] = local[name]
        self._delete(gone, ledger)

    def _delete(self, names: list[str], ledger: Ledger) -> None:
        for name in names:
            self._store.delete(name)
            ledger.files.pop(name, None)

    def _claim(self, ledger: Ledger) -> None:
        """Stores have no locks. The newest process wins, as the older has most often been pre-empted."""
        if not ledger.claimed:
            self._store.make()
            self._store.write(_WRITER, ledger.name.encode())
            ledger.claimed = True
        elif self._store.read(_WRITER) != ledger.name.encode():
            raise TakenOver(
                f"Another process has taken over {self.url}, so this one stops and leaves it alone."
            )

    def _is_last_writer(self) -> bool:
        if not self._ledger.exists():
            return False
        ledger = self._read_ledger()
        return ledger.claimed and self._store.read(_WRITER) == ledger.name.encode()

    def _local(self) -> dict[str, list[int]]:
        statuses = {
            name: (self.mirror / name).stat() for name in disk.files_in(self.mirror) if _is_mirrored(name)
        }
        return {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}

    def _read_ledger(self) -> Ledger:
        return Ledger.model_validate(disk.read_json(self._ledger))

    def _save(self, ledger: Ledger) -> None:
        disk.write_json(self._ledger, ledger.model_dump())


def local_copy(url: str) -> Path:
    """A current local copy of a remote folder: of a run its results, and of any other folder everything."""
    store = RemoteFolder(url)
    with store.reaching("read"):
        listing = store.listing()
        files = remote_journal.visible_files(store, listing)
        if not files:
            raise RunError(f"{store.url} is no folder, or is empty. Check the path.")
        if "run.json" in files and "config.toml" in files:
            return Remote(url).results()
        return store.copy(files, listing)
