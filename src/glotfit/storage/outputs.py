"""Where `--out` leads: a file, a folder, a stream or a remote path. Files appear only once whole."""

import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from glotfit.errors import RunError
from glotfit.storage import backups, disk
from glotfit.storage.disk import expand_home
from glotfit.storage.journal import RemoteJournal
from glotfit.storage.urls import RemoteFolder, is_url

Out = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"/dev/std(?P<stream>out|err)|/(dev|proc/self)/fd/(?P<number>\d+)")
_ANOTHER_OUT = "Choose another --out or free some space"


def local_path(out: Out) -> Path | None:
    """The path on this machine, or None for a remote one."""
    name = os.fsdecode(out)
    if name.startswith("file://"):
        return Path(name.removeprefix("file://"))
    if is_url(name):
        return None
    return Path(expand_home(name))


def descriptor_of(out: Out) -> int | None:
    """The open file of this process that a name such as /dev/stdout stands for."""
    match = _DESCRIPTOR.fullmatch(os.fsdecode(out))
    if match is None:
        return None
    return int(match["number"]) if match["number"] else {"out": 1, "err": 2}[match["stream"]]


def regular_file(out: Out) -> Path | None:
    """The local file that `out` is or will be. None for a stream, a device or a remote path."""
    path = local_path(out)
    if path is None or os.fsdecode(out) == "-" or descriptor_of(out) is not None or not path.name:
        return None
    return path if os.path.isfile(path) or not os.path.exists(path) else None  # noqa: PTH110, PTH113


@contextmanager
def output_file(out: Out, back_up: bool = True) -> Iterator[IO[bytes]]:
    """Yield a binary file for `out`. A stream or a device is written as it goes, and all else at the end.

    With `back_up`, a file there that is not as glotfit last wrote it is first kept as a backup.
    """
    name = os.fsdecode(out)
    if not name or name.endswith(("/", os.sep, "/.")) or "\0" in name:
        raise RunError(f"--out {name!r} does not name a file. Give a file's name, such as predictions.csv.")
    path = local_path(name)
    descriptor = descriptor_of(name)
    if path is None:
        with _uploaded_file(name, back_up) as file:
            yield file
    elif descriptor is not None:
        sys.stdout.flush()
        # Opening it by name would cut short a log that the shell has opened for appending.
        with disk.writing(name), os.fdopen(os.dup(descriptor), "wb") as file:
            yield file
    else:
        with _local_file(path, back_up) as file:
            yield file


@contextmanager
def _local_file(path: Path, back_up: bool) -> Iterator[IO[bytes]]:
    with disk.writing(path, _ANOTHER_OUT):
        if path.exists() and not path.is_file() and not path.is_dir():  # a named pipe or a device
            with path.open("wb") as file:
                yield file
            return
    target = _replaceable(path)
    with ExitStack() as replacing, disk.new_file(target, binary=True) as file:
        yield file
        # Only now, as the old file may have been edited during the work.
        folder = disk.LocalFolder(target.parent)
        replacing.enter_context(backups.replacing(folder, target.name, disk.checksum_of(file), back_up))


def _replaceable(path: Path) -> Path:
    """The file that `path` stands for, if a new one may take its place."""
    with disk.writing(path, _ANOTHER_OUT):
        target = _through_links(path)
        if path.is_dir():
            raise RunError(f"{path} is a folder. Give --out a file, such as {path / 'predictions.csv'}.")
        if path.exists() and not os.access(path, os.W_OK):
            raise RunError(f"{path} is read-only. Allow writing to it, or choose another --out.")
        disk.remove_leftovers(target.parent, target.name)
    return target


def _through_links(path: Path) -> Path:
    """The file that is to be replaced. A link to it stays a link."""
    disk.check_name(path)
    return path.resolve() if path.is_symlink() else path


@contextmanager
def _uploaded_file(url: str, back_up: bool) -> Iterator[IO[bytes]]:
    parent, _, name = url.rpartition("/")
    if parent.endswith(":/") and not url.startswith("memory:"):
        raise RunError(f"--out {url} does not name a file. Add a file's name, as in {url}/predictions.csv.")
    store = RemoteFolder(parent + "/")
    aside = f".{name}.{secrets.token_hex(6)}.partial"
    with store.reaching("write to"):
        if store.is_folder(name):
            raise RunError(f"{url} is a folder. Give --out a file, such as {url}/predictions.csv.")
        store.write(aside, b"")  # so that a wrong path or key is refused before the work
        store.delete(aside)
    with tempfile.TemporaryDirectory(prefix="glotfit-") as scratch:
        copy = Path(scratch, "output")
        with disk.writing(copy), copy.open("w+b") as file:
            yield file
            checksum = disk.checksum_of(file)
        with store.reaching("write to"):
            store.upload(copy, aside)
            with backups.replacing(store, name, checksum, back_up):
                store.move(aside, name)


def existing_files(out: Out) -> list[str]:
    """The names of the files under the folder `out`, local or remote."""
    path = local_path(out)
    if path is not None:
        return disk.files_in(path)
    store = RemoteFolder(os.fsdecode(out))
    with store.reaching("read"):
        return sorted(RemoteJournal(store).files())


def read_existing(out: Out, name: str) -> bytes | None:
    """The content of the file `name` under the folder `out`, or None if there is none."""
    path = local_path(out)
    if path is not None:
        with suppress(OSError):
            return (path / name).read_bytes()
        return None
    store = RemoteFolder(os.fsdecode(out))
    with store.reaching("read"):
        file = RemoteJournal(store).files().get(name)
        return store.read(file.name) if file else None


@contextmanager
def existing_folder(out: Out) -> Iterator[backups.Folder]:
    """The folder `out`, local or remote, to make backups in."""
    path = local_path(out)
    if path is not None:
        with disk.writing(path, _ANOTHER_OUT):
            yield disk.LocalFolder(path)
        return
    store = RemoteFolder(os.fsdecode(out))
    with store.reaching("write to"):
        RemoteJournal(store).finish()
        yield store


@contextmanager
def output_folder(out: Out) -> Iterator[Path]:
    """Yield an empty folder that replaces `out` whole. The caller checks that `existing_files` are ours.

    On a disk that is one rename and needs no journal, so other programs too find the old folder or the new.
    """
    path = local_path(out)
    if path is None:
        with _uploaded_folder(out) as folder:
            yield folder
        return
    with disk.writing(path, _ANOTHER_OUT):
        target = _through_links(path).absolute()
        if path.exists() and not path.is_dir():
            raise RunError(f"{path} is a file. Give --out a new folder.")
        disk.remove_leftovers(target.parent, target.name)
    with disk.new_folder(target) as folder:
        yield folder


@contextmanager
def _uploaded_folder(out: Out) -> Iterator[Path]:
    old = existing_files(out)
    with tempfile.TemporaryDirectory(prefix="glotfit-") as scratch:
        folder = Path(scratch)
        with disk.writing(folder):
            yield folder
        files = {name: folder / name for name in disk.files_in(folder)}
        store = RemoteFolder(os.fsdecode(out))
        with store.reaching("write to"):
            RemoteJournal(store).upload(files, removed=[name for name in old if name not in files])


def replace_files(out: Out, files: Mapping[str, Path]) -> None:
    """Put `files` into the folder `out`, beside its others. All are written before the first moves in."""
    path = local_path(out)
    if path is None:
        store = RemoteFolder(os.fsdecode(out))
        with store.reaching("write to"):
            RemoteJournal(store, suffix=f"-{next(iter(files))}").upload(files)
        return
    with ExitStack() as stack:
        for name in reversed(list(files)):  # the stack closes the last one first
            target = stack.enter_context(disk.new_file(_replaceable(path / name), binary=True))
            with files[name].open("rb") as file:
                shutil.copyfileobj(file, target)
            target.flush()
