"""A model's files: finding them, opening them and saving them.

What the user types for RUN may be a run, an export, an ordinary model's folder, or a name on the hub.
"""

import difflib
import glob
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from glotfit.config.commands import ModelOptions
from glotfit.errors import ModelError, RunError, SettingsError
from glotfit.models.loading import hub
from glotfit.models.loading.checksums import CHECKSUMS, checksums_of, refuse_damaged
from glotfit.predictor import Predictor
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import (
    EXPORT_INFO,
    MODEL_FORMAT,
    MODEL_INFO,
    ModelInfo,
    find_export_info,
    read_model_info,
    refuse_blend,
)
from glotfit.runs.remote import local_copy
from glotfit.storage import disk
from glotfit.storage.disk import expand_home
from glotfit.storage.urls import RemoteFolder
from glotfit.tasks import task_spec
from glotfit.tasks.pretrained import Pretrained, find_task
from glotfit.terminal import SURROGATE, printable

_CONFIG = "config.json"
# "owner/name", or one of the hub's oldest names, which have hyphens and no owner: "t5-small".
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|\w[\w.]*-[\w.-]*\w", re.ASCII)
# Where people keep their runs. From the wrong working folder, "runs/first" is still no name on the hub.
_USUAL_FOLDERS = ("runs", "run", "models", "model", "out", "output", "outputs", "checkpoints", "tmp")
_LONGEST_HUB_NAME = 193

Say = Callable[[str], None]


@dataclass(frozen=True)
class FoundModel:
    """A model whose files are on this machine, and have not been loaded."""

    name: str  # as the user gave it
    folder: Path
    task: str
    options: ModelOptions
    pretrained: Pretrained | None = None  # the task's opener, if glotfit did not save this model
    export: ModelInfo | None = None  # its record, if this is an export for another engine than torch

    @property
    def is_blend(self) -> bool:
        return not self.pretrained and not self.export and bool(read_model_info(self.folder).members)

    def open_standalone(self, threads: int) -> tuple[Predictor, ModelInfo] | None:
        """The model, if it is one that runs without torch."""
        if self.pretrained or self.is_blend:
            return None
        info = self.export or read_model_info(self.folder)
        refuse_damaged(self.folder, info)
        standalone = task_spec(self.task).standalone
        if standalone and (predictor := standalone()(self.folder, info, threads)):
            return predictor, info
        return None

    def open(self, plain: bool) -> tuple[Predictor, ModelInfo]:
        """The model on torch. `plain` asks for the library's own forward pass."""
        if self.export:
            raise ModelError(
                f"{self.name} is an export for {self.export.export_format}, which cannot be used here.\n"
                "Give the run that it was made from."
            )
        if self.pretrained is None:
            return open_model(self.folder, plain)
        predictor = self.pretrained.open(self.folder, self.options, plain)
        if self.options.label_names and predictor.labels is None:
            raise SettingsError(f"--label-names is for classifiers, and this is a {self.task} model.")
        # A folder's card must not show where the user keeps it.
        name = str(Path(expand_home(self.name)).absolute()) if _exists(self.name) else self.name
        info = ModelInfo(
            format_version=MODEL_FORMAT,
            task=self.task,
            columns=self.pretrained.columns(predictor),
            base=hub.origin(name, self.folder) | {hub.UNCHANGED: True},
        )
        return predictor, info


def find_model(run: str | os.PathLike[str], options: ModelOptions, say: Say) -> FoundModel:
    """Download the model if it is elsewhere, and find its task. Nothing is written into its folder."""
    if options.task is not None:
        task_spec(options.task)  # an unknown name stops the command before any download
    name = os.fsdecode(run)
    on_hub = isinstance(run, str) and _is_hub_name(run)
    folder = _small_files_from_hub(name, say) if on_hub else _folder(RunFolder(run))
    _require_utf8(folder)

    pretrained = None
    export = find_export_info(folder)
    if export or (folder / MODEL_INFO).is_file():
        task = _stored_task(name, export or read_model_info(folder), options)
    else:
        task, pretrained = find_task(name, folder, options.task)
    if on_hub:
        folder = hub.locate(name, lambda text: None)  # only now that the weights are known to be of use
    return FoundModel(name, folder, task, options, pretrained, export)


def open_model(folder: Path, plain: bool) -> tuple[Predictor, ModelInfo]:
    """What `save_model` wrote, on torch. `plain` asks for the library's own forward pass."""
    refuse_blend(folder)
    info = read_model_info(folder)
    refuse_damaged(folder, info)
    return task_spec(info.task).task_class().open(folder, info, plain), info


def save_model(predictor: Predictor, folder: Path, about: ModelInfo, editable: bool = True) -> None:
    """Of `about`, the task, the base model and what it says of the data are kept. The predictor adds keys.

    Unless it is `editable`, its configuration files get checksums too.
    """
    from glotfit.report.card import model_card  # it imports the hub's client, which predicting does without

    with disk.new_folder(folder) as partial:
        kept = about.model_dump(include={"task", "columns", "languages", "base"}, exclude_unset=True)
        values = {"format_version": MODEL_FORMAT, **kept, **predictor.save(partial)}
        values[CHECKSUMS] = checksums_of(partial, editable)
        (partial / MODEL_INFO).write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")
        reporter = task_spec(about.task).reporter()
        card = model_card(ModelInfo.parse(values), predictor.snippet(), reporter=reporter)
        (partial / "README.md").write_text(card, encoding="utf-8", errors="backslashreplace", newline="\n")


def _exists(name: str) -> bool:
    return os.path.lexists(expand_home(name))


def _is_hub_name(name: str) -> bool:
    """False for all that may be a mistyped path, so that such a name never leaves this machine."""
    if len(name) > _LONGEST_HUB_NAME or not _HUB_NAME.fullmatch(name):
        return False
    first = name.partition("/")[0]
    if first.lower() in _USUAL_FOLDERS or _exists(first):
        return False
    here = glob.glob("*")  # noqa: PTH207 - it finds nothing in a working folder that is gone or unreadable
    nearest = difflib.get_close_matches(first, here, cutoff=0.75)
    return not any(RunFolder(near + name.removeprefix(first)).exists for near in nearest)


def _small_files_from_hub(name: str, say: Say) -> Path:
    say(f"Getting {name} from the hub or its cache.")
    try:
        return hub.locate(name, lambda text: None, weights=False)
    except ModelError as error:
        raise RunError(
            f"{name} does not exist. Give the folder that `glotfit train --out` made, "
            f"or a model's name on the hub.\n{error}"
        ) from None


def _folder(run: RunFolder) -> Path:
    """The model of a run, an export, or a model folder of any origin.

    A model is ordinary if glotfit did not save it: it has a config.json and no glotfit.json.
    """
    if run.remote:
        store = RemoteFolder(run.name)
        with store.reaching("read"):
            is_ordinary = store.exists(_CONFIG) and not store.exists(MODEL_INFO)
            is_ordinary = is_ordinary and not store.exists(run.record.name)
            is_export = store.exists(EXPORT_INFO) and not store.exists(MODEL_INFO)
        if is_ordinary or is_export:
            return local_copy(run.name)
    elif not run.exists and find_export_info(run.path):
        return run.path.absolute()
    elif os.path.isfile(run.path / _CONFIG) and not run.exists:  # noqa: PTH113 - the name may be too long
        is_ordinary = not (run.path / MODEL_INFO).exists() and not _is_model_of_run(run.path)
        if is_ordinary:
            return run.path.absolute()
    folder = run.model_folder().absolute()
    read_model_info(folder)  # a run's model that has lost this file is damaged, and not an ordinary one
    return folder


def _is_model_of_run(folder: Path) -> bool:
    run = RunFolder(folder.absolute().parent)
    return run.exists and folder.absolute() == run.model


def _require_utf8(folder: Path) -> None:
    if SURROGATE.search(str(folder)):
        raise RunError(
            f"The path {printable(str(folder))} is not UTF-8, so the weights cannot be opened. Rename it."
        )


def _stored_task(name: str, info: ModelInfo, options: ModelOptions) -> str:
    task = info.task
    if options.task not in (None, task):
        raise SettingsError(f"{name} is a {task} model, so --task cannot be {options.task}. Leave it out.")
    if options.label_names:
        raise SettingsError(
            f"--label-names is for a model that glotfit did not save, and {name} has its own. Leave it out."
        )
    return task
