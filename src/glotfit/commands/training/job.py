"""A piece of training that is about to begin, and what it changes in the run once nothing can refuse it."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glotfit.commands.request import DATA_KEYS, anchored
from glotfit.config.files import config_text
from glotfit.config.train import TrainSettings
from glotfit.models.packed.families import ENCODERS
from glotfit.runs import disk, ownership, publishing
from glotfit.runs.folder import RunFolder


@dataclass
class Job:
    """The first process makes it, and sends it to the others."""

    # The run itself, or the successor that is to replace it.
    folder_name: str | None = None
    # Whether this command made that folder, so that a refusal must take it away again.
    is_new: bool = False
    # Settings that differ from the stored ones, and what run.json is then to list as requested.
    changes: dict[str, Any] = field(default_factory=dict)
    requested: dict[str, Any] | None = None
    # Whether a finished run is trained further.
    extends: bool = False
    # The copies of piped or in-memory data that this command added to the run.
    new_inputs: list[Path] = field(default_factory=list)

    def folder(self, run: RunFolder) -> RunFolder:
        return run.inner(self.folder_name) if self.folder_name else run

    def settings(self, run: RunFolder) -> TrainSettings:
        """What to train with. What was `auto` is chosen afresh, as the machine may have changed."""
        folder = self.folder(run)
        settings = folder.read_settings().model_copy(update=self.changes)
        requested = folder.read_record().requested if self.requested is None else self.requested
        data = anchored(settings.model_dump(include=set(DATA_KEYS)), folder.home.absolute())
        machine = {name: requested.get(name, "auto") for name in ("device", "precision")}
        plain = settings.plain or _began_before_its_fast_path(folder)
        return settings.model_copy(update=data | machine | {"plain": plain})


def _began_before_its_fast_path(folder: RunFolder) -> bool:
    """Whether a later glotfit has given the run's architecture a fast path, which the run must not take."""
    config = folder.start / "config.json"
    architecture = disk.read_json(config).get("model_type") if config.is_file() else None
    return architecture in ENCODERS and architecture not in folder.read_record().packed_encoders


def job_in(folder: RunFolder, **fields: Any) -> Job:
    return Job(None if folder.path == folder.home else folder.path.name, **fields)


def begin(run: RunFolder, job: Job) -> None:
    """Record the job. Call it once all that could refuse the command has passed."""
    folder = job.folder(run)
    _refuse_collisions(run, folder)
    record = folder.read_record().to_json()
    updates: dict[str, Any] = {}
    if job.requested is not None:
        updates["requested"] = job.requested
    if job.extends:
        # config.toml goes on describing the finished results until new ones replace them.
        updates["extension"] = job.changes
    elif job.changes:
        write_config(folder, record["task"], folder.read_settings().model_copy(update=job.changes))
    if record | updates != record:
        disk.write_json(folder.record, record | updates)
    if job.is_new:
        for successor in run.successors():
            if successor.path != folder.path:
                _discard_successor(successor)


def _refuse_collisions(run: RunFolder, folder: RunFolder) -> None:
    """Find out now, and not after hours of training, if the user's own files have the names of results."""
    splits = [split for split in folder.read_record().data if split != "train"]
    if getattr(folder.read_settings(), "folds", None):
        splits.append("valid")
    own = folder.own_files()
    start = folder.start.relative_to(folder.path).as_posix()
    model = [name.replace(start, "model", 1) for name in own if name.startswith(f"{start}/")]
    publishing.refuse_collisions(
        run.path, [*own, *model, *(f"predictions/{split}.jsonl" for split in splits)]
    )


def withdraw(run: RunFolder, job: Job) -> None:
    """After a refusal, take away a new run that has nothing to lose, so that it is in no one's way."""
    folder = job.folder(run)
    if not job.is_new or folder.has_work:
        return
    if job.folder_name:
        _discard_successor(folder)
    else:
        publishing.discard_run(folder.path)
    for path in job.new_inputs:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            run.inputs.rmdir()


def _discard_successor(successor: RunFolder) -> None:
    with disk.writing(successor.path):
        if successor.exists:
            for path in successor.home.glob(
                f"tensorboard/*{ownership.events_suffix(successor.read_record())}"
            ):
                path.unlink()
        successor.record.unlink(missing_ok=True)  # first, so that what a kill leaves is no run
        disk.remove(successor.path)


def keep_inputs(run: RunFolder, settings: TrainSettings, staged: Path) -> tuple[TrainSettings, list[Path]]:
    """Copy piped and in-memory data into the run. Gives settings that name it there, and the new files."""
    added = []
    for source in sorted(staged.iterdir()):
        target = run.inputs / source.name
        if not target.exists():  # a copy is named by its content
            with source.open("rb") as old, disk.new_file(target, binary=True) as new:
                shutil.copyfileobj(old, new)
            added.append(target)
    # They are named relative to the run, so that it can move.
    specs = settings.model_dump(include=set(DATA_KEYS))
    for home in (run.inputs.absolute(), staged):
        for key in specs:
            specs[key] = [spec.replace(f"{home}", run.inputs.name) for spec in specs[key]]
    return settings.model_copy(update=specs), added


def write_config(folder: RunFolder, task: str, settings: TrainSettings) -> None:
    with disk.new_file(folder.config) as file:
        file.write(config_text(task, settings))
