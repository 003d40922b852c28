"""Putting an export at `--out`. It appears whole, and replaces nothing but an earlier export."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from glotfit.errors import RunError
from glotfit.exporters.exporter import SingleFile
from glotfit.report.card import unedited_snippet
from glotfit.runs.records import EXPORT_INFO
from glotfit.storage import disk
from glotfit.storage.outputs import existing_files, local_path, output_folder, read_existing, replace_files

_CARD_SUFFIX = ".md"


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
        own = self._listed_files()
        for name in existing_files(self.out):
            if name not in own:
                raise RunError(
                    f"{self.out} holds files that are no export's, such as {name}. Give --out a new folder."
                )

    def _listed_files(self) -> set[str]:
        """The files of an earlier export, by its manifest."""
        try:
            manifest = json.loads(read_existing(self.out, EXPORT_INFO) or b"")
            return set(manifest["files"]) if "format_version" in manifest and "export" in manifest else set()
        except (ValueError, KeyError, TypeError, RecursionError):
            return set()  # there is none, or it is another program's

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose export goes to `out` if the block ends well."""
        with output_folder(self.out) as folder:
            yield folder
            self.refuse_if_taken()  # again, as an export can take minutes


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
        """Stop if the export would replace anything that glotfit did not write."""
        _refuse_if_no_folder(self.out)
        for name, output in zip(self._names, self.outputs, strict=True):
            if self._exists(name) and not self._is_own(name):
                raise RunError(
                    f"{output} was not written by glotfit, or has been changed since. "
                    "Move it away, or give --out a new folder."
                )

    def _exists(self, name: str) -> bool:
        path = local_path(self.out)
        if path is None:
            return name in existing_files(self.out)
        return os.path.lexists(path / name)

    def _is_own(self, name: str) -> bool:
        if name.endswith(_CARD_SUFFIX):
            card = read_existing(self.out, name) or b""
            # Windows line ends do not count as an edit.
            return unedited_snippet(card.decode(errors="replace").replace("\r\n", "\n")) is not None
        return name.endswith(self.kind.suffix) and self.kind.is_own(read_existing(self.out, name) or b"")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose export goes to `out` if the block ends well."""
        with tempfile.TemporaryDirectory(prefix="glotfit-") as scratch:
            with disk.writing(scratch):
                yield Path(scratch)
            with _one_at_a_time():
                self.refuse_if_taken()  # again, as an export can take minutes
                files = {name: Path(scratch, name) for name in self._names}
                if folder := self._replaceable_folder():
                    _replace_folder(folder, files)
                else:
                    replace_files(self.out, files)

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
        disk.cache_folder().mkdir(parents=True, exist_ok=True)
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
