"""What a task tells `export`: its formats, how each is written, and what the check compares."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from glotfit.config.commands import ExportOptions, PredictOptions
from glotfit.data import Row
from glotfit.exporters.trim import Trimmable
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs.records import ModelInfo

TaskPredictor = TypeVar("TaskPredictor", bound=Predictor)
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
    is_engine: bool = False  # whether glotfit runs it without torch, so that `serve --engine` may name it
    single_file: SingleFile | None = None


# The model folder as it is, for transformers and sentence-transformers.
HF = Format("hf")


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
    manifest_keys: dict[str, Any] = field(default_factory=dict)  # further keys for export.json
    quantizations: Quantizations = field(default_factory=dict)  # for the check to choose from
    # Reads the files back for the check, if they are of a format that `glotfit.load` does not open.
    open: Callable[[], Predictor] | None = None


Writer = Callable[[ExportJob[Any]], Exported]


class Exporter(ABC, Generic[TaskPredictor]):
    """A subclass that has `models` and `outputs` gets the hf format."""

    # What the task's models are called in a message, such as "classifiers".
    models: ClassVar[str]
    # What the code on the model's own card needs installed.
    packages: ClassVar[str] = "torch safetensors"
    # How many rows the check scores, unless the user says.
    check_rows: ClassVar[int] = 1000
    # The options of `predict` under which an exact export must answer as its run does.
    exact_options: ClassVar[Mapping[str, Any]] = {}

    def writers(self) -> dict[Format, Writer]:
        """Every format that the task has, with the function that writes it."""
        return {HF: self.write_hf}

    def write_hf(self, job: ExportJob[TaskPredictor]) -> Exported:
        """Copy the model's folder."""
        # glotfit's hidden files are no part of a model. One may be this very export, if --out is inside it.
        # Nor are backups, or the card that glotfit wrote beside an edited one.
        hidden = shutil.ignore_patterns(".glotfit-*", ".*.partial", "*.bak", "*.bak.*", "README.new.md")
        shutil.copytree(
            job.source, job.folder, ignore=hidden, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        packages = job.predictor.torch_backend.packages or self.packages
        return Exported(job.predictor.snippet(), packages, library="")

    def validate(self, options: ExportOptions, info: ModelInfo) -> None:
        """Raise a SettingsError if this model cannot be exported so. Nothing has been loaded yet."""

    def file_stem(self, info: ModelInfo) -> str:
        """The name of the file, without its ending, in a format of a single file."""
        return "model"

    def trimmable(self, predictor: TaskPredictor) -> Trimmable | None:
        """What `--trim` must know. None for a vocabulary that was learned from the data."""
        return None

    def rows_to_check(self, predictor: TaskPredictor, rows: Iterable[Row]) -> Iterable[Row]:
        """A split, in the form in which the run scored its own. The result can be read twice."""
        return rows

    @abstractmethod
    def outputs(
        self, predictor: TaskPredictor, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> Sequence[Any]:
        """What the model makes of the rows: texts, numbers, or arrays of one shape.

        The check times this for the run's predictor and for the export's, and compares the two results.
        """

    def scores(
        self,
        predictor: TaskPredictor,
        rows: list[Row],
        outputs: Sequence[Any],
        executor: Executor,
        options: PredictOptions,
    ) -> dict[str, Any]:
        """The overall scores of labelled rows. A task that can score their `outputs` saves a second pass."""
        overall: dict[str, Any] = predictor.evaluate(rows, executor, options).scores["overall"]
        return overall

    def made_up_row(self, text: str, predictor: TaskPredictor) -> Row:
        """A row to predict for, where a model has no data at all."""
        return Row(text)
