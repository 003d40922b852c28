"""A run at a remote path. Training works in a local mirror, which is uploaded after each checkpoint."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from glotfit.errors import GlotfitError, RunError, first_line
from glotfit.runs import disk

RESULTS = ("run.json", "config.toml", "metrics.json", "log.jsonl", "model", "predictions", "report.html")
_OWN = (*RESULTS, "checkpoints", "inputs", "tensorboard")
# A folder counts only with one of these, which is uploaded last and deleted first.
_SEALS = ("state.json", "glotfit.json", "index.json")
_WRITER = ".writer"


class TakenOver(RunError):
    """Another process has written to the remote run since this one did."""


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+(://|::)", path) is not None


def _unit(name: str) -> str | None:
    """The folder that this file must be uploaded whole with."""
    parts = name.split("/")
    if parts[0] == "model":
        return "model"
    return "/".join(parts[:2]) if parts[0] == "checkpoints" and len(parts) > 2 else None


def _is_seal(name: str) -> bool:
    return name in (f"{_unit(name)}/{seal}" for seal in _SEALS)


def _upload_order(name: str) -> tuple[Any, ...]:
    """The log goes before the checkpoints that it covers, and metrics.json, which ends a run, last."""
    unit = _unit(name) or ""
    return name != "run.json", name == "metrics.json", bool(unit), "step-" in unit, unit, _is_seal(name)


class Remote:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._home = disk.cache_folder() / "remote" / hashlib.sha256(self.url.encode()).hexdigest()[:16]
        self.mirror = self._home / "run"
        # This mirror's name as a writer, and the size and time of each file as it was last in step.
        self._ledger = self._home / "ledger.json"

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        files, root = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        return files, root.rstrip("/")

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[tuple[Any, str]]:
        try:
            yield self._opened
        except GlotfitError:
            raise
        except Exception as error:  # each file system raises its own kinds
            reason = first_line(error)
            raise RunError(
                f"Cannot {verb} {self.url}: {reason}.\nWhat was saved before is unharmed. Check the path, "
                "the network and your credentials, then repeat the command."
            ) from None

    def _listing(self, tops: tuple[str, ...]) -> tuple[dict[str, Any], list[str]]:
        """The details of the run's own files by name, and the names of those that are whole."""
        files, root = self._opened
        found = {path[len(root) + 1 :]: info for path, info in files.find(root, detail=True).items()}
        paths = {name: PurePosixPath(name).parts for name in found}
        own = {
            name: found[name]
            for name, parts in paths.items()
            if parts and parts[0] in tops and ".." not in parts
        }
        sealed = {None, *(_unit(name) for name in own if _is_seal(name))}
        return own, [name for name in own if _unit(name) in sealed]

    def _download(self, names: list[str], folder: Path) -> None:
        files, root = self._opened
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            files.get_file(f"{root}/{name}", str(folder / name))

    def _writer(self) -> str | None:
        files, root = self._opened
        try:
            return str(files.cat_file(f"{root}/{_WRITER}").decode())
        except FileNotFoundError:
            return None

    def _local(self) -> dict[str, Any]:
        paths = {path.relative_to(self.mirror).as_posix(): path for path in self.mirror.rglob("*")}
        return {
            name: [path.stat().st_size, path.stat().st_mtime_ns]
            for name, path in paths.items()
            if name.split("/")[0] in _OWN and "/." not in name and path.is_file()
        }

    def pull(self) -> None:
        """Make the mirror the remote run, unless this mirror wrote that last: then it may be ahead."""
        with self._reaching("read"):
            ledger = disk.read_json(self._ledger) if self._ledger.exists() else {}
            if (
                ledger.get("claimed")
                and ledger["name"] == self._writer()
                and (self.mirror / "run.json").exists()
            ):
                return
            own, whole = self._listing(_OWN)
            if "run.json" not in own and (taken := sorted({name.split("/")[0] for name in own})):
                raise RunError(
                    f"{self.url} is not a glotfit run, but holds {', '.join(taken)}. Choose another path."
                )
            for path in (self._ledger, *(self.mirror / name for name in _OWN)):
                disk.remove(path)
            self._download(whole, self.mirror)
            files = dict.fromkeys(own) | self._local()
            disk.write_json(self._ledger, {"name": uuid.uuid4().hex, "claimed": False, "files": files})

    def push(self) -> None:
        """Upload what has changed, and only then delete what is gone, such as older checkpoints."""
        ledger, local = disk.read_json(self._ledger), self._local()
        known = ledger["files"]
        changed = sorted((name for name in local if local[name] != known.get(name)), key=_upload_order)
        rewritten = {_unit(name) for name in changed}
        stale = [name for name in known if _is_seal(name) and _unit(name) in rewritten]
        changed = sorted({*changed, *(name for name in stale if name in local)}, key=_upload_order)
        gone = sorted(
            known.keys() - local.keys(), key=lambda name: (name != "metrics.json", not _is_seal(name))
        )
        if not changed and not gone:
            return
        with self._reaching("write to") as (files, root):
            try:
                self._claim(ledger)
                self._delete([name for name in gone if name == "metrics.json"] + stale, known)
                for name in changed:
                    target = f"{root}/{name}"
                    files.makedirs(target.rpartition("/")[0], exist_ok=True)
                    known[name] = None
                    # A file with no seal to vouch for it appears in one move.
                    partial = target if _unit(name) else f"{root}/.partial"
                    files.put_file(str(self.mirror / name), partial)
                    if partial != target:
                        files.mv(partial, target)
                    known[name] = local[name]
                self._delete([name for name in gone if name in known], known)
            finally:
                disk.write_json(self._ledger, ledger)

    def _claim(self, ledger: dict[str, Any]) -> None:
        """Stores have no locks. The newest process wins, as the older has most often been pre-empted."""
        files, root = self._opened
        if not ledger["claimed"]:
            files.makedirs(root, exist_ok=True)
            files.pipe_file(f"{root}/{_WRITER}", ledger["name"].encode())
            ledger["claimed"] = True
        elif self._writer() != ledger["name"]:
            raise TakenOver(
                f"Another process has taken over {self.url}, so this one stops and leaves it alone."
            )

    def _delete(self, names: list[str], known: dict[str, Any]) -> None:
        files, root = self._opened
        for name in names:
            if files.exists(f"{root}/{name}"):
                files.rm_file(f"{root}/{name}")
            known.pop(name, None)

    def results(self) -> Path:
        """A local copy without the checkpoints, apart from the mirror so as not to disturb training."""
        folder, stamp = self._home / "results", self._home / "results" / ".listing"
        with self._reaching("read"):
            own, whole = self._listing(RESULTS)
            listing = repr(sorted(own.items()))
            if not stamp.exists() or stamp.read_text(encoding="utf-8") != listing:
                with disk.new_folder(folder) as partial:
                    self._download(whole, partial)
                    (partial / stamp.name).write_text(listing, encoding="utf-8")
        return folder
