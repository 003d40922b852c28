"""`--folds`: before a run's own training, the same training once without each fold, which it then scores."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from glotfit.commands.training.stages import EarlierStage
from glotfit.config.train import StopOptions
from glotfit.engine import checkpoints
from glotfit.engine.learner import Learner
from glotfit.engine.memory import holding_weights
from glotfit.engine.task import Folds, Task
from glotfit.predictor import Evaluation
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder


class CrossValidation(EarlierStage):
    """Of each fold's training, only the outputs for its held-out rows are kept."""

    def __init__(
        self,
        run: RunFolder,
        task: Task,
        folds: Folds,
        learner: Learner,
        screen: Screen,
        upload: Callable[[], None],
    ) -> None:
        super().__init__(run, task, learner, screen, upload)
        self.folds = folds
        # Outputs count only for the stop that they were trained to, which `resume` may change.
        self.stop = json.dumps(learner.settings.model_dump(include=set(StopOptions.model_fields)))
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
            outputs = self.group.first(self._stored_outputs(folder))
            if outputs is None:
                self.screen.say(f"Fold {fold + 1} of {self.folds.count}.")
                self.task.plan = self.folds.plan(fold)
                with holding_weights():
                    self.learner.restart(start | self.folds.starting_weights(fold))
                outputs = self._train_and_score(fold, folder)
            if self.group.leads:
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
