"""Logging a run's steps and evaluations: to log.jsonl, and to TensorBoard and Weights & Biases.

The last two get settings and numbers, never the user's texts.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from glotfit.errors import first_line, missing_extra
from glotfit.events import Began, Evaluated, Event, Notice, Notify, Saving, Stepped
from glotfit.storage import disk


class Log:
    """log.jsonl: one line for each logged step and each evaluation."""

    def __init__(self, path: Path, every: int) -> None:
        self.path = path
        self.every = every

    def show(self, event: Event) -> None:
        match event:
            case Began():
                self._rewind(event)
            case Stepped() if event.step % self.every == 0 or event.step == event.horizon:
                record = {"event": "step", **asdict(event)}
                if event.compilations is None:
                    del record["compilations"]
                self._append(record)
            case Evaluated():
                # There may be thousands of labels, and no curve is drawn of them.
                scores = {key: value for key, value in event.scores.items() if key != "by_label"}
                self._append({"event": "evaluation", "step": event.step, "best": event.best, "valid": scores})
            case Saving():
                with disk.writing(self.path):
                    disk.sync(self.path)

    def _append(self, record: dict[str, Any]) -> None:
        with disk.writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def _rewind(self, began: Began) -> None:
        """Drop what was logged after the checkpoint that training goes on from: it will happen again."""
        kept = 0
        with disk.writing(self.path), self.path.open("a+b") as file:
            file.seek(0)
            for line in file:
                try:
                    record = json.loads(line)
                    last = began.evaluated_step if record["event"] == "evaluation" else began.step
                    if record["step"] > last or not line.endswith(b"\n"):
                        break
                except (ValueError, KeyError, TypeError):  # a line that a crash cut short
                    break
                kept += len(line)
            os.ftruncate(file.fileno(), kept)


@dataclass(frozen=True)
class TrackedRun:
    folder: Path
    name: str
    identity: str  # the same in every resume, so that the curve goes on
    file_suffix: str  # tells this run's TensorBoard files from those of others
    settings: dict[str, Any]


class Tracker(Protocol):
    def log(self, step: int, values: dict[str, float]) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, run: TrackedRun, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Hides what was logged after the checkpoint: those steps are taken again.
        self._writer = SummaryWriter(
            str(run.folder / "tensorboard"), purge_step=step + 1, filename_suffix=run.file_suffix
        )
        self.flush = self._writer.flush
        self.close = self._writer.close

    def log(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)


class WeightsAndBiases:
    def __init__(self, run: TrackedRun, step: int) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "glotfit"),
            name=os.environ.get("WANDB_NAME", run.name),
            id=run.identity,
            resume="allow",
            dir=run.folder,
            config=run.settings,
            # The console shows the user's texts.
            settings=wandb.Settings(console="off", silent=True, save_code=False, disable_git=True),
        )
        self.close = self._wandb.finish

    def log(self, step: int, values: dict[str, float]) -> None:
        self._wandb.log(values, step=step)

    def flush(self) -> None:
        """Its own process writes as it goes."""


_KINDS: dict[str, Callable[[TrackedRun, int], Tracker]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}


def check_trackers(names: list[Any]) -> None:
    for name in names:
        missing_extra(name, f"--track {name}")


def _values(event: Stepped | Evaluated) -> dict[str, float]:
    if isinstance(event, Stepped):
        values = {
            f"train/{name}": getattr(event, name) for name in ("loss", "lr", "grad_norm", "compilations")
        }
        values["train/tokens_per_second"] = event.tokens / max(event.seconds, 1e-9)
    else:
        groups = {"valid": event.scores["overall"]}
        groups |= {f"valid_{lang}": scores for lang, scores in event.scores["by_lang"].items()}
        values = {f"{group}/{name}": v for group, scores in groups.items() for name, v in scores.items()}
    return {name: value for name, value in values.items() if value is not None and not name.endswith("/rows")}


class Trackers:
    """One that fails is dropped with a warning, and training goes on."""

    def __init__(self, names: list[Any], run: TrackedRun, every: int, notify: Notify) -> None:
        self.names = names
        self.run = run
        self.every = every
        self.notify = notify
        self._open: dict[str, Tracker] = {}

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._open.pop(name, None)
            reason = first_line(error)
            self.notify(Notice(f"{name} failed, and training goes on without it: {reason}", warning=True))

    def show(self, event: Event) -> None:
        if isinstance(event, Began):
            for name in self.names:
                with self._guarded(name):
                    self._open[name] = _KINDS[name](self.run, event.step)
        for name, tracker in list(self._open.items()):
            with self._guarded(name):
                if isinstance(event, Evaluated) or (
                    isinstance(event, Stepped) and event.step % self.every == 0
                ):
                    tracker.log(event.step, _values(event))
                elif isinstance(event, Saving):
                    tracker.flush()

    def close(self) -> None:
        for name, tracker in list(self._open.items()):
            with self._guarded(name):
                tracker.close()
