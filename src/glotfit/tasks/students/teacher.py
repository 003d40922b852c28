"""The model that a student learns from. It is opened only if something must be asked of it."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.commands import ModelOptions
from glotfit.config.students import StudentSettings
from glotfit.data import Split
from glotfit.data.rows.cache import Chunks, TokenCache
from glotfit.engine.process import private_random_state
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import Scores
from glotfit.models.backends import Executor
from glotfit.models.loading import hub
from glotfit.predictor import BLOCK_ROWS, Predictor
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import find_model_info
from glotfit.tasks.spec import TaskSpec


class Teacher:
    def __init__(self, spec: TaskSpec, settings: StudentSettings, notify: Notify) -> None:
        self.name = settings.model or ""
        self._spec = spec
        self._settings = settings
        self._notify = notify
        self._placed: Predictor | None = None

    @cached_property
    def folder(self) -> Path:
        return hub.locate(self.name, lambda text: self._notify(Notice(text)))

    def open(self) -> Any:
        """A new copy of its predictor, on the CPU."""
        plain = self._settings.plain
        with private_random_state():
            if info := find_model_info(self.folder):
                return self._spec.task_class().open(self.folder, info, plain)
            assert self._spec.pretrained is not None  # every task that has students has one
            options = ModelOptions.parse({"label_names": self._settings.label_names})
            return self._spec.pretrained().open(self.folder, options, plain)

    def on(self, executor: Executor) -> Any:
        """Its predictor, ready to run on the executor's device until `release`."""
        if self._placed is None:
            self._placed = self.open()
            self._placed.network.to(executor.layout.device).eval()
        return self._placed

    def release(self) -> None:
        self._placed = None

    def cached(self, key: object, build: Callable[[], Chunks], executor: Executor) -> Chunks:
        """What `build` asks of the teacher, which a further student of it then need not ask again."""
        if executor.processes > 1:  # they must all take part in `build`, whatever their own caches hold
            yield from build()
            return
        files = sorted(path for path in self.folder.rglob("*") if path.suffix in (".safetensors", ".bin"))
        weights = [(os.path.realpath(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        cache = TokenCache(self.folder)
        arrays = cache.arrays([weights, self._settings.precision == "fp32", key], build)
        if cache.reused:
            self._notify(Notice("Reusing the teacher's outputs from the cache."))
        for name, array in arrays.items():
            for start in range(0, len(array), BLOCK_ROWS):
                yield {name: np.asarray(array[start : start + BLOCK_ROWS])}

    def run(self) -> RunFolder | None:
        """Its run, if it has one that is finished."""
        if find_model_info(self.folder) is None:
            return None
        run = RunFolder(self.name).readable()
        return run if run.exists and run.finished else None

    def was_scored_on(self, split: str, rows: Split) -> bool:
        """Whether these are the rows of its own "valid" or "test" split."""
        run = self.run()
        summary = run.read_record().data.get(split) if run else None
        return summary is not None and summary.fingerprint == rows.fingerprint

    def stored_scores(self, split: str, rows: Split) -> Scores | None:
        """Its run's scores on these rows, if it has any.

        They save time, and are the only fair ones for validation rows that a refit went on to learn from.
        """
        run = self.run()
        if run is None or not self.was_scored_on(split, rows):
            return None
        scores: Scores | None = run.read_metrics().get(split)
        return scores if scores and scores.get("by") == self._settings.by else None
