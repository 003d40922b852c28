"""Putting an export at `--out`. It appears whole, and replaces only what an earlier export wrote."""

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from glotfit.errors import RunError
from glotfit.exporters.exporter import SingleFile
from glotfit.runs.records import EXPORT_INFO
from glotfit.storage import backups, disk
from glotfit.storage.outputs import (
    existing_files,
    existing_folder,
    local_path,
    output_folder,
    read_existing,
    replace_files,
)

_CARD_SUFFIX = ".md"
# In the manifest: the checksum of every file, also of those that a person may change.
_WRITTEN = "written"


@dataclass(frozen=True)
class FolderDestination:
    """The export is a folder, and replaces `out` whole."""

    out: str
    card_name = "README.md"

    @property
    def outputs(self) -> list[str]:
        """What gets replaced. The first is what `export` returns."""
        return [self.out]

    def refuse_if_taken(self) -> None:
        """Stop if the export would replace anything that glotfit did not write."""
        _refuse_if_no_folder(self.out)
        if _is_current_folder(self.out):
            raise RunError(f"{self.out} is the current folder. Give --out a new folder.")
        manifest = self._earlier_manifest()
        own = {*manifest["files"], backups.beside_edited_card(self.card_name)} if manifest else set()
        for name in existing_files(self.out):
            if name not in own and not (own and backups.is_backup(name)):
                raise RunError(
                    f"{self.out} holds files that are no export's, such as {name}. Give --out a new folder."
                )

    def _earlier_manifest(self) -> dict[str, Any]:
        """Empty if there is none, or it is another program's."""
        try:
            manifest = dict(json.loads(read_existing(self.out, EXPORT_INFO) or b""))
            manifest["files"] = list(map(str, manifest["files"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            return {}
        return manifest if "format_version" in manifest and isinstance(manifest.get("export"), dict) else {}

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose export goes to `out` if the block ends well."""
        with output_folder(self.out) as folder:
            yield folder
            self.refuse_if_taken()  # again, as an export can take minutes
            manifest = disk.read_json(folder / EXPORT_INFO)
            new = disk.LocalFolder(folder)
            written = {name: _checksum(new, name, manifest) for name in disk.files_in(folder)}
            disk.write_json(folder / EXPORT_INFO, manifest | {_WRITTEN: written})
            self._keep_edits(folder, manifest)

    def _keep_edits(self, new: Path, manifest: dict[str, Any]) -> None:
        """Add to the new export what a person has changed in the old one, and the earlier backups."""
        earlier = self._earlier_manifest()
        with existing_folder(self.out) as old:
            edited = [name for name in existing_files(self.out) if _is_edited(old, name, earlier)]
            kept = []
            # The card of another kind of export would tell its readers to run the wrong code.
            if self.card_name in edited and _kind(earlier) == _kind(manifest):
                (new / self.card_name).rename(new / backups.beside_edited_card(self.card_name))
                backups.say_card_stays(f"{old}/{self.card_name}")
                kept.append(self.card_name)
            for name in edited:
                if name not in kept:
                    backups.back_up(old, name)
            for name in [*kept, *filter(backups.is_backup, existing_files(self.out))]:
                with disk.new_file(new / name, binary=True) as file:
                    file.write(old.read(name) or b"")


def _is_edited(folder: backups.Folder, name: str, manifest: dict[str, Any]) -> bool:
    """Without the manifest's record of what was written, only a card can tell."""
    if name.endswith(_CARD_SUFFIX):
        return not backups.is_unedited_card(folder.read(name))
    written = manifest.get(_WRITTEN)
    if backups.is_backup(name) or not isinstance(written, dict):
        return False
    return written.get(name) != _checksum(folder, name, manifest)


def _checksum(folder: backups.Folder, name: str, manifest: dict[str, Any]) -> int | None:
    """The manifest holds its own, which is that of its other keys."""
    if name == EXPORT_INFO:
        return zlib.crc32(json.dumps(manifest | {_WRITTEN: None}).encode())
    return folder.checksum(name)


def _kind(manifest: dict[str, Any]) -> tuple[Any, Any]:
    return manifest.get("task"), manifest["export"].get("format")


@dataclass(frozen=True)
class FileDestination:
    """The export is one file and its card, beside whatever else `out` holds."""

    out: str
    stem: str
    kind: SingleFile

    @property
    def card_name(self) -> str:
        return self.stem + _CARD_SUFFIX

    @property
    def _names(self) -> list[str]:
        return [self.stem + self.kind.suffix, self.card_name]

    @property
    def outputs(self) -> list[str]:
        """What gets replaced. The first is what `export` returns."""
        return [f"{self.out.rstrip('/')}/{name}" for name in self._names]

    def refuse_if_taken(self) -> None:
        """Any folder will do, as a person's files there get backups."""
        _refuse_if_no_folder(self.out)

    def _is_own(self, name: str) -> bool:
        if name.endswith(_CARD_SUFFIX):
            return backups.is_unedited_card(read_existing(self.out, name))
        return name.endswith(self.kind.suffix) and self.kind.is_own(read_existing(self.out, name) or b"")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose export goes to `out` if the block ends well."""
        with tempfile.TemporaryDirectory(prefix="glotfit-") as scratch:
            with disk.writing(scratch):
                yield Path(scratch)
            with _one_at_a_time():
                files = {name: Path(scratch, name) for name in self._names}
                self._keep_edits(files)
                if folder := self._replaceable_folder():
                    _replace_folder(folder, files)
                else:
                    replace_files(self.out, files)

    def _keep_edits(self, files: dict[str, Path]) -> None:
        """The new card may get another name among `files`."""
        with existing_folder(self.out) as old:
            if old.exists(self.card_name) and not self._is_own(self.card_name):
                files[backups.beside_edited_card(self.card_name)] = files.pop(self.card_name)
                backups.say_card_stays(f"{old}/{self.card_name}")
            for name in files:
                if old.exists(name) and not self._is_own(name):
                    backups.back_up(old, name)

    def _replaceable_folder(self) -> Path | None:
        """The folder, if it is local, holds nothing but exports, and can itself be renamed."""
        path = local_path(self.out)
        if path is None or not path.exists():
            return path
        real = path.resolve()
        if _is_current_folder(self.out) or os.path.ismount(real) or not os.access(real.parent, os.W_OK):
            return None
        only_exports = all(self._is_own(entry.name) and not entry.is_symlink() for entry in real.iterdir())
        return path if only_exports else None


def _replace_folder(folder: Path, files: dict[str, Path]) -> None:
    """The file and its card change in one rename. The folder's other exports are copied over."""
    old = {name: folder / name for name in disk.files_in(folder)}
    with output_folder(folder) as new:
        for name, source in (old | files).items():
            shutil.copyfile(source, new / name)


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Two exports into one folder must not each swap in a copy that lacks the other."""
    lock = filelock.FileLock(disk.cache_folder() / "export.lock")
    with disk.writing(lock.lock_file, "Set GLOTFIT_CACHE to a folder that you may write to"):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _refuse_if_no_folder(out: str) -> None:
    path = local_path(out)
    if path is None:
        return
    if not out or "\0" in out:
        raise RunError(f"--out {out!r} does not name a folder. Give --out a new folder.")
    with disk.writing(path, "Choose another --out"):
        disk.check_name(path)
        if path.exists() and not path.is_dir():
            raise RunError(f"{out} is a file. Give --out a new folder.")


def _is_current_folder(out: str) -> bool:
    path = local_path(out)
    return path is not None and path.resolve() == Path.cwd()
