"""log.jsonl: one line for each logged step and each evaluation."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from glotfit.events import Began, Evaluated, Event, Saving, Stepped
from glotfit.runs import disk


class Log:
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
                self._append(
                    {"event": "evaluation", "step": event.step, "best": event.best, "valid": event.scores}
                )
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
