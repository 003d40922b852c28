"""Writes that a crash cannot leave half done: write aside, sync, rename."""

import ctypes
import errno
import json
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from safetensors import SafetensorError

from glotfit.errors import RunError

try:
    from zlib_ng.zlib_ng import crc32  # four times as fast as zlib's
except ImportError:  # it is not built for every processor
    from zlib import crc32

# A name may have 255 bytes, and a character up to four.
KEPT_OF_A_NAME = 50
_LEFTOVER = re.compile(r"\.(?P<name>.+)\.[0-9a-f]{12}\.partial", re.DOTALL)
# From the C library: "relative to the current folder", and the flag that makes a rename swap two names.
_AT_FDCWD = -100
_SWAP = 2
# The subfolders of the cache.
_CACHE_PARTS = ("engines", "kernels", "remote", "tokens", "unfinished", "vectors", "written")


def expand_home(name: str | os.PathLike[str]) -> str:
    """The name with a leading `~` expanded. One such as `~draft.csv`, which names no user, stays as it is."""
    return os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises for an unknown user


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "glotfit"


def _cache_path() -> Path:
    return Path(os.environ.get("GLOTFIT_CACHE") or _default_cache())


def cache_folder() -> Path:
    """glotfit's cache, which only its owner can read. It is made if that is possible."""
    folder = _cache_path()
    with suppress(OSError):  # whoever writes there will say what is wrong
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            is_shared = folder != _default_cache() and _serves_others(folder)
            for private in [folder / part for part in _CACHE_PARTS] if is_shared else [folder]:
                private.mkdir(0o700, exist_ok=True)
                private.chmod(0o700)
    return folder


def _serves_others(folder: Path) -> bool:
    """GLOTFIT_CACHE may name a folder such as /tmp or a project's, whose permissions must stay."""
    status = folder.stat()
    if status.st_mode & stat.S_ISVTX or (os.name != "nt" and status.st_uid != os.getuid()):
        return True
    return any(entry.name not in (*_CACHE_PARTS, "export.lock") for entry in folder.iterdir())


def aside(path: Path) -> Path:
    """A hidden name beside `path` that no other file or writer has."""
    return path.with_name(f".{path.name[:KEPT_OF_A_NAME]}.{secrets.token_hex(6)}.partial")


def is_leftover(name: str) -> bool:
    return _LEFTOVER.fullmatch(name) is not None


def remove_leftovers(folder: Path, name: str | None = None) -> None:
    """Remove what killed processes wrote aside in `folder`: for the file `name`, or for any."""
    for path in folder.glob(".*.partial"):
        match = _LEFTOVER.fullmatch(path.name)
        if match and (name is None or match["name"] == name[:KEPT_OF_A_NAME]):
            remove(path)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def remove_files(folder: Path, names: list[str]) -> None:
    """Remove these files, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


def link_or_copy(source: Path, target: Path) -> None:
    """The two may share their content, so replace `target` rather than write to it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # a file system without hard links
        shutil.copy2(source, target)


def check_name(path: Path) -> None:
    """Raise OSError where nothing could ever be written: in a loop of links, or under too long a name."""
    with suppress(FileNotFoundError):
        path.stat()


def checksum(*paths: Path) -> int:
    """The CRC-32 of these files, one after another."""
    value = 0
    for path in paths:
        with path.open("rb") as file:
            value = checksum_of(file, value)
    return value


def checksum_of(file: IO[bytes], value: int = 0) -> int:
    """The same of an open file, from its start. It is read in blocks, so that memory stays flat."""
    file.seek(0)
    while block := file.read(1 << 21):
        value = crc32(block, value)
    return value


def files_in(folder: Path) -> list[str]:
    """The names of all files and links under `folder`, relative to it and with forward slashes."""
    paths = []
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        paths += [Path(parent, name) for name in files + links]
    return sorted(path.relative_to(folder).as_posix() for path in paths)


@contextmanager
def writing(path: Path | str, fix: str = "Free some space or allow writing there") -> Iterator[None]:
    """Turn a full disk or a read-only folder into an error that the user can act on."""
    try:
        yield
    except BrokenPipeError:
        raise  # a reader that has seen enough, as after `| head`, is no failure
    except Exception as error:
        # safetensors and tokenizers report a failed write in exceptions of their own.
        if not isinstance(error, OSError | SafetensorError) and "os error" not in str(error):
            raise
        raise RunError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.\n"
            f"What was saved before is unharmed. {fix}, then repeat the command."
        ) from None


@contextmanager
def new_file(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """Yield an empty file that takes the place of `path`, with its permissions, once it is whole."""
    partial = aside(path)
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if binary:
                file: IO[Any] = partial.open("x+b")
            else:
                file = partial.open("x", encoding="utf-8", errors="backslashreplace", newline="\n")
            with file:
                _set_mode(path, partial)  # before the content, which may be private
                yield file
            sync(partial)
            partial.replace(path)
            sync(path.parent)
        finally:
            remove(partial)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once it is whole."""
    partial = aside(path)
    with writing(path):
        try:
            partial.mkdir(parents=True)
            _set_mode(path, partial)
            yield partial
            file_mode = stat.S_IMODE(partial.stat().st_mode) & 0o666
            for item in [*partial.rglob("*"), partial]:
                if item.is_file():
                    with suppress(OSError):
                        item.chmod(file_mode)  # safetensors makes files that only their owner can read
                sync(item)
            if path.exists():
                _exchange(partial, path)
            else:
                partial.rename(path)
            sync(path.parent)
        finally:
            remove(partial)


def _set_mode(old: Path, new: Path) -> None:
    """That of the old one. In the cache, the owner's alone."""
    # There may be no old one and no home folder, and some file systems have no permissions.
    with suppress(OSError):
        shutil.copymode(old, new)
    with suppress(OSError, RuntimeError):
        if any(new.is_relative_to(_cache_path() / part) for part in _CACHE_PARTS):
            new.chmod(0o700 if new.is_dir() else 0o600)


def _exchange(one: Path, other: Path) -> None:
    """Give each folder the other's name. Linux and macOS do it in one step on their usual file systems."""
    first = os.fsencode(one)
    second = os.fsencode(other)
    with suppress(AttributeError):  # an older C library
        if sys.platform == "linux":
            if ctypes.CDLL(None).renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _SWAP) == 0:
                return
        elif sys.platform == "darwin" and ctypes.CDLL(None).renamex_np(first, second, _SWAP) == 0:
            return
    # Elsewhere the old folder has another name for an instant. It is no leftover, so nothing removes it.
    old = aside(other).with_suffix(".old")
    other.rename(old)
    try:
        one.rename(other)
    finally:
        old.rename(one if other.exists() else other)


def write_json(path: Path, value: Any) -> None:
    with new_file(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise RunError(f"Cannot read {path}: {reason}. Restore it from a copy.") from None


@dataclass(frozen=True)
class LocalFolder:
    """What a journal or a backup needs of a `RemoteFolder`, for a folder on a disk.

    fsspec's local file system would not do: it syncs nothing, and its move to another disk is not atomic.
    """

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        return (self.path / name).read_bytes() if self.exists(name) else None

    def write(self, name: str, content: bytes) -> None:
        (self.path / name).write_bytes(content)
        sync(self.path / name)

    def checksum(self, name: str) -> int | None:
        """None if there is no such file."""
        return checksum(self.path / name) if (self.path / name).is_file() else None

    def copy(self, name: str, target: str) -> None:
        """With its permissions and its time. Raises FileExistsError rather than replace a file."""
        old = self.path / name
        new = self.path / target
        new.touch(0o600, exist_ok=False)
        try:
            shutil.copyfile(old, new)
            sync(new)
        except BaseException:
            new.unlink()
            raise
        with suppress(OSError):
            shutil.copystat(old, new)

    def move(self, name: str, target: str) -> None:
        old = self.path / name
        new = self.path / target
        new.parent.mkdir(parents=True, exist_ok=True)
        try:
            old.replace(new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A subfolder, such as a run's checkpoints/, is a link to another disk.
            with old.open("rb") as source, new_file(new, binary=True) as copy:
                shutil.copyfileobj(source, copy)
            old.unlink()

    def sync_names(self, names: list[str]) -> None:
        """Make the moves of these files outlast a power cut."""
        for parent in {self.path, *((self.path / name).parent for name in names)}:
            sync(parent)

    def delete(self, name: str) -> None:
        remove_files(self.path, [name])

    def delete_folder(self, name: str) -> None:
        remove(self.path / name)
