"""The settings of a run that `distill` makes, and the options of that command."""

import copy
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictStr

from glotfit.config.base import GivenData, Strings
from glotfit.config.commands import ModelOptions
from glotfit.config.data import DOCUMENT_OPTIONS, DataOptions, RetrievalOptions
from glotfit.config.train import BackendOptions, ByOptions, ResolvedSettings, StopOptions, TrainSettings

STATIC = "static"


def _static_or_layers(value: str) -> str:
    if value == STATIC:
        return value
    if not value.isdecimal() or not int(value):
        raise ValueError("Give static, or the number of layers to keep, such as 4")
    return str(int(value))


Student = Annotated[str, AfterValidator(_static_or_layers)]
_STUDENT_HELP = "static, or the number of the teacher's layers to keep"


class StudentSettings(RetrievalOptions, TrainSettings):
    """`model` is the teacher. `data` and the settings for reading it are those of its run, if it has one."""

    student: Student = Field(description=_STUDENT_HELP)
    unlabelled: Strings = Field([], description="further texts to learn from")
    unlabelled_reading: dict[str, Any] = Field({}, description="the settings for reading those")
    split_seed: int = Field(0, description="the teacher's seed, which holds out the same rows")
    label_names: Strings = Field([], description="as for a classifier that glotfit did not train")

    @property
    def is_static(self) -> bool:
        return self.student == STATIC


class ResolvedStudentSettings(ResolvedSettings, StudentSettings):
    """With every open choice made."""


def _as_in_training(name: str) -> Any:
    return copy.copy(TrainSettings.model_fields[name])


class DistillOptions(ModelOptions, StopOptions, BackendOptions, ByOptions, DataOptions):
    """The settings for reading data are for DATA. A run's own data is read as that run read it."""

    unused = DOCUMENT_OPTIONS

    student: Student | None = Field(
        None, description=f"{_STUDENT_HELP}; for a blend, by default all of its first transformer's"
    )
    out: StrictStr | None = Field(
        None, description="the student's run folder; repeating the command resumes it"
    )
    overwrite: bool = Field(False, description="replace the run that is in the folder")
    valid: GivenData = Field([], description="labelled validation data, or none; by default the teacher's")
    test: GivenData = Field([], description="labelled test data, or none; by default the teacher's")
    seed: int = Field(0, ge=0, lt=2**32, description="random seed of shuffling, new weights and dropout")
    batch_size: int | None = _as_in_training("batch_size")
    lr: float | None = _as_in_training("lr")
    head_lr: float | None = _as_in_training("head_lr")
    schedule: Literal["linear", "cosine", "constant", "plateau"] = _as_in_training("schedule")
    warmup: float | None = _as_in_training("warmup")
    eval_every: int | None = _as_in_training("eval_every")
    best_by: str | None = _as_in_training("best_by")
    patience: int | None = _as_in_training("patience")
    save_every: int | None = _as_in_training("save_every")
    keep_checkpoints: int = _as_in_training("keep_checkpoints")
    keep_texts: bool = _as_in_training("keep_texts")
