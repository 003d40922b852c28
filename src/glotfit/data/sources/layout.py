"""Which files make up the data, and how they belong together."""

import re
from dataclasses import dataclass, field
from typing import Literal

from glotfit.data.findings import Finding
from glotfit.data.sources.source import Source, unpacked_name

# What the rows are wanted as: texts with labels, pairs of texts, or running text.
Shape = Literal["labelled", "pairs", "running"]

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
    """

    kind: Literal["single", "aligned", "parallel", "classes", "annotators", "judged"]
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
    """The part that is one file."""
    return Part("single", (File(source),))


def split_of(name: str) -> str | None:
    """The split that a file, folder, sheet or key is named for."""
    words = re.findall(r"[a-z]+", unpacked_name(name).lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
