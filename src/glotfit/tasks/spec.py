"""What shared code may ask of a task. Importing it costs nothing: the heavy parts load when asked for."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from glotfit.config.models import DefaultLengths
from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.config.train import ResolvedSettings, TrainSettings
from glotfit.metrics.score import Score

if TYPE_CHECKING:
    from glotfit.data.replay import Replay
    from glotfit.data.spec import DataSpec
    from glotfit.engine.task import Task
    from glotfit.exporters.exporter import Exporter
    from glotfit.predictor import Predictor
    from glotfit.report.reporter import Reporter
    from glotfit.runs.records import ModelInfo
    from glotfit.tasks.blend import Blend
    from glotfit.tasks.pretrained import Pretrained
    from glotfit.tasks.tuning import Tuner

# Is given a model's folder, its record and a number of threads. It gives None if that model needs torch.
Standalone = Callable[[Path, "ModelInfo", int], "Predictor | None"]


@dataclass(frozen=True)
class TaskSpec:
    name: str
    settings: type[TrainSettings]
    resolved_settings: type[ResolvedSettings]
    # What tables show and `--best-by` may name, in the order of a table's columns.
    scores: tuple[Score, ...]
    # Column roles, the row builder and the checks of the data.
    data_spec: Callable[[], "DataSpec"]
    # How the model starts, learns and predicts. This is the only part that needs torch.
    task_class: Callable[[], type["Task"]]
    # What the report, the card and `compare` say.
    reporter: Callable[[], "Reporter"]
    # The export formats, if there are any.
    exporter: Callable[[], "Exporter[Any]"] | None = None
    # Tokens that a pretrained model is given of a text and of a target. None if the task takes no such model.
    default_lengths: DefaultLengths | None = None
    # How the task recognises and opens a model that glotfit did not train.
    pretrained: Callable[[], "Pretrained"] | None = None
    # How the task opens a model that runs without torch, such as an ONNX export.
    standalone: Callable[[], Standalone] | None = None
    # How a student of the task's models starts and learns, for `distill`.
    student_class: Callable[[], type["Task"]] | None = None
    # How several of the task's models answer together, for `blend`.
    blend: Callable[[], type["Blend"]] | None = None
    # Whether `--precision auto` may train in int8. `benchmarks/precision.py` must first show no loss.
    learns_in_int8: bool = False
    # How a run keeps the labels of the model that it starts from. Its settings then have `forget`.
    replay: Callable[[], type["Replay"]] | None = None
    # The starting models that `tune` tries, and how it judges them.
    tuner: Callable[[], type["Tuner"]] | None = None

    def for_settings(self, names: Container[str]) -> "TaskSpec":
        """The spec for a run with settings of these names: this one, or that of the task's students."""
        if "student" not in names or self.student_class is None:
            return self
        return replace(
            self,
            settings=StudentSettings,
            resolved_settings=ResolvedStudentSettings,
            task_class=self.student_class,
            learns_in_int8=False,
        )

    def score(self, name: str) -> Score:
        return next(score for score in self.scores if score.name == name)


def lazily(name: str) -> Callable[[], Any]:
    """A function that imports and returns "package.module:attribute"."""
    return partial(resolve_name, name)
