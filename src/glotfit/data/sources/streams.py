"""Bytes from a file, a URL, an archive member or a pipe, unpacked as they are read."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from glotfit.config.data import DataOptions
from glotfit.data.limits import check_expansion
from glotfit.errors import DataError
from glotfit.runs.remote import is_url
from glotfit.terminal import printable

BLOCK = 1 << 18
_PACKED_ENDING = re.compile(r"(?i)(\.(gz|gzip|bz2|xz|zip))+$")
_STAGED = re.compile(r"(stdin|table)-[0-9a-f]{16}(\.\w+)?")
_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
DAMAGE = (OSError, ValueError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
_MAX_LAYERS = 3
_PAPERWORK = re.compile(
    r"(?i)(readme|licen[cs]e|copying|citation|changelog|dataset_(infos?|dict)|sample_?submission)(\.\w+)*"
    r"|state\.json|thumbs\.db|desktop\.ini|.*\.(py|sh|ipynb|pdf|png|jpe?g|ya?ml|lock)"
)


@dataclass(frozen=True)
class Source:
    """One file: a path, a URL or `-`, and the member if it lies in a zip archive."""

    path: str
    member: str | None = None

    @property
    def name(self) -> str:
        """What messages call it."""
        staged = _STAGED.fullmatch(PurePosixPath(self.path).name)
        if staged or self.path == "-":
            return "the table" if staged and staged[1] == "table" else "standard input"
        # A URL's password and signature stay out of logs and reports.
        path = re.sub(r"(?<=://)[^/@]*@|\?.*", "", self.path) if is_url(self.path) else self.path
        return printable(f"{path}/{self.member}" if self.member else path)

    @property
    def filename(self) -> str:
        """The last part of the path, without `.gz` and the like."""
        path = self.member or (self.path.partition("?")[0] if is_url(self.path) else self.path)
        return unpacked_name(PurePosixPath(path).name)

    @property
    def ending(self) -> str:
        return PurePosixPath(self.filename).suffix[1:].lower()


def unpacked_name(name: str) -> str:
    return _PACKED_ENDING.sub("", name)


def is_pipe(path: str) -> bool:
    """Whether reading `path` uses it up."""
    if path in ("-", "/dev/stdin") or path.startswith("/dev/fd/"):
        return True
    try:
        return stat.S_ISFIFO(Path(path).stat().st_mode)
    except (OSError, ValueError):
        return False


def is_data(relative: str) -> bool:
    """False for the hidden files and paperwork that come with a data set."""
    parts = PurePosixPath(relative).parts
    hidden = any(part.startswith((".", "_", "~$")) for part in parts)
    return bool(parts) and not hidden and not _PAPERWORK.fullmatch(parts[-1])


def zip_members(archive: zipfile.ZipFile) -> list[str] | None:
    """The data files in an archive, or None if it is a spreadsheet."""
    names = archive.namelist()
    if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
        return None
    files = sorted(name for name in names if not name.endswith("/"))
    return files if len(files) == 1 else [name for name in files if is_data(name)]


@contextmanager
def remote_errors(path: str) -> Iterator[None]:
    """Every fsspec back end has exceptions of its own; none of them is a fault in glotfit."""
    try:
        yield
    except ImportError as error:
        raise DataError(f"{Source(path).name} needs a package that is not installed: {error}") from None
    except Exception as error:
        cause = "it was not found" if isinstance(error, FileNotFoundError) else printable(str(error))
        raise DataError(
            f"{Source(path).name} cannot be fetched: {cause}.\nCheck the address and your access."
        ) from None


def open_raw(path: str, stack: ExitStack) -> IO[bytes]:
    """The bytes as stored. A remote file is fetched once, to a temporary file."""
    if path == "-":
        return sys.stdin.buffer
    if not is_url(path):
        return stack.enter_context(Path(path).open("rb"))
    import fsspec

    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with remote_errors(path):
        system, inner = fsspec.core.url_to_fs(path)
        # Not every web server answers requests for a range.
        with system.open(inner, "rb", **({"block_size": 0} if path.startswith("http") else {})) as remote:
            shutil.copyfileobj(remote, copy, BLOCK)
    copy.seek(0)
    return copy


class _Replay(io.RawIOBase):
    """A pipe whose first bytes were already taken."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest, self._position = io.BytesIO(head), rest, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or getattr(self._rest, "read1", self._rest.read)(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position


class Content:
    """A source's unpacked bytes. `head` is their start; a file, unlike a pipe, can be read repeatedly.

    `familiar` holds the folded column names that the user or an earlier file gave, which mark a header.
    """

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        stack: ExitStack,
        familiar: Set[str] = frozenset(),
        *,
        format_1: bool = False,
    ) -> None:
        self.format_1 = format_1
        self.source, self.name, self.options, self._stack = source, source.name, options, stack
        self.familiar = familiar
        self._packed = False
        with self._errors():
            self._raw = self._file = open_raw(source.path, stack)
            self.repeatable = not is_pipe(source.path)
            if not self.repeatable:
                self._raw = self._file = _Replay(b"", self._raw)  # type: ignore[assignment]
            self._unpack(source.member)

    def extend_head(self) -> None:
        """Double `head`."""
        with self._errors():
            if self.repeatable:
                self._file.seek(len(self.head))
            self.head += self._read_head(len(self.head))

    def blocks(self) -> Iterator[bytes]:
        with self._errors():
            if self.repeatable:
                self._file.seek(len(self.head))
            size = len(self.head)
            yield self.head
            while block := self._file.read(BLOCK):
                size += len(block)
                if self._packed:
                    check_expansion(self.name, self._raw.tell(), size, self.options)
                yield block

    def seekable(self) -> IO[bytes]:
        """The content as a real file, for formats that jump about in it."""
        if self.repeatable and not self._packed:
            self._file.seek(0)
            return self._file
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(self.blocks())
        copy.seek(0)
        self._raw = self._file = copy
        self.repeatable, self._packed = True, False
        return copy

    def _unpack(self, member: str | None) -> None:
        for _ in range(_MAX_LAYERS + 1):
            self.head = self._read_head(BLOCK)
            unpacker = next((u for magic, u in _UNPACKERS.items() if re.match(magic, self.head)), None)
            if unpacker:
                self._file = self._stack.enter_context(unpacker(self._rewound()))
            elif self.head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and self._open_member(member):
                member = None
            else:
                return
            self._packed = True
        raise DataError(
            f"{self.name} holds archives within archives, over {_MAX_LAYERS} deep. Unpack it first."
        )

    def _read_head(self, size: int) -> bytes:
        head = b""
        while len(head) < size and (more := self._file.read(size - len(head))):
            head += more
        self.is_whole = len(head) < size
        return head

    def _rewound(self) -> Any:
        if not self.repeatable:
            return _Replay(self.head, self._file)
        self._file.seek(0)
        return self._file

    def _open_member(self, member: str | None) -> bool:
        archive = self._stack.enter_context(zipfile.ZipFile(self.seekable()))
        members = [member] if member else zip_members(archive)
        if members is None:
            entries = archive.infolist()
            packed, unpacked = sum(e.compress_size for e in entries), sum(e.file_size for e in entries)
            check_expansion(self.name, packed, unpacked, self.options)
            return False
        if len(members) != 1:
            raise DataError(
                f"{self.name} holds {len(members)} data files. Unpack it and name the one to read."
            )
        entry = archive.getinfo(members[0])
        if entry.flag_bits & 1:
            raise DataError(f"{self.name} is protected by a password. Unpack it first.")
        check_expansion(self.name, entry.compress_size, entry.file_size, self.options)
        self.source = Source(self.source.path, members[0])
        self._file = self._stack.enter_context(archive.open(entry))
        return True

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            if isinstance(error, OSError) and error.strerror:
                raise DataError(f"{self.name} cannot be read: {error.strerror}.") from None
            raise DataError(
                f"{self.name} cannot be unpacked: {printable(str(error))}.\n"
                "It is damaged or was cut short. Download or pack it again."
            ) from None
