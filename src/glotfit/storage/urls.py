"""Remote paths, such as s3://bucket/x, through fsspec."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from glotfit.errors import GlotfitError, RunError, first_line
from glotfit.progress import track
from glotfit.storage import disk


def is_url(path: str) -> bool:
    """Whether fsspec would take this for a remote path, or a chain of them."""
    return re.match(r"[A-Za-z][\w+.-]+(://|::)", path) is not None


def stays_inside(name: str) -> bool:
    """Whether a name that is relative to a folder leads to a file in that folder."""
    return not name.startswith("/") and ".." not in PurePosixPath(name).parts


class RemoteFolder:
    """The files under a remote path, by their names relative to it. Call the methods within `reaching`."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.cache = disk.cache_folder() / "remote" / hashlib.sha256(self.url.encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return self.url

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        files, root = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        return files, root.rstrip("/")

    @property
    def _files(self) -> Any:
        return self._opened[0]

    def _path(self, name: str) -> str:
        return f"{self._opened[1]}/{name}" if name else self._opened[1]

    @contextmanager
    def reaching(self, verb: str) -> Iterator[None]:
        """Turn a failure of the store into an error that says what could not be done."""
        try:
            yield
        except GlotfitError:
            raise
        except Exception as error:  # each file system raises its own kinds
            raise RunError(
                f"Cannot {verb} {self.url}: {first_line(error)}.\nWhat was saved before is unharmed. "
                "Check the path, the network and your credentials, then repeat the command."
            ) from None

    def listing(self) -> dict[str, Any]:
        """The store's details of each file."""
        prefix = self._path("") + "/"
        found = {}
        for path, details in self._files.find(self._path(""), detail=True).items():
            name = path.removeprefix(prefix)
            is_file = path.startswith(prefix) and name and not name.endswith("/")
            if is_file and stays_inside(name):
                found[name] = details
        return found

    def exists(self, name: str) -> bool:
        return bool(self._files.exists(self._path(name)))

    def is_folder(self, name: str) -> bool:
        return bool(self._files.isdir(self._path(name)))

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        try:
            return bytes(self._files.cat_file(self._path(name)))
        except FileNotFoundError:
            return None

    def checksum(self, name: str) -> int | None:
        """None if there is no such file."""
        if not self._files.isfile(self._path(name)):
            return None
        with self._files.open(self._path(name), "rb") as file:
            return disk.checksum_of(file)

    def copy(self, name: str, target: str) -> None:
        """Through this machine, as not every store can copy."""
        with (
            self._files.open(self._path(name), "rb") as old,
            self._files.open(self._path(target), "wb") as new,
        ):
            shutil.copyfileobj(old, new, 1 << 22)

    def write(self, name: str, content: bytes) -> None:
        self._make_parent(name)
        self._files.pipe_file(self._path(name), content)

    def upload(self, source: Path, name: str) -> None:
        self._make_parent(name)
        self._files.put_file(str(source), self._path(name))

    def download(self, sources: dict[str, str], folder: Path) -> None:
        """`sources` gives, for each file to make in `folder`, its name in the store."""
        for name, source in track(sources.items(), f"Downloading {self.url}", len(sources), "files"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._files.get_file(self._path(source), str(folder / name))

    def move(self, name: str, target: str) -> None:
        self._make_parent(target)
        self._files.mv(self._path(name), self._path(target))

    def sync_names(self, names: list[str]) -> None:
        """A store has kept a change by the time that it answers."""

    def delete(self, name: str) -> None:
        """A file that is not there is no error."""
        if self.exists(name):
            self._files.rm_file(self._path(name))

    def delete_folder(self, name: str) -> None:
        if self.exists(name):
            self._files.rm(self._path(name), recursive=True)

    def make(self) -> None:
        """Create the folder, and in an object store its bucket."""
        self._files.makedirs(self._path(""), exist_ok=True)

    def _make_parent(self, name: str) -> None:
        # Object stores (the asynchronous ones) have no folders, and this would create a mistyped bucket.
        if not self._files.async_impl:
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
