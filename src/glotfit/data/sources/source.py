"""The name of one file of data, wherever it lies."""

import re
import stat
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from glotfit.runs.urls import is_url
from glotfit.terminal import printable

_PACKED_ENDING = re.compile(r"(?i)(\.(gz|gzip|bz2|xz|zst|zip))+$")
_STAGED = re.compile(r"(stdin|table)-[0-9a-f]{16}(\.\w+)?")
_URL_SECRETS = re.compile(r"(?<=://)[^/@]*@|\?.*")
_PAPERWORK = re.compile(
    r"(?i)(readme|licen[cs]e|copying|citation|changelog|dataset_(infos?|dict)|sample_?submission)(\.\w+)*"
    r"|state\.json|thumbs\.db|desktop\.ini|.*\.(py|sh|ipynb|pdf|png|jpe?g|ya?ml|lock)"
)


@dataclass(frozen=True)
class Source:
    """One file: a path, a URL or `-`."""

    path: str
    member: str | None = None  # The file inside a zip archive.
    section: str | None = None  # The key of a JSON file, or the sheet, that holds the rows.

    @property
    def name(self) -> str:
        """What messages call it."""
        name = self.path
        staged = _STAGED.fullmatch(PurePosixPath(self.path).name)
        if staged and staged[1] == "table":
            name = "the table"
        elif staged or self.path == "-":
            name = "standard input"
        elif is_url(self.path):
            name = _URL_SECRETS.sub("", self.path)  # A password or signature stays out of logs and reports.
        if self.member:
            name += f"/{self.member}"
        if self.section:
            name += f"#{self.section}"
        return printable(name)

    @property
    def filename(self) -> str:
        """The last part of the path, without `.gz` and the like."""
        path = self.path.partition("?")[0] if is_url(self.path) else self.path
        return unpacked_name(PurePosixPath(self.member or path).name)

    @property
    def ending(self) -> str:
        return ending_of(self.filename)


def unpacked_name(name: str) -> str:
    """`a.csv` for `a.csv.gz`."""
    return _PACKED_ENDING.sub("", name)


def ending_of(path: str) -> str:
    """`csv` for `a.CSV.gz`."""
    return PurePosixPath(unpacked_name(path)).suffix[1:].lower()


def is_pipe(path: str) -> bool:
    """Whether reading `path` uses it up."""
    if path in ("-", "/dev/stdin") or path.startswith("/dev/fd/"):
        return True
    try:
        return stat.S_ISFIFO(Path(path).stat().st_mode)
    except (OSError, ValueError):
        return False


def is_hidden(relative: str) -> bool:
    """Whether a path in a folder is one that a system or an editor left there."""
    return any(part.startswith((".", "_", "~$")) for part in PurePosixPath(relative).parts)


def is_data(relative: str) -> bool:
    """False for the hidden files and paperwork that come with a data set."""
    return not is_hidden(relative) and not _PAPERWORK.fullmatch(PurePosixPath(relative).name)
