"""What a search has done so far. It holds no text, and lies in the run's folder until the final run does."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from glotfit.commands.tuning.budget import Cost, Schedule
from glotfit.commands.tuning.judging import Judgement
from glotfit.errors import RunError
from glotfit.runs.folder import RunFolder
from glotfit.storage import disk

_FOLDER = ".glotfit-tuning"
_INDEX = "search.json"
_LOGITS = "logits"
# A kill loses at most so much of the count of the time that was spent.
_SAVE_SECONDS = 5


class Trial(BaseModel):
    number: int  # from 1
    kind: Literal["start", "settings"]
    changes: dict[str, Any]  # to the user's settings, for the final run
    settings: dict[str, Any]  # what they came to
    state: Literal["complete", "pruned"]
    length: float  # the share of those settings' steps that it took
    rows: int  # that were scored
    seconds: float
    scores: dict[str, float | None]  # by stage, in their order
    cost: Cost  # as this trial found it, for the usual epochs

    @property
    def last_stage(self) -> str:
        return list(self.scores)[-1]


class Plan(BaseModel):
    """What was decided once the default had been timed."""

    best_by: str
    most_rows: int  # to score in a trial
    schedule: Schedule


class Record(BaseModel):
    command: str  # a digest of the settings and the rows
    options: dict[str, Any]  # of the command, for `resume`
    replaces: str | None = None  # the id of the run that was in the folder when it began
    spent: float = 0.0  # seconds, summed over resumes
    plan: Plan | None = None
    trials: list[Trial] = []
    left_out: dict[str, str] = {}  # why a start has no trial, by name
    unfinished: list[str] = []  # the starts whose trials a process died in, each as often as that was


def search_folder(run: RunFolder) -> Path:
    if run.remote:  # its mirror is emptied between commands
        return disk.cache_folder() / "tuning" / hashlib.sha256(run.name.encode()).hexdigest()[:32]
    return run.path / _FOLDER


def stored_search(run: RunFolder) -> Record | None:
    """None if no search is under way. A damaged one can only be done again."""
    try:
        return Record.model_validate(disk.read_json(search_folder(run) / _INDEX))
    except (RunError, OSError, ValidationError):
        return None


def discard_search(run: RunFolder) -> None:
    with disk.writing(run.path):
        disk.remove(search_folder(run))


@dataclass
class State:
    """A record with its folder and its clock."""

    record: Record
    folder: Path
    began: float  # by `time.monotonic`, as if all the time had been spent in this process
    _saved_at: float = 0.0

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    def save(self) -> None:
        self.record.spent = self._saved_at = self.spent
        disk.write_json(self.folder / _INDEX, self.record.model_dump(mode="json"))

    def save_if_due(self) -> None:
        if self.spent - self._saved_at >= _SAVE_SECONDS:
            self.save()

    def add(self, trial: Trial, judgements: dict[str, Judgement], logits: np.ndarray | None) -> None:
        arrays: dict[str, Any] = {stage: judgement.resampled for stage, judgement in judgements.items()}
        if logits is not None:
            arrays[_LOGITS] = logits.astype(np.float32)
        with disk.new_file(self._arrays_path(trial), binary=True) as file:
            np.savez(file, **arrays)
        self.record.trials.append(trial)
        self.save()

    def judgement(self, trial: Trial, stage: str | None = None) -> Judgement:
        """By default, that of its last stage."""
        stage = stage or trial.last_stage
        with np.load(self._arrays_path(trial)) as arrays:
            return Judgement(trial.scores[stage], arrays[stage])

    def logits(self, trial: Trial) -> np.ndarray | None:
        with np.load(self._arrays_path(trial)) as arrays:
            return arrays.get(_LOGITS)

    def _arrays_path(self, trial: Trial) -> Path:
        return self.folder / f"trial-{trial.number}.npz"
