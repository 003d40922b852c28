"""What every export format has in common: how it is described, what it is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from glotfit.predictor import Predictor
from glotfit.runs.records import ModelInfo

TaskPredictor = TypeVar("TaskPredictor", bound=Predictor)
# Takes the place of the predictor's method that runs the network, with the same arguments and result.
StandIn = Callable[..., Any]
# The ways in which an export may have its 8 bits, by name and the most exact last. Each rewrites the files.
Quantizations = dict[str, Callable[[], None]]


@dataclass(frozen=True)
class SingleFile:
    """For a format whose export is one file and its card, so that several exports can share a folder."""

    suffix: str
    is_own: Callable[[bytes], bool]  # whether glotfit wrote a file with this content


@dataclass(frozen=True)
class Format:
    name: str  # as `--format` takes it, and the name of the extra that installs `modules`
    modules: tuple[str, ...] = ()
    has_int8: bool = False
    single_file: SingleFile | None = None


@dataclass(frozen=True)
class ExportJob(Generic[TaskPredictor]):
    source: Path  # the model folder, trimmed if that was asked for
    info: ModelInfo
    predictor: TaskPredictor  # opened from `source` on the plain path; a writer may change it
    folder: Path  # empty, to write the files in
    int8: bool


@dataclass(frozen=True)
class Exported:
    """What a writer says of the files that it wrote."""

    snippet: str  # Python for the card, which reads `folder` and `texts`
    packages: str  # that the snippet needs
    library: str  # the Hub's name for what loads the files; empty for the model's usual one
    load: Callable[[], StandIn]  # reads the files back, for the check
    manifest_keys: dict[str, Any] = field(default_factory=dict)  # what the snippet needs in export.json
    quantizations: Quantizations = field(default_factory=dict)  # for the check to choose from


def run_snippet(snippet: str, folder: Path) -> dict[str, Any]:
    """Run the code that an export ships, so that it is what gets checked. It holds no user's text."""
    variables = {"folder": str(folder), "texts": ["a"]}
    exec(snippet, variables)
    return variables
