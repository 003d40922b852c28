"""Which files make up the data, and how they belong together."""

from dataclasses import dataclass, field
from typing import Literal

from glotfit.data.findings import Finding
from glotfit.data.sources.streams import Source

# What the rows are wanted as: texts with labels, pairs of texts, or running text.
Shape = Literal["labelled", "pairs", "running"]

WHOLE = ""  # The one split of data that has no splits.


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
    """

    kind: Literal["single", "aligned", "parallel", "classes"]
    files: tuple[File, ...]
    lang: str | None = None
    matched: bool = False  # One of several languages, so its rows may be translations of the others'.
    name: str = ""


@dataclass
class Layout:
    """The parts of each split: `train`, `valid` and `test`, or just WHOLE."""

    splits: dict[str, list[Part]]
    findings: list[Finding] = field(default_factory=list)


def single(source: Source) -> Part:
    return Part("single", (File(source),))
