"""The run folder: where each file lies, who may write, and what state the run is in."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from glotfit.config.files import read_config
from glotfit.config.train import TrainSettings
from glotfit.errors import RunError
from glotfit.runs import disk
from glotfit.runs.remote import Remote, is_url
from glotfit.tasks import task_spec
from glotfit.tasks.spec import TaskSpec

FORMAT_VERSION = 1
# In a model folder: what glotfit needs beyond the ecosystem's own files.
MODEL_NOTES = "glotfit.json"


def check_format(record: Any, where: Path) -> None:
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise RunError(f"{where} was not written by glotfit, or is damaged: it has no format version.")
    if record["format_version"] > FORMAT_VERSION:
        raise RunError(
            f"{where} has format {record['format_version']}, and this glotfit reads up to {FORMAT_VERSION}.\n"
            "Upgrade glotfit to open it. Nothing was changed."
        )


def read_notes(model_folder: Path, needed: bool = False) -> dict[str, Any]:
    """glotfit's notes on a model, which are empty for one that glotfit did not save."""
    path = model_folder / MODEL_NOTES
    if not path.is_file():
        if needed:
            raise RunError(f"{model_folder} has lost its {MODEL_NOTES}. Restore it from a copy.")
        return {}
    notes: dict[str, Any] = disk.read_json(path)
    check_format(notes, path)
    return notes


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.remote = Remote(path) if isinstance(path, str) and is_url(path) else None
        self.path = self.remote.mirror if self.remote else Path(path).expanduser()
        self.name = self.remote.url if self.remote else str(self.path)  # as the user knows it
        self.config = self.path / "config.toml"
        self.record = self.path / "run.json"
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.start = self.checkpoints / "start"  # the starting model; checkpoints hold what differs from it
        self.baseline = self.checkpoints / "baseline.json"
        self.log = self.path / "log.jsonl"
        self.metrics = self.path / "metrics.json"
        self.predictions = self.path / "predictions"
        self.samples = self.predictions / "samples.jsonl"
        self.report = self.path / "report.html"
        self.inputs = self.path / "inputs"

    def __str__(self) -> str:
        return self.name

    def pull(self) -> None:
        if self.remote:
            self.remote.pull()

    def push(self) -> None:
        if self.remote:
            self.remote.push()

    def readable(self) -> "RunFolder":
        """This run, or for a remote one a current local copy of its results."""
        if not self.remote:
            return self
        copy = RunFolder(self.remote.results())
        copy.name = self.name
        return copy

    @property
    def exists(self) -> bool:
        return self.record.is_file()

    @property
    def finished(self) -> bool:
        return self.metrics.is_file()

    @property
    def resume_command(self) -> str:
        return f"glotfit resume {shlex.quote(self.name)}"

    def read_record(self) -> dict[str, Any]:
        if not self.exists:
            problem = "has no run.json" if self.path.exists() else "does not exist"
            raise RunError(f"{self} {problem}. Give the folder that `glotfit train --out` made.")
        record: dict[str, Any] = disk.read_json(self.record)
        check_format(record, self.record)
        return record

    def read_settings(self) -> TrainSettings:
        values = read_config(self.config)
        return task_spec(values.pop("task", None)).settings.parse(values, f"{self.config}: ")

    def read_task(self) -> TaskSpec:
        return task_spec(self.read_record()["task"])

    def read_metrics(self) -> dict[str, Any]:
        return dict(disk.read_json(self.metrics))

    def model_folder(self) -> Path:
        """The trained model. `self.path` may also be a `model/` folder that was copied out of its run."""
        if self.remote:
            return self.readable().model_folder()
        if (self.path / MODEL_NOTES).is_file():
            return self.path
        self.read_record()
        if not self.model.is_dir():
            raise RunError(f"{self} has no trained model yet. Finish it with: {self.resume_command}")
        return self.model

    def results(self) -> list[Path]:
        """What training writes. `metrics.json` is first, so that a half-cleared run is not finished."""
        return [
            self.metrics,
            self.report,
            self.checkpoints,
            self.model,
            self.predictions,
            self.log,
            self.config,
        ]

    def check_free(self) -> None:
        """Refuse a folder that is no run but has files under a run's names: they are the user's."""
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"{self.path} is a file. Give --out a folder.")
        taken = [] if self.exists else [path.name for path in self.results() if path.exists()]
        if taken:
            raise RunError(
                f"{self.path} is not a glotfit run, but holds {', '.join(taken)}, "
                "which a run would replace.\nChoose another --out."
            )

    def clear(self) -> None:
        with disk.writing(self.path):
            for path in (*self.results(), self.path / "tensorboard") if self.exists else ():
                disk.remove(path)
        self.push()  # the old checkpoints must be gone before a new run's files arrive

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when the process dies, however it dies."""
        lock, is_new = filelock.FileLock(self.path / ".lock", blocking=False), not self.path.exists()
        with disk.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunError(
                    f"Another process is training in {self}. Wait for it, stop it, or choose another --out."
                ) from None
        try:
            yield
        finally:
            lock.release()
            if not self.exists:  # refused before it began: leave nothing behind
                with suppress(OSError):
                    Path(lock.lock_file).unlink(missing_ok=True)
                    if is_new:
                        self.path.rmdir()
