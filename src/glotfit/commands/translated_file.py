"""The file at `--out` and its hidden record: reading both, and replacing them as they are at that moment."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

import filelock

from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.data.formats import open_text
from glotfit.data.formats.android import folder_language
from glotfit.data.formats.document import Document
from glotfit.data.formats.locales import JsonLocale
from glotfit.data.languages import is_language
from glotfit.data.output import Destination
from glotfit.data.reruns import Record, record_name
from glotfit.data.sources.files import Source, unpacked_name
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, RunError
from glotfit.storage import backups, disk
from glotfit.storage.outputs import local_path, regular_file
from glotfit.storage.urls import RemoteFolder

_CONFLICT = re.compile(r"(?m)^<{7} ")
_LANGUAGE_IN_NAME = re.compile(r"(?:^|[._])([a-z]{2}(?:[-_][A-Z][A-Za-z]{1,3})?(?:@[a-z]+)?)$")


class TranslatedFile:
    """A stream or a device has no folder, so nothing of it is kept and it gets no record."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.name = destination.name
        self._folder: backups.Folder | None = None
        self._path = self.name
        self._file_name = ""
        if local_path(self.name) is None:
            parent, _, self._file_name = self.name.rpartition("/")
            self._folder = RemoteFolder(parent)
        elif path := regular_file(self.name):
            self._path = str(path)
            path = path.resolve() if path.is_symlink() else path
            self._folder, self._file_name = disk.LocalFolder(path.parent), path.name
        self._record_name = record_name(self._file_name)

    def checksums(self) -> tuple[int | None, int | None]:
        """Of the file and of its record. None for one that is not there."""
        if self._folder is None:
            return None, None
        with self._reaching("read"):
            return self._folder.checksum(self._file_name), self._folder.checksum(self._record_name)

    def document(self, original: Document, options: DataOptions) -> Document | None:
        """None if the file is absent or empty. One that cannot be read is never replaced."""
        if self.checksums()[0] is None:
            return None
        kind = type(original)
        limits = options.model_dump(include=FILE_LIMITS)
        if kind is JsonLocale:
            limits["input_format"] = "locale"
        try:
            with ExitStack() as stack:
                text = open_text(Content(Source(self._path), DataOptions.parse(limits), stack))
                whole = text.read_whole()
                if not whole.strip():
                    return None
                # A guide to git may show a conflict in both languages.
                if (conflict := _CONFLICT.search(whole)) and not _CONFLICT.search(original.source):
                    line = whole.count("\n", 0, conflict.start()) + 1
                    raise DataError(f"{text.name}, line {line}: it has a merge conflict. Resolve it.")
                if not kind.recognises(text):
                    raise DataError(f"{text.name} cannot be read as {kind.title}. Look at its first lines.")
                return kind(text)
        except DataError as error:
            raise DataError(
                f"{error}\nThe translations in this file are to be kept. To replace it instead, remove it."
            ) from None

    def record(self) -> Record | None:
        assert self._folder is not None
        with self._reaching("read"):
            content = self._folder.read(self._record_name)
        name = f"{self._folder}/{self._record_name}".removeprefix("./")
        return None if content is None else Record.parse(content, name)

    def origin(self, source: Source) -> str:
        """The input's name, the same from any working folder and in any checkout."""
        path = local_path(source.path)
        if path and path.is_file() and isinstance(self._folder, disk.LocalFolder):
            with suppress(ValueError):  # another drive
                return Path(os.path.relpath(path.resolve(), self._folder.path.resolve())).as_posix()
        return source.filename

    def named_languages(self) -> list[str]:
        """As in de.json, app_de.arb, de/common.json and values-de/strings.xml."""
        path = PurePath(self.name)
        folder = path.parent.parent if path.parent.name == "LC_MESSAGES" else path.parent
        in_name = _LANGUAGE_IN_NAME.search(PurePath(unpacked_name(path.name)).stem)
        in_folder = _LANGUAGE_IN_NAME.fullmatch(folder.name)
        codes = in_name and in_name[1], in_folder and in_folder[1], folder_language(folder.name)
        return [code for code in codes if code and is_language(code)]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Commands on one machine take turns between their last look at the file and replacing it."""
        place = os.path.realpath(self._path) if isinstance(self._folder, disk.LocalFolder) else self.name
        with ExitStack() as stack:
            with suppress(OSError, RuntimeError):  # There may be no cache to write to.
                name = f"{hashlib.sha256(os.fsencode(place)).hexdigest()}.lock"
                stack.enter_context(filelock.FileLock(disk.cache_folder() / "written" / name))
            yield

    def replace(self, content: bytes, record: Record) -> None:
        """The record goes last. After a crash between the two, new texts only count as a person's."""
        # With a record, a person's work is merged. A backup beside Android's strings would break the build.
        self.destination.write_bytes(content, back_up=None in self.checksums())
        if isinstance(self._folder, disk.LocalFolder):
            disk.remove_leftovers(self._folder.path, self._record_name)
            with disk.new_file(self._folder.path / self._record_name, binary=True) as file:
                file.write(record.encoded())
        elif self._folder:
            with self._reaching("write to"):
                self._folder.write(self._record_name, record.encoded())

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        if isinstance(self._folder, RemoteFolder):
            with self._folder.reaching(verb):
                yield
            return
        try:
            yield
        except OSError as error:
            raise RunError(f"Cannot {verb} {error.filename}: {error.strerror}.") from None
