"""Changing several files of a remote folder at once, as `journal.py` does on a disk.

The new files are uploaded under other names, and then a journal. Readers look through the journal, so they
see the whole change from that moment, however far the files have been moved.
"""

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from glotfit.errors import RunError
from glotfit.progress import track
from glotfit.runs.journal import FINISHED_MARK, JOURNAL
from glotfit.runs.publishing import STAGING
from glotfit.runs.urls import RemoteFolder


def visible_files(store: RemoteFolder, listing: Mapping[str, Any]) -> dict[str, str]:
    """For each file that the folder holds once its journal is carried out, the name that it has now."""
    files = {name: name for name in listing if name != JOURNAL and not name.startswith(f"{STAGING}/")}
    if JOURNAL in listing:
        moved, removed = _read(store)
        files |= {name: f"{STAGING}/{name}" for name in moved if f"{STAGING}/{name}" in listing}
        for name in removed:
            files.pop(name, None)
    return files


def commit(store: RemoteFolder, files: Mapping[str, Path], removed: list[str]) -> None:
    """Upload `files`, by name and in their order, and delete `removed`: all of it, or nothing."""
    finish(store)
    for name, path in track(files.items(), f"Uploading to {store.url}", len(files), "files"):
        store.upload(path, f"{STAGING}/{name}")
    # Not every store makes a file appear whole, but a move does.
    store.write(f"{STAGING}/{JOURNAL}", json.dumps({"moved": list(files), "removed": removed}).encode())
    store.move(f"{STAGING}/{JOURNAL}", JOURNAL)
    finish(store)


def finish(store: RemoteFolder) -> None:
    """Carry out the journal, if there is one. Every step can be repeated."""
    if not store.exists(JOURNAL):
        return
    moved, removed = _read(store)
    waiting = [name for name in moved if store.exists(f"{STAGING}/{name}")]
    if FINISHED_MARK in waiting and len(waiting) > 1:
        store.delete(FINISHED_MARK)
    for name in removed:
        store.delete(name)
    for name in waiting:
        store.move(f"{STAGING}/{name}", name)
    store.delete(JOURNAL)
    store.delete_folder(STAGING)


def _read(store: RemoteFolder) -> tuple[list[str], list[str]]:
    content = store.read(JOURNAL)
    if content is None:  # its writer has just finished
        return [], []
    journal = json.loads(content)
    for name in (*journal["moved"], *journal["removed"]):
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise RunError(f"{store.url}/{JOURNAL} is damaged. Restore the folder from a copy.")
    return journal["moved"], journal["removed"]
