"""From what the user gave to validated settings whose data can be found again from any folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from glotfit.commands.guard import refuse_replacing_inputs
from glotfit.commands.student_data import student_corpus
from glotfit.config.base import as_strings
from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.config.files import read_config
from glotfit.config.models import RECURRENT
from glotfit.config.students import StudentSettings
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, absolute_spec, load_corpus, spec_exists, stage
from glotfit.data.unlabelled import with_unlabelled
from glotfit.errors import SettingsError
from glotfit.runs.disk import expand_home
from glotfit.runs.folder import RunFolder
from glotfit.runs.urls import is_url
from glotfit.tasks import task_spec

DATA_KEYS = ("data", "valid", "test", "unlabelled", "corpus", "qrels")
_PATH_KEYS = ("model", "char_model", "teacher", "dictionary", "deepspeed_config")


@dataclass(frozen=True)
class Scratch:
    inputs: Path  # copies of what cannot be read twice
    work: Path


@contextmanager
def scratch_folders() -> Iterator[Scratch]:
    """Temporary folders that last as long as one command."""
    with tempfile.TemporaryDirectory(prefix="glotfit-") as root:
        scratch = Scratch(Path(root, "inputs"), Path(root, "work"))
        scratch.inputs.mkdir()
        scratch.work.mkdir()
        yield scratch


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Options that were set, with paths as strings."""
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items() if v is not None}


def anchored(values: dict[str, Any], base: Path) -> dict[str, Any]:
    """`values` with each path that exists under `base` made absolute."""
    values = dict(values)
    for key in DATA_KEYS:
        if key in values:
            specs = map(str, values[key] if isinstance(values[key], list) else [values[key]])
            values[key] = [absolute_spec(spec, base) if spec_exists(spec, base) else spec for spec in specs]
    for key in _PATH_KEYS:
        if isinstance(values.get(key), list | tuple):
            values[key] = [_anchored_name(name, base) for name in values[key]]
        elif key in values:
            values[key] = _anchored_name(values[key], base)
    return values


def _anchored_name(name: Any, base: Path) -> Any:
    """A model's name, which becomes a path only if there is such a file."""
    if isinstance(name, os.PathLike):
        name = os.fspath(name)
    if not isinstance(name, str) or name in ("", RECURRENT):
        return name
    path = base / expand_home(name)
    # And for a name that is too long.
    return str(path.resolve()) if os.path.exists(path) else name  # noqa: PTH110


def merge(options: dict[str, Any], scratch: Scratch) -> dict[str, Any]:
    """The config file's settings under the options, with the data staged. Keeps `task` and `out`."""
    options = given(options)
    values: dict[str, Any] = {}
    if config := options.pop("config", None):
        path = Path(expand_home(config))
        values = anchored(read_config(path), path.parent.absolute())
        if RunFolder(path.parent).exists:
            values.setdefault("out", str(path.parent))
        if "task" in values and "task" in options and values["task"] != options["task"]:
            raise SettingsError(f"{path} is for the task {values['task']}, not {options['task']}.")
    values = given(values) | options
    for key in DATA_KEYS:
        if key in values and not (isinstance(values[key], list) and not values[key]):
            values[key] = stage(values[key], scratch.inputs)
    return values


@dataclass(frozen=True)
class Request:
    task: str
    settings: TrainSettings
    run: RunFolder
    overwrite: bool
    recorded: dict[str, Any] | None = None  # how another run read this data, if it must be read alike


def training_request(options: dict[str, Any], scratch: Scratch) -> Request:
    """Validate all that can be judged before the data is read."""
    values = merge(options, scratch)
    task = values.pop("task", None)
    out = values.pop("out", None)
    overwrite = values.pop("overwrite", False)
    settings = task_spec(task).for_settings(values).settings.parse(anchored(values, Path.cwd()))
    data = settings.model_dump(include=set(DATA_KEYS))
    if not settings.data and not data.get("unlabelled"):
        raise SettingsError(f"Name the training data, as in: glotfit train {task} data.csv --out runs/first")
    if not out:
        raise SettingsError("Name the folder for this run with --out, as in: --out runs/first")
    scores = [score.name for score in task_spec(task).scores]
    if settings.best_by not in (None, *scores):
        raise SettingsError(f"--best-by cannot be {settings.best_by!r}. Choose from {', '.join(scores)}.")
    if settings.strategy != "deepspeed" and not options.get("config"):
        settings.refuse(["zero_stage", "deepspeed_config"], "is for --strategy deepspeed")
    run = RunFolder(str(out))
    run.check_free()
    refuse_replacing_inputs(run, chain(*data.values()), _models(settings))
    return Request(task, settings, run, overwrite is True)


def _models(settings: TrainSettings) -> dict[str, str]:
    """The models and other files that the settings name, by flag. A local one has an absolute path by now."""
    named = {}
    for key in _PATH_KEYS:
        for number, name in enumerate(as_strings(getattr(settings, key, None) or []), 1):
            if is_url(name) or Path(name).is_absolute():
                named[settings.spelling(key) if number == 1 else f"{settings.spelling(key)} no. {number}"] = (
                    name
                )
    return named


def read_corpus(
    task: str,
    data: list[str],
    settings: TrainSettings,
    scratch: Scratch,
    recorded: dict[str, Any] | None = None,
) -> Corpus:
    """`recorded` is the `reading` of a run that is read again."""
    if isinstance(settings, StudentSettings):
        return student_corpus(task_spec(task).reading(), settings, recorded, scratch.work)
    corpus = load_corpus(
        task_spec(task).reading(),
        data,
        settings,
        valid=settings.valid,
        test=settings.test,
        seed=settings.seed,
        folds=getattr(settings, "folds", None),
        recorded=recorded,
        workdir=scratch.work,
    )
    if unlabelled := getattr(settings, "unlabelled", None):
        # They are another kind of file, to which the training data's format and languages do not apply.
        limits = DataOptions.parse(settings.model_dump(include=FILE_LIMITS))
        return with_unlabelled(
            corpus, task_spec(task).reading(), unlabelled, limits, corpus.columns, scratch.work
        )
    return corpus
