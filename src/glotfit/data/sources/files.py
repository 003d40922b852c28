"""The files that make up the data: their names, wherever they lie, and how they belong together."""

import re
import stat
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from glotfit.data.findings import Finding
from glotfit.storage.backups import is_backup
from glotfit.storage.urls import is_url
from glotfit.terminal import printable

_PACKED_ENDING = re.compile(r"(?i)(\.(gz|gzip|bz2|xz|zst|zip))+$")
_STAGED = re.compile(r"(stdin|table)-[0-9a-f]{16}(\.\w+)?")
_URL_SECRETS = re.compile(r"(?<=://)[^/@]*@|\?.*")
_PAPERWORK = re.compile(
    r"(?i)(readme|licen[cs]e|copying|citation|changelog|dataset_(infos?|dict)|sample_?submission)(\.\w+)*"
    r"|state\.json|thumbs\.db|desktop\.ini|.*\.(py|sh|ipynb|pdf|png|jpe?g|ya?ml|lock)"
)

# What the rows are wanted as: texts with labels, texts with spans, pairs of texts, or running text.
Shape = Literal["labelled", "tagged", "pairs", "running"]

WHOLE = ""  # The one split of data that has no splits.
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}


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
    """False for the hidden files and paperwork that come with a data set, and for backups."""
    return not (
        is_hidden(relative) or is_backup(relative) or _PAPERWORK.fullmatch(PurePosixPath(relative).name)
    )


@dataclass(frozen=True)
class File:
    source: Source
    lang: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Part:
    """Files that are read together.

    single: one file.  aligned: files side by side, line for line.
    parallel: a file for each language.  classes: a file for each text, in a folder for each label.
    annotators: the same texts, with one person's labels in each file.
    judged: queries, their qrels and the corpus, in this order.
    brat: each text, followed by its annotations.
    """

    kind: Literal["single", "aligned", "parallel", "classes", "annotators", "judged", "brat"]
    files: tuple[File, ...]
    lang: str | None = None
    matched: bool = False  # One of several languages, so its rows may be translations of the others'.
    name: str = ""
    split: str | None = None  # If so, only the rows that a column marks as being of this split.


@dataclass
class Layout:
    """The parts of each split: `train`, `valid` and `test`, or just WHOLE."""

    splits: dict[str, list[Part]]
    findings: list[Finding] = field(default_factory=list)


def single(source: Source) -> Part:
    """The part that is one file."""
    return Part("single", (File(source),))


def split_of(name: str) -> str | None:
    """The split that a file, folder, sheet or key is named for."""
    words = re.findall(r"[a-z]+", unpacked_name(name).lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
