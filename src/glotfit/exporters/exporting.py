"""What a task tells `export`. A subclass that sets `models` and `answering_method` gets the hf format."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic

from glotfit.config.commands import ExportOptions
from glotfit.data import Row
from glotfit.exporters import hf
from glotfit.exporters.exporter import ExportJob, Format, TaskPredictor
from glotfit.exporters.format import Exported
from glotfit.exporters.trim import Trimmable
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo

Writer = Callable[[ExportJob[Any]], Exported]


class Exporting(Generic[TaskPredictor]):
    # What the task's models are called in a message, such as "classifiers".
    models: ClassVar[str]
    # The predictor's method that runs the network, which its `predict` and `evaluate` both call.
    # The check puts the export in its place, so that both are scored by the same code.
    answering_method: ClassVar[str]
    # What the code on the model's own card needs installed.
    packages: ClassVar[str] = "torch safetensors"
    # How many rows the check scores, unless the user says.
    check_rows: ClassVar[int] = 1000
    # The options under which the check runs both the run and its export.
    check_options: ClassVar[Mapping[str, Any]] = {}
    # The further options of `predict` under which an exact export must answer as its run does.
    exact_options: ClassVar[Mapping[str, Any]] = {}

    def writers(self) -> dict[Format, Writer]:
        """Every format that the task has, with the function that writes it."""
        return {hf.HF: self._write_hf}

    def _write_hf(self, job: ExportJob[TaskPredictor]) -> Exported:
        return hf.write(job, job.predictor.packages or self.packages, self.answering_method)

    def refuse_misfits(self, options: ExportOptions, info: ModelInfo) -> None:
        """Raise a SettingsError if this model cannot be exported so. Nothing has been loaded yet."""

    def validate(self, options: ExportOptions, info: ModelInfo) -> None:
        self.refuse_misfits(options, info)

    def rows_to_check(self, predictor: Any, rows: Any) -> Any:
        return rows

    def file_stem(self, info: ModelInfo) -> str:
        """The name of the file, without its ending, in a format of a single file."""
        return "model"

    def trimmable(self, predictor: TaskPredictor) -> Trimmable | None:
        """What `--trim` must know. None for a vocabulary that was learned from the data."""
        return None

    def comparable(self, result: Any) -> Iterable[Any]:
        """From a result of `answering_method`, each row's text, number or array of numbers."""
        return list(result)

    def stored_row(self, record: Record, predictor: TaskPredictor) -> Row | None:
        """The row that a record in `predictions/` came from, as far as scoring needs it.

        With None, the check reads the run's data again.
        """
        return None

    def made_up_row(self, text: str, predictor: TaskPredictor) -> Row:
        """A row to predict for, where a model has no data at all."""
        return Row(text)
