"""Changing several files of a folder at once, on a disk or at a remote path.

The new files are first written whole in a staging folder. A journal file then says which go in and which old
ones go out, and from that moment the change counts as made. If the process dies while it moves the files, the
next writer finishes the change.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from glotfit.errors import RunError
from glotfit.progress import track
from glotfit.storage.disk import LocalFolder
from glotfit.storage.urls import RemoteFolder, stays_inside

JOURNAL = ".glotfit-journal.json"
STAGING = ".glotfit-staged"


class Change(BaseModel):
    """The content of the journal file. Names are relative to its folder."""

    model_config = ConfigDict(defer_build=True)

    source: str = Field(STAGING, pattern=r"^\.glotfit-[^/\\]*$")  # the subfolder with the new files
    moved: list[str]
    removed: list[str]


@dataclass(frozen=True)
class Journal:
    """A folder's journal. It has one writer at a time."""

    folder: LocalFolder | RemoteFolder
    # The file that is moved in before all others.
    first: str | None = None
    # The file that marks the folder as complete. The old one is deleted first and the new one is moved in
    # last, so that a program which reads no journal never sees it beside a mixture.
    mark: str | None = None
    # The names that a change may have. The folder may come from a stranger, and its journal with it.
    allows: Callable[[str], bool] = stays_inside
    # Writers that share a folder, and none of its files, each have a journal with a suffix of its own.
    suffix: str = ""

    def commit(self, change: Change) -> None:
        """Make the change, whose new files lie whole in its `source`."""
        self._write(change)
        self._apply(change)

    def finish(self) -> None:
        """Finish the change that a dead process began, if there is one."""
        if change := self._read():
            self._apply(change)

    @property
    def _name(self) -> str:
        return JOURNAL + self.suffix

    def _write(self, change: Change) -> None:
        # A file that is being written can be seen in part. One that is moved cannot.
        aside = f"{change.source}/.journal"
        self.folder.write(aside, change.model_dump_json(indent=2).encode())
        self.folder.move(aside, self._name)
        self.folder.sync_names([self._name])

    def _read(self) -> Change | None:
        content = self.folder.read(self._name)
        if content is None:
            return None
        damaged = RunError(f"{self.folder}/{self._name} is damaged. Restore the folder from a copy.")
        try:
            change = Change.model_validate_json(content)
        except ValidationError:
            raise damaged from None
        if not all(map(self.allows, change.moved + change.removed)):
            raise damaged
        return change

    def _apply(self, change: Change) -> None:
        """Every step can be repeated."""
        waiting = [name for name in change.moved if self.folder.exists(f"{change.source}/{name}")]
        waiting.sort(key=lambda name: (name != self.first, name == self.mark))
        if self.mark and self.mark in waiting and len(waiting) > 1:
            self.folder.delete(self.mark)
        for name in change.removed:
            self.folder.delete(name)
        for name in waiting:
            self.folder.move(f"{change.source}/{name}", name)
        self.folder.sync_names(change.moved)
        self.folder.delete_folder(change.source)
        self.folder.delete(self._name)


class RemoteFile(NamedTuple):
    name: str  # where it lies, which may be in the staging folder
    details: Any  # what the store's listing says of it, such as its size and time


@dataclass(frozen=True)
class RemoteJournal(Journal):
    """A store has no lock, so its readers do not finish a change. They find the files through the journal."""

    folder: RemoteFolder

    def files(self) -> dict[str, RemoteFile]:
        """The files that the folder holds once its journal is carried out, by their names then."""
        listing, change = self._listing_and_change()
        sources = {name: name for name in listing if not name.startswith((JOURNAL, STAGING))}
        if change:
            staged = {name: f"{change.source}/{name}" for name in change.moved}
            sources |= {name: source for name, source in staged.items() if source in listing}
            for name in change.removed:
                sources.pop(name, None)
        return {name: RemoteFile(source, listing[source]) for name, source in sources.items()}

    def _listing_and_change(self) -> tuple[dict[str, Any], Change | None]:
        """Both as they were at one time, though a writer may be at work."""
        listing = self.folder.listing()
        while self._name in listing:
            change = self._read()
            listing = self.folder.listing()
            if self._read() == change:
                return listing, change
        return listing, None

    def upload(
        self,
        files: Mapping[str, Path],
        removed: Collection[str] = (),
        in_place: Collection[str] = (),
        check_writer: Callable[[], None] = lambda: None,
    ) -> None:
        """Upload `files` in their order and delete `removed`: all of it, or nothing.

        An object store moves a file by copying it. So those of `in_place` that replace no file skip the
        staging folder. Until the change is made, a journal that removes them hides them from readers.

        `check_writer` is called before each step, and raises if another writer has taken the folder over.
        """
        check_writer()
        self.finish()
        staging = STAGING + self.suffix
        added = [name for name in in_place if not self.folder.exists(name)]
        if added:
            self._write(Change(source=staging, moved=[], removed=added))
        for name, path in track(files.items(), f"Uploading to {self.folder}", len(files), "files"):
            self.folder.upload(path, name if name in added else f"{staging}/{name}")
            check_writer()
        moved = [name for name in files if name not in added]
        self.commit(Change(source=staging, moved=moved, removed=list(removed)))
