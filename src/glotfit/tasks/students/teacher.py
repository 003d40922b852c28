"""The model that a student learns from, in `distill` and in `train embed --teacher`."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.train import TrainSettings
from glotfit.data import Split
from glotfit.data.rows.cache import Chunks, TokenCache
from glotfit.engine.process import private_random_state
from glotfit.engine.task import TaskInputs
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import Scores
from glotfit.models.backends import Executor
from glotfit.models.loading import hub
from glotfit.predictor import BLOCK_ROWS, Predictor
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import find_model_info
from glotfit.tasks.blend import new_blend, single_models


class Teacher:
    """It is found and opened only if something must be asked of it, so a run resumes without it."""

    def __init__(
        self, name: str, open_folder: Callable[[Path], Predictor], settings: TrainSettings, notify: Notify
    ) -> None:
        """`name` is a run, a folder or a model on the hub. `settings` are the student's."""
        self.name = name
        self._open_folder = open_folder
        self._settings = settings
        self._notify = notify

    @cached_property
    def folder(self) -> Path:
        return hub.locate(self.name, lambda text: self._notify(Notice(text)))

    def open(self) -> Any:
        """A new copy of its predictor, on the CPU."""
        with private_random_state():
            return self._open(self.folder)

    def _open(self, folder: Path) -> Predictor:
        info = find_model_info(folder)
        if info is None or not info.members:
            return self._open_folder(folder)
        blend = new_blend(folder, info)
        blend.attach([self._open(member) for member in info.member_folders(folder)])
        return blend

    def on(self, executor: Executor) -> Any:
        """A new copy that is ready to run on the executor's device."""
        predictor = self.open()
        for model in single_models(predictor):
            model.torch_backend.network.to(executor.layout.device).eval()
        return predictor

    def ask_once(
        self, ask: Callable[[Any], Chunks], task_inputs: TaskInputs, cache_key: str | None = None
    ) -> dict[str, np.ndarray]:
        """The arrays that `ask` gets from its predictor. The run keeps them, so they are asked for once.

        With a `cache_key`, which must name all that is asked, other runs share them too.
        """
        executor = task_inputs.executor

        def build() -> Chunks:
            return ask(self.on(executor))

        if cache_key is None:
            return task_inputs.keep("teacher", build)
        return task_inputs.keep("teacher", lambda: self.cached(cache_key, build, executor))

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

    def stored_scores(self, split: str, rows: Split) -> Scores | None:
        """Its run's scores on these rows, if it has any.

        They save time, and are the only fair ones for validation rows that a refit went on to learn from.
        """
        run = self.run()
        if run is None:
            return None
        summary = run.read_record().data.get(split)
        if summary is None or summary.fingerprint != rows.fingerprint:
            return None
        scores: Scores | None = run.read_metrics().get(split)
        return scores if scores and scores.get("by") == self._settings.by else None
