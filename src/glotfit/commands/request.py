"""From what the user gave to validated settings whose data can be found again from any folder."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from glotfit.commands.guard import refuse_replacing_inputs
from glotfit.commands.training import data
from glotfit.config.base import as_strings, given
from glotfit.config.data import DATA_KEYS
from glotfit.config.files import read_config
from glotfit.config.models import RECURRENT
from glotfit.config.train import CorpusOptions, TrainSettings
from glotfit.data import Corpus, stage
from glotfit.data.classes import stage_classes
from glotfit.data.corpus import kept_apart
from glotfit.errors import SettingsError
from glotfit.runs.folder import RunFolder
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import is_url
from glotfit.tasks import run_settings, task_spec

_PATH_KEYS = ("model", "char_model", "teacher", "dictionary", "deepspeed_config", "memory", "glossary")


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


def anchored(values: dict[str, Any], base: Path) -> dict[str, Any]:
    """`values` with each path that exists under `base` made absolute."""
    values = values | data.anchored_specs(values, base)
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
            values[key] = (stage_classes if key == "classes" else stage)(values[key], scratch.inputs)
    return values


@dataclass(frozen=True)
class Tuned:
    """What `tune` hands to the run that it ends with."""

    results: dict[str, Any]  # more keys for metrics.json
    command: str  # a digest, by which the same command knows this run as its own
    last_step_at: float  # as `time.time` has it
    least_seconds: float  # for the steps, however late it is

    def minutes_left(self) -> float:
        return round(max(self.last_step_at - time.time(), self.least_seconds, 0.1) / 60, 3)


@dataclass(frozen=True)
class Request:
    task: str
    settings: TrainSettings
    run: RunFolder
    overwrite: bool
    staged: Path  # the folder of the copies of piped and in-memory data
    # What gives the corpus, if not the files that the settings name. It gets those and a scratch folder.
    read_corpus: Callable[[TrainSettings, Path], Corpus] | None = None
    tuned: Tuned | None = None

    def corpus(self, workdir: Path, split_as: RunFolder | None = None) -> Corpus:
        """The rows that are asked for. `split_as` is a run that may have been made of the same ones."""
        if self.read_corpus:
            return self.read_corpus(self.settings, workdir)
        if split_as:
            return data.reread_corpus(split_as, self.settings, workdir)
        return data.read_corpus(self.task, self.settings, workdir)

    def stored_specs(self) -> dict[str, list[str]]:
        """The data as config.toml names it. The staged copies are gone when the command ends."""
        return {
            key: [spec.replace(str(self.staged), data.MEMORY) for spec in specs]
            for key, specs in data.data_specs(self.settings).items()
        }


def training_request(options: dict[str, Any], scratch: Scratch, command: str = "train") -> Request:
    """Validate all that can be judged before the data is read."""
    values = merge(options, scratch)
    task = values.pop("task", None)
    out = values.pop("out", None)
    overwrite = values.pop("overwrite", False)
    settings = task_spec(task).for_settings(values).settings.parse(anchored(values, Path.cwd()))
    specs = data.data_specs(settings)
    if not settings.data and not specs.get("unlabelled"):
        example = f"glotfit {command} {task} data.csv --out runs/first"
        raise SettingsError(f"Name the training data, as in: {example}")
    if not out:
        raise SettingsError("Name the folder for this run with --out, as in: --out runs/first")
    scores = [score.name for score in task_spec(task).scores]
    if settings.best_by not in (None, *scores):
        raise SettingsError(f"--best-by cannot be {settings.best_by!r}. Choose from {', '.join(scores)}.")
    if settings.strategy != "deepspeed" and not options.get("config"):
        settings.refuse(["zero_stage", "deepspeed_config"], "is for --strategy deepspeed")
    run = RunFolder(str(out))
    run.check_free()
    refuse_replacing_inputs(run, chain(*specs.values()), _models(settings))
    read_corpus = None
    if options.get("config") and data.came_from_memory(settings):
        read_corpus = _rows_of_config(Path(expand_home(options["config"])), settings)
    return Request(task, settings, run, overwrite is True, scratch.inputs, read_corpus)


def _rows_of_config(config: Path, settings: TrainSettings) -> Callable[[TrainSettings, Path], Corpus] | None:
    """A run's own rows stand for its data from memory, unless the settings would read or split it anew."""
    run = RunFolder(config.parent)
    if not run.exists:
        return None
    names = {*CorpusOptions.model_fields, *DATA_KEYS, "folds"} - {"model", "max_length"}
    if run_settings(run).model_dump(include=names) != settings.model_dump(include=names):
        return None
    return partial(_stored_corpus, run)


def _stored_corpus(run: RunFolder, settings: TrainSettings, workdir: Path) -> Corpus:
    corpus = data.run_corpus(run, workdir)
    return kept_apart(corpus, data.inherited_rows(corpus.task, settings), workdir)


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
