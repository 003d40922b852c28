"""Bytes from a file, a URL, an archive member or a pipe, unpacked as they are read."""

import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from glotfit.config.data import DataOptions
from glotfit.data.limits import check_expansion
from glotfit.data.sources.files import Source, is_data, is_pipe
from glotfit.errors import DataError, GlotfitError
from glotfit.progress import phase
from glotfit.storage.urls import is_url
from glotfit.terminal import printable

BLOCK = 1 << 18
_MAX_LAYERS = 3


@contextmanager
def remote_system(url: str) -> Iterator[tuple[Any, str]]:
    """The file system of a URL and the path on it. Every back end has exceptions of its own."""
    import fsspec

    try:
        yield fsspec.core.url_to_fs(url)
    except ImportError as error:
        raise DataError(f"{Source(url).name} needs a package that is not installed: {error}") from None
    except Exception as error:
        cause = "it was not found" if isinstance(error, FileNotFoundError) else printable(str(error))
        raise DataError(
            f"{Source(url).name} cannot be fetched: {cause}.\nCheck the address and your access."
        ) from None


def open_raw(path: str, stack: ExitStack) -> IO[bytes]:
    """The bytes as stored. A remote file is fetched to a temporary file."""
    if path == "-":
        return sys.stdin.buffer
    if not is_url(path):
        return stack.enter_context(Path(path).open("rb"))
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    # Not every web server answers requests for a range.
    streaming = {"block_size": 0} if path.startswith("http") else {}
    with (
        remote_system(path) as (system, inner),
        system.open(inner, "rb", **streaming) as remote,
        phase(f"Downloading {Source(path).name}", getattr(remote, "size", None), "bytes") as progress,
    ):
        while block := remote.read(BLOCK):
            progress.advance(copy.write(block))
    copy.seek(0)
    return copy


def zip_members(archive: zipfile.ZipFile) -> list[str] | None:
    """The data files in an archive, or None if it is an office document."""
    names = archive.namelist()
    if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
        return None
    files = sorted(name for name in names if not name.endswith("/"))
    return files if len(files) == 1 else [name for name in files if is_data(name)]


class _Reader(io.RawIOBase):
    """A stream whose bytes come from `read(size, position)`."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer), self.position)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class Content:
    """A source's unpacked bytes as `stream`, and their first block as `head`.

    `familiar` holds the folded column names that the user or an earlier file gave, which mark a header.
    """

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        stack: ExitStack,
        familiar: Set[str] = frozenset(),
    ) -> None:
        self.source = source
        self.name = source.name
        self.options = options
        self.familiar = familiar
        self.repeatable = not is_pipe(source.path)
        self._member = source.member
        self._stack = stack
        with self._errors():
            self._file = open_raw(source.path, stack)
            size = os.fstat(self._file.fileno()).st_size if self.repeatable else None
        self._progress = stack.enter_context(phase(f"Reading {self.name}", size, "bytes"))
        self.rewind()

    def rewind(self) -> None:
        """Start `stream` at the beginning. A pipe allows that only once."""
        member = self._member
        self._innermost = self._file
        with self._errors():
            if self.repeatable:
                self._file.seek(0)
            for _ in range(_MAX_LAYERS + 1):
                self.stream = self._checked(self._innermost)
                self.head = self.stream.peek(BLOCK)
                if self.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                    inner = self._open_member(member)
                    member = None
                else:
                    inner = xopen(self.stream, "rb", threads=0)
                if inner is self.stream:
                    return
                self._innermost = self._stack.enter_context(inner)
        raise DataError(f"{self.name} holds archives within archives, over {_MAX_LAYERS} deep. Unpack it.")

    def seekable(self) -> IO[bytes]:
        """The content as a real file, for formats that jump about in it."""
        if self._innermost is not self._file or not self.repeatable:
            with self._errors():
                copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(self.stream, copy)
            self._innermost = self._file = copy
            self.repeatable = True
        self._file.seek(0)
        return self._file

    def _checked(self, file: IO[bytes]) -> io.BufferedReader:
        """`file`, with its progress shown, its growth limited and its errors explained."""

        def read(size: int, position: int) -> bytes:
            with self._errors():
                data = file.read(size)
            if self.repeatable:
                self._progress.done = self._file.tell()
            elif file is self._file:
                self._progress.advance(len(data))
            check_expansion(self.name, self._progress.done, position + len(data), self.options)
            return data

        return io.BufferedReader(_Reader(read), BLOCK)

    def _open_member(self, member: str | None) -> IO[bytes]:
        """The one data file in a zip archive. An office document is left as it is."""
        archive = self._stack.enter_context(zipfile.ZipFile(self.seekable()))
        members = [member] if member else zip_members(archive)
        entries = archive.infolist() if members is None else list(map(archive.getinfo, members))
        packed = sum(entry.compress_size for entry in entries)
        check_expansion(self.name, packed, sum(entry.file_size for entry in entries), self.options)
        if members is None:
            return self.stream
        if len(members) != 1:
            raise DataError(
                f"{self.name} holds {len(members)} data files. Unpack it and name the one to read."
            )
        if entries[0].flag_bits & 1:
            raise DataError(f"{self.name} is protected by a password. Unpack it first.")
        self.source = replace(self.source, member=members[0])
        return archive.open(entries[0])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except GlotfitError:
            raise
        except Exception as error:  # Each decompressor has exceptions of its own.
            if isinstance(error, OSError) and error.strerror:
                raise DataError(f"{self.name} cannot be read: {error.strerror}.") from None
            raise DataError(
                f"{self.name} cannot be unpacked: {printable(str(error))}.\n"
                "It is damaged or was cut short. Download or pack it again."
            ) from None
