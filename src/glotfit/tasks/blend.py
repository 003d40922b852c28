"""What every task's blend is: several models that read the same rows, and a weighted sum of their outputs.

A blend's model folder holds each member's in a subfolder. This module does not import torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.data import Row
from glotfit.data.findings import listed
from glotfit.errors import RunError
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo, find_model_info, read_model_info
from glotfit.tasks import task_spec

# The standard deviation of the prior on a weight's logarithm. It keeps a fit to few rows near equal weights.
_WEIGHT_SPREAD = 0.7
_MOST_LOG_WEIGHT = 8


class MemberOutputs(ABC):
    """What each member makes of some labelled rows. It scores any weights without running a model again."""

    @abstractmethod
    def loss(self, weights: np.ndarray) -> float:
        """The negative log likelihood of the answers, summed over the rows."""

    @abstractmethod
    def evaluation(self, weights: np.ndarray) -> Evaluation:
        """What a blend with these weights scores."""

    def fitted_weights(self, count: int) -> np.ndarray:
        """The most probable weights, with a sum of 1.

        The fit leaves their sum free, or members that are all too confident would favour the least sure one.
        """
        from scipy.optimize import minimize

        def objective(log_weights: np.ndarray) -> float:
            prior_loss = ((log_weights / _WEIGHT_SPREAD) ** 2).sum() / 2
            return float(self.loss(np.exp(log_weights) / count) + prior_loss)

        bounds = [(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT)] * count
        best = minimize(objective, np.zeros(count), method="L-BFGS-B", bounds=bounds, tol=1e-6).x
        return np.asarray(np.exp(best) / np.exp(best).sum())


class Blend(Predictor):
    """Mixed into a task's predictor. It can score stored outputs at once, and answers once it has `members`.

    Its `backend` is that of its first member, which also gives a text's vector where one is needed.
    """

    def __init__(self, info: ModelInfo, member_infos: Sequence[ModelInfo]) -> None:
        self.weights = np.array([member.weight for member in info.members])
        self.members: list[Any] = []
        self._executors: Sequence[Executor] = ()

    def attach(self, members: list[Any], executors: Sequence[Executor] = ()) -> None:
        """Give it its members' predictors. Each may have its own executor, with its precision and shapes."""
        self.members = members
        self._executors = executors
        self.backend = members[0].backend

    def runners(self, executor: Executor) -> list[tuple[Any, Executor]]:
        """Each member with its own executor, or else with this one."""
        return list(zip(self.members, self._executors or repeat(executor), strict=False))

    @staticmethod
    @abstractmethod
    def describe(names: Sequence[str], infos: Sequence[ModelInfo]) -> dict[str, Any]:
        """The task's keys in glotfit.json, for a blend of these models. It refuses any that do not fit."""

    @abstractmethod
    def member_outputs(
        self, rows: list[Row], stored: list[list[Record | None]], running: "Running"
    ) -> MemberOutputs:
        """`stored` is, for each member, what `find_records` gave. Members are open only within `running`."""

    def find_records(self, member: int, rows: list[Row], records: list[Record]) -> list[Record | None]:
        """For each row, the record of the member's run that can stand in for running it."""
        return [None] * len(rows)

    def finish(self, run: RunFolder, metrics: dict[str, Any]) -> None:
        """As `Task.postprocess`: change the new run, whose predictions are written, and its `metrics`."""


Running = Callable[[], AbstractContextManager[Executor]]


def new_blend(folder: Path, info: ModelInfo) -> Blend:
    """The blend in a model folder, with no member open yet."""
    blend_class = task_spec(info.task).blend
    assert blend_class is not None
    return blend_class()(info, [read_model_info(member) for member in info.member_folders(folder)])


def single_models(predictor: Predictor) -> Iterator[Any]:
    """The predictor itself, or all those in a blend. A member may be a blend too."""
    if not isinstance(predictor, Blend):
        yield predictor
        return
    for member in predictor.members:
        yield from single_models(member)


def student_source(folder: Path) -> Path | None:
    """The first transformer in a blend, which its student is made of. None if there is none, or no blend."""
    info = find_model_info(folder)
    for member in info.member_folders(folder) if info else []:
        if found := member if (member / "config.json").is_file() else student_source(member):
            return found
    return None


def require_same_labels(names: Sequence[str], labels: Sequence[Sequence[str]]) -> None:
    """Their order may differ."""
    for name, own in zip(names, labels, strict=True):
        only_first = [label for label in labels[0] if label not in own]
        only_own = [label for label in own if label not in labels[0]]
        differences = [
            f"only {run} has {listed(only)}"
            for run, only in ((names[0], only_first), (name, only_own))
            if only
        ]
        if differences:
            raise RunError(
                f"The members of a blend need the same labels, but {', and '.join(differences)}.\n"
                "Blend runs that were trained on the same classes."
            )
