"""Trainings that come before a run's own, and of which only some outputs are kept."""

import json
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.train import StopOptions
from glotfit.engine import checkpoints
from glotfit.engine.loop import Loop
from glotfit.engine.memory import holding_weights
from glotfit.engine.task import Folds, SelfTraining
from glotfit.events import Saved
from glotfit.metrics.score import LOSS, Score
from glotfit.predictor import Evaluation
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.storage import disk


class EarlierStage(ABC):
    """It borrows the run's task and learner, so texts are tokenized and pass the frozen layers once.

    A training has checkpoints of its own until it is done. Every process calls these methods, and the first
    one writes.
    """

    def __init__(self, run: RunFolder, own_loop: Loop, screen: Screen, upload: Callable[[], None]) -> None:
        self.run = run
        self.own_loop = own_loop
        self.task = own_loop.task
        self.learner = own_loop.learner
        self.group = own_loop.runtime.group
        self.screen = screen
        self.upload = upload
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
                if self.group.is_main_process:
                    self.screen.show(event)
                    if isinstance(event, Saved):
                        self.upload()
        return self.loop

    def _store(self, folder: Path, arrays: dict[str, Any]) -> None:
        """Keep what the training in this folder has given."""
        if self.group.is_main_process:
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


class CrossValidation(EarlierStage):
    """`--folds`: the same training once without each fold. Only its outputs for that fold's rows are kept."""

    def __init__(
        self, run: RunFolder, own_loop: Loop, screen: Screen, upload: Callable[[], None], folds: Folds
    ) -> None:
        super().__init__(run, own_loop, screen, upload)
        self.folds = folds
        # Outputs count only for the stop that they were trained to, which `resume` may change.
        self.stop = json.dumps(self.learner.settings.model_dump(include=set(StopOptions.model_fields)))
        self.outputs: list[np.ndarray] = []  # of the folds that are done

    @property
    def name(self) -> str:
        return f"fold {len(self.outputs) + 1}"

    def complete(self) -> None:
        """Find the outputs of every fold. The task and the learner are then as they were at the start."""
        whole_plan = self.task.plan
        start = self.learner.snapshot()
        for fold in range(self.folds.count):
            folder = self.run.checkpoints / f"fold-{fold + 1}"
            outputs = self.group.broadcast(self._stored_outputs(folder))
            if outputs is None:
                self.screen.say(f"Fold {fold + 1} of {self.folds.count}.")
                self.task.plan = self.folds.plan(fold)
                with holding_weights():
                    self.learner.restart(start | self.folds.starting_weights(fold))
                outputs = self._train_and_score(fold, folder)
            if self.group.is_main_process:
                checkpoints.discard(folder)
            self.outputs.append(outputs)

        self.screen.say("The folds are done. Training the model on all rows.")
        self.loop = None
        self.task.plan = whole_plan
        with holding_weights():
            self.learner.restart(start)

    def evaluation(self) -> Evaluation:
        """Of all training rows, each by the model that did not learn from it."""
        return self.folds.evaluation(self.outputs)

    def _train_and_score(self, fold: int, folder: Path) -> np.ndarray:
        # No validation: rows that chose the best step would no longer judge it fairly.
        self._train(folder)
        with self.learner.using_weights():
            outputs = self.folds.outputs(fold)
        self._store(folder, {"outputs": outputs, "stop": self.stop})
        return outputs

    def _stored_outputs(self, folder: Path) -> np.ndarray | None:
        """None if the fold is yet to be trained."""
        stored = self._stored(folder)
        return stored.get("outputs") if stored.get("stop") == self.stop else None


class Teaching(EarlierStage):
    """`--unlabelled`: the same training on the labelled rows alone, which then labels the others."""

    name = "the teacher"

    def __init__(
        self,
        run: RunFolder,
        own_loop: Loop,
        screen: Screen,
        upload: Callable[[], None],
        self_training: SelfTraining,
    ) -> None:
        super().__init__(run, own_loop, screen, upload)
        self.self_training = self_training

    def complete(self) -> None:
        # The unlabelled rows are a fold of their own: a model learns without them, and then predicts them.
        folder = self.run.checkpoints / "fold-0"
        outputs = self.group.broadcast(self._stored(folder))
        if not outputs:
            self.screen.say("Training the teacher, on the labelled rows alone.")
            start = self.learner.snapshot()
            self.task.plan = self.self_training.teacher_plan()
            loop = self._train(folder, self.own_loop.validate, self.own_loop.best_by)
            with self.learner.using_weights(loop.kept):
                outputs = self.self_training.teacher_outputs()
            self._store(folder, outputs)
            self.loop = None
            with holding_weights():
                self.learner.restart(start)
        if self.group.is_main_process:
            checkpoints.discard(folder)
        self.screen.say("The teacher has labelled the unlabelled texts. Training the model on all rows.")
        self.task.plan = self.self_training.student_plan(outputs)
