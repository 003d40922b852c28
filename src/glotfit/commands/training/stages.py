"""Trainings that come before a run's own, and of which only some outputs are kept."""

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.engine import checkpoints
from glotfit.engine.learner import Learner
from glotfit.engine.loop import Loop
from glotfit.engine.memory import holding_weights
from glotfit.engine.task import Task
from glotfit.events import Saved
from glotfit.metrics.score import LOSS, Score
from glotfit.predictor import Evaluation
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder


class EarlierStage(ABC):
    """It borrows the run's task and learner, so texts are tokenized and pass the frozen layers once.

    A training has checkpoints of its own until it is done. Every process calls these methods, and the first
    one writes.
    """

    def __init__(
        self, run: RunFolder, task: Task, learner: Learner, screen: Screen, upload: Callable[[], None]
    ) -> None:
        self.run = run
        self.task = task
        self.learner = learner
        self.screen = screen
        self.upload = upload
        self.group = learner.runtime.group
        self.loop: Loop | None = None  # of the training that is under way

    @property
    @abstractmethod
    def name(self) -> str:
        """Of the training that is under way, such as "fold 2"."""

    @abstractmethod
    def complete(self) -> None:
        """Do what is not yet done. The learner is then as it was at the start."""

    def _train(
        self, folder: Path, validate: Callable[[], Evaluation] | None = None, best_by: Score = LOSS
    ) -> Loop:
        """Follow the task's plan to its end."""
        self.loop = Loop(self.task, self.learner, folder, validate, best_by)
        with self.screen.training():
            for event in self.loop.run():
                if self.group.leads:
                    self.screen.show(event)
                    if isinstance(event, Saved):
                        self.upload()
        return self.loop

    def _store(self, folder: Path, arrays: dict[str, Any]) -> None:
        """Keep what the training in this folder has given."""
        if self.group.leads:
            with disk.new_file(folder.with_suffix(".npz"), binary=True) as file:
                np.savez(file, **arrays)
            self.upload()

    def _stored(self, folder: Path) -> dict[str, np.ndarray]:
        """Empty if that training is yet to be done. Doing it also mends a damaged file."""
        try:
            with np.load(folder.with_suffix(".npz")) as stored:
                return dict(stored)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return {}


class Teaching(EarlierStage):
    """`--unlabelled`: the same training on the labelled rows alone, which then labels the others."""

    name = "the teacher"

    def __init__(
        self,
        run: RunFolder,
        task: Task,
        learner: Learner,
        screen: Screen,
        upload: Callable[[], None],
        own_loop: Loop,
    ) -> None:
        """The teacher is validated as the run's `own_loop` is."""
        super().__init__(run, task, learner, screen, upload)
        self.own_loop = own_loop

    def complete(self) -> None:
        self_training = self.task.self_training
        assert self_training is not None
        # The unlabelled rows are a fold of their own: a model learns without them, and then predicts them.
        folder = self.run.checkpoints / "fold-0"
        outputs = self.group.first(self._stored(folder))
        if not outputs:
            self.screen.say("Training the teacher, on the labelled rows alone.")
            start = self.learner.snapshot()
            self.task.plan = self_training.teacher_plan()
            loop = self._train(folder, self.own_loop.validate, self.own_loop.best_by)
            with self.learner.using_weights(loop.kept):
                outputs = self_training.teacher_outputs()
            self._store(folder, outputs)
            self.loop = None
            with holding_weights():
                self.learner.restart(start)
        if self.group.leads:
            checkpoints.discard(folder)
        self.screen.say("The teacher has labelled the unlabelled texts. Training the model on all rows.")
        self.task.plan = self_training.student_plan(outputs)
