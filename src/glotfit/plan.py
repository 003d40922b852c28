"""Batch plans: which examples each step sees, as a pure function of the seed and the step.

Global batches are formed here and divided among processes later, so a run's position is one integer.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Batch:
    epoch: int  # from 0
    index: int  # of the step within its epoch, from 0
    rows: np.ndarray  # examples, or lanes
    tokens: np.ndarray  # real tokens of each row


class Plan(ABC):
    # Steps between evaluations and checkpoints when the user names none and an epoch is too long.
    interval: int | None = None
    longest_row: int  # in tokens

    @abstractmethod
    def steps_in(self, epoch: int) -> int: ...

    @abstractmethod
    def locate(self, step: int) -> tuple[int, int]:
        """The epoch, and the index within it, of the step that follows `step` finished steps."""

    @abstractmethod
    def batch(self, step: int) -> Batch: ...


class ExamplePlan(Plan):
    """Random batches of independent examples.

    With `groups`, each epoch is a fresh sample of the data's size, in which a group's share is
    its size to the `power`: 1 keeps the proportions, 0 makes the groups equal.
    """

    def __init__(
        self,
        tokens: np.ndarray,
        batch_size: int,
        seed: int,
        groups: np.ndarray | None = None,
        power: float = 0.0,
    ) -> None:
        self.tokens, self.batch_size, self.seed = tokens, batch_size, seed
        self.groups, self.power, self.longest_row = groups, power, int(tokens.max())
        self._drawn: tuple[int, np.ndarray] | None = None

    def steps_in(self, epoch: int) -> int:
        return math.ceil(len(self.tokens) / self.batch_size)

    def locate(self, step: int) -> tuple[int, int]:
        return divmod(step, self.steps_in(0))

    def batch(self, step: int) -> Batch:
        epoch, index = self.locate(step)
        if self._drawn is None or self._drawn[0] != epoch:
            self._drawn = epoch, self.order(epoch)
        rows = self._drawn[1][index * self.batch_size : (index + 1) * self.batch_size]
        return Batch(epoch, index, rows, self.tokens[rows].astype(np.int64))

    def order(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, epoch])
        if self.groups is None:
            return random.permutation(len(self.tokens))
        _, sizes = np.unique(self.groups, return_counts=True)
        members = np.split(np.argsort(self.groups, kind="stable"), np.cumsum(sizes)[:-1])
        shares = np.cumsum(sizes.astype(float) ** self.power)
        quotas = np.diff(np.rint(shares / shares[-1] * len(self.tokens)).astype(int), prepend=0)
        # Cycling through a shuffled group repeats a row only after all the others have been used.
        drawn = [
            np.resize(random.permutation(rows), quota) for rows, quota in zip(members, quotas, strict=True)
        ]
        return random.permutation(np.concatenate(drawn))


class LanePlan(Plan):
    """Truncated back-propagation: `lanes` contiguous streams, each `lane_length` tokens long.

    The sequence length doubles each epoch from `length` until it reaches `longest`.
    """

    def __init__(self, lanes: int, lane_length: int, length: int, longest: int) -> None:
        self.lanes, self.lane_length = lanes, lane_length
        self.length, self.longest_row = length, max(length, longest)

    def length_in(self, epoch: int) -> int:
        return min(self.length << min(epoch, 32), self.longest_row)

    def steps_in(self, epoch: int) -> int:
        return math.ceil(self.lane_length / self.length_in(epoch))

    def locate(self, step: int) -> tuple[int, int]:
        epoch = 0
        while self.length_in(epoch) < self.longest_row and step >= self.steps_in(epoch):
            step -= self.steps_in(epoch)
            epoch += 1
        more, index = divmod(step, self.steps_in(epoch))
        return epoch + more, index

    def batch(self, step: int) -> Batch:
        epoch, index = self.locate(step)
        length = self.length_in(epoch)
        tokens = min(length, self.lane_length - index * length)
        return Batch(epoch, index, np.arange(self.lanes), np.full(self.lanes, tokens))
