"""A person's work is never replaced. A file that is not as glotfit last wrote it first gets a backup.

glotfit knows its own files by their checksums. A run and an export hold those of their files. For any other
output the cache holds one, under a hash of its path.
"""

import hashlib
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from glotfit.storage import disk
from glotfit.storage.disk import LocalFolder
from glotfit.storage.urls import RemoteFolder
from glotfit.terminal import printable

Folder = LocalFolder | RemoteFolder

_ENDING = re.compile(r"\.bak(\.\d+)?$")
_NO_CACHE = (OSError, RuntimeError)  # the second where there is no home folder
_EMPTY = 0  # the checksum of a file such as `mktemp` makes, which holds no work


def is_backup(name: str) -> bool:
    return _ENDING.search(name) is not None


def original_name(name: str) -> str:
    """The name of the file that `name` is a backup of. Any other name stays as it is."""
    return _ENDING.sub("", name)


def sealed_card(body: str) -> str:
    """A model card travels alone, so it holds its own checksum."""
    return (
        f"{body}\n<!-- glotfit rewrites this card until it is edited: {zlib.crc32(body.encode()):08x} -->\n"
    )


def is_unedited_card(content: bytes | None) -> bool:
    """Windows line ends do not count as an edit."""
    card = (content or b"").decode(errors="replace").replace("\r\n", "\n")
    return card == sealed_card(card.rpartition("\n<!-- ")[0])


def beside_edited_card(card: str) -> str:
    """An edited model card stays in its place, and the one that glotfit would write there gets this name."""
    return card.removesuffix(".md") + ".new.md"


def say_card_stays(card: str) -> None:
    new = beside_edited_card(card.rpartition("/")[2])
    _say(f"{card} was edited, so it stays as it is. The card with today's code and scores is {new}.")


def back_up(folder: Folder, name: str, title: str = "") -> None:
    """Copy the file to NAME.bak, or else NAME.bak.2 and so on, and say so. `title` is for its path."""
    checksum = folder.checksum(name)
    for number in count(1):
        backup = f"{name}.bak" if number == 1 else f"{name}.bak.{number}"
        if not folder.exists(backup):
            with suppress(FileExistsError):  # another process has just taken the name
                folder.copy(name, backup)
                break
        elif folder.checksum(backup) == checksum:
            break
    title = title or f"{folder}/{name}".removeprefix("./")
    _say(f"{title} was not as glotfit last wrote it, so it is kept as {backup}.")


def _say(message: str) -> None:
    """On standard error, whichever command is writing, as no backup may be made in silence."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr)


@contextmanager
def replacing(folder: Folder, name: str, new_checksum: int, backs_up: bool = True) -> Iterator[None]:
    """Encloses the step that puts a new output in the place of `name`."""
    old_checksum = folder.checksum(name)
    if backs_up and old_checksum not in (None, _EMPTY, new_checksum, _remembered(folder, name)):
        back_up(folder, name)
    yield
    # A person's file stays theirs if glotfit only writes it again, as with a file that is fully translated.
    if old_checksum != new_checksum:
        with suppress(*_NO_CACHE):  # without a cache, the only harm is a needless backup
            record = _record(folder, name)
            record.parent.mkdir(0o700, exist_ok=True)
            record.touch(0o600)
            record.write_text(str(new_checksum))


def is_own_output(path: Path) -> bool:
    """Whether this file is as a command last wrote it."""
    folder = LocalFolder(path.parent)
    checksum = _remembered(folder, path.name)
    return checksum is not None and checksum == folder.checksum(path.name)


def _remembered(folder: Folder, name: str) -> int | None:
    try:
        return int(_record(folder, name).read_text())
    except (*_NO_CACHE, ValueError):
        return None


def _record(folder: Folder, name: str) -> Path:
    place = os.path.realpath(folder.path / name) if isinstance(folder, LocalFolder) else f"{folder}/{name}"
    return disk.cache_folder() / "written" / hashlib.sha256(os.fsencode(place)).hexdigest()
