"""Models that glotfit did not train: which task each is for, and how that task opens it."""

import shlex
from abc import ABC, abstractmethod
from collections import defaultdict
from pathlib import Path
from typing import Any

from glotfit.config.commands import ExportOptions, ModelOptions
from glotfit.errors import ModelError, SettingsError
from glotfit.predictor import Predictor
from glotfit.tasks import TASKS, task_spec


class Pretrained(ABC):
    """How a task recognises and opens a transformers model that glotfit did not save.

    `config` is the library's configuration. The weights are fetched only for `open`, and the folder is
    never written to.
    """

    @abstractmethod
    def why_unsupported(self, config: Any) -> str | None:
        """Why the model cannot do this task, even if the user asks for it. None if it can."""

    @abstractmethod
    def recognizes(self, folder: Path, config: Any) -> bool:
        """Whether the files say that the model was made for this task."""

    @abstractmethod
    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        """A predictor that answers as the model's own library does, and that `Predictor.save` can write."""

    def columns(self, predictor: Predictor) -> dict[str, Any]:
        """The columns to prefer for each role, as a run prefers those of its training data."""
        return {}

    def prepare_export(self, predictor: Predictor, options: ExportOptions) -> None:  # noqa: B027
        """Give the predictor what a run would have learned from its data, and an export needs."""


def find_task(name: str, folder: Path, wanted: str | None) -> tuple[str, Pretrained]:
    """The task that was asked for, or else the only one that recognises the files."""
    from glotfit.models.loading.pretrained import load_config, quiet_libraries  # they import torch

    with quiet_libraries():
        config = load_config(folder)
    specs = map(task_spec, TASKS)
    openers = {spec.name: spec.pretrained() for spec in specs if spec.pretrained}
    if wanted is None:
        found = [
            task
            for task, opener in openers.items()
            if not opener.why_unsupported(config) and opener.recognizes(folder, config)
        ]
        if len(found) > 1:
            raise ModelError(f"{name} was made for several tasks. Give {_flags(found)}.")
        if not found:
            raise _unknown_task(name, config, openers)
        return found[0], openers[found[0]]
    if wanted not in openers:
        raise SettingsError(f"--task {wanted} takes only a model that glotfit trained, and {name} is none.")
    if reason := openers[wanted].why_unsupported(config):
        raise ModelError(f"{name} cannot {wanted}: {reason}.\n{_how_to_train(name)}")
    return wanted, openers[wanted]


def _unknown_task(name: str, config: Any, openers: dict[str, Pretrained]) -> ModelError:
    by_reason = defaultdict(list)
    for task, opener in openers.items():
        by_reason[opener.why_unsupported(config)].append(task)
    lines = [f"The files of {name} do not say which task it is for."]
    if possible := by_reason.pop(None, []):
        lines[0] += f" Give {_flags(possible)}."
    lines += [f"It cannot {' or '.join(tasks)}: {reason}." for reason, tasks in by_reason.items()]
    return ModelError("\n".join([*lines, _how_to_train(name)]))


def _flags(tasks: list[str]) -> str:
    return " or ".join(f"--task {task}" for task in tasks)


def _how_to_train(name: str) -> str:
    return f"To train a model that starts from it, give `glotfit train` --model {shlex.quote(name)}."
