"""Batch plans: which examples each step sees, as a pure function of the seed and the step.

Global batches are formed here and divided among processes later, so a run's position is one integer.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Batch:
    """The rows of one optimizer step, over all processes."""

    epoch: int  # from 0
    index: int  # of the step within its epoch, from 0
    rows: np.ndarray  # [rows] positions of examples, or of streams
    tokens: np.ndarray  # [rows] tokens in each, without padding


class Plan(ABC):
    """The batch of every step of a run."""

    # Steps between evaluations and checkpoints when the user names none and an epoch is too long.
    interval: int | None = None
    longest_row: int  # in tokens
    # After this many steps the batches hold the validation rows too, which can then judge no longer.
    refit_step: int | None = None
    # Whether it has such rows. The loop may then begin the refit sooner, by setting `refit_step`.
    can_refit = False

    @abstractmethod
    def steps_in(self, epoch: int) -> int:
        """How many steps this epoch has."""

    @abstractmethod
    def locate(self, step: int) -> tuple[int, int]:
        """The epoch, and the index within it, of the step that follows `step` finished steps."""

    @abstractmethod
    def batch(self, step: int) -> Batch:
        """The batch of the step that follows `step` finished steps."""


class ExamplePlan(Plan):
    """Random batches of independent examples. `tokens` is each example's length.

    With `groups`, which gives each example's group, an epoch is a fresh sample of the data's size. A
    group's share of it is its size to the `power`: 1 keeps the proportions, and 0 makes the groups equal.
    """

    def __init__(
        self,
        tokens: np.ndarray,
        batch_size: int,
        seed: int,
        groups: np.ndarray | None = None,
        power: float = 0.0,
    ) -> None:
        self.tokens = tokens
        self.batch_size = batch_size
        self.seed = seed
        self.groups = groups
        self.power = power
        self.longest_row = int(tokens.max())
        self._latest_order: dict[int, np.ndarray] = {}  # of one epoch, by its number

    def steps_in(self, epoch: int) -> int:
        return math.ceil(len(self.tokens) / self.batch_size)

    def locate(self, step: int) -> tuple[int, int]:
        return divmod(step, self.steps_in(0))

    def batch(self, step: int) -> Batch:
        epoch, index = self.locate(step)
        if epoch not in self._latest_order:
            self._latest_order = {epoch: self.order(epoch)}
        start = index * self.batch_size
        rows = self._latest_order[epoch][start : start + self.batch_size]
        return Batch(epoch, index, rows, self.tokens[rows].astype(np.int64))

    def order(self, epoch: int) -> np.ndarray:
        """The positions of the examples, in the order in which this epoch sees them."""
        random = np.random.default_rng([self.seed, epoch])
        if self.groups is None:
            return random.permutation(len(self.tokens))

        _, sizes = np.unique(self.groups, return_counts=True)
        rows_by_group = np.split(np.argsort(self.groups, kind="stable"), np.cumsum(sizes)[:-1])
        # Rounding the running total, and not each quota, makes the quotas add up to the data's size.
        running_weights = np.cumsum(sizes.astype(float) ** self.power)
        running_quotas = np.rint(running_weights / running_weights[-1] * len(self.tokens)).astype(int)
        quotas = np.diff(running_quotas, prepend=0)

        drawn = []
        for rows, quota in zip(rows_by_group, quotas, strict=True):
            # Cycling through a shuffled group repeats a row only after all the others have been used.
            drawn.append(np.resize(random.permutation(rows), quota))
        return random.permutation(np.concatenate(drawn))


class RefitPlan(ExamplePlan):
    """The first `judged_epochs` see only the first `training_rows`. Later ones see the held-out rows too.

    An epoch keeps its size. So that the held-out rows catch up, each comes twice, in place of others.
    Without `judged_epochs`, the refit begins only when the loop says so, which may be within an epoch.
    """

    can_refit = True

    def __init__(
        self,
        tokens: np.ndarray,
        batch_size: int,
        seed: int,
        groups: np.ndarray | None,
        training_rows: int,
        judged_epochs: int | None,
    ) -> None:
        super().__init__(tokens, batch_size, seed, groups)
        judged_groups = None if groups is None else groups[:training_rows]
        self.judged = ExamplePlan(tokens[:training_rows], batch_size, seed, judged_groups)
        self.refit_step = judged_epochs * self.steps_in(0) if judged_epochs else None

    def steps_in(self, epoch: int) -> int:
        return self.judged.steps_in(epoch)

    def batch(self, step: int) -> Batch:
        is_judged = self.refit_step is None or step < self.refit_step
        return self.judged.batch(step) if is_judged else super().batch(step)

    def order(self, epoch: int) -> np.ndarray:
        training = self.judged.order(epoch)
        if self.refit_step is None or (epoch + 1) * self.steps_in(0) <= self.refit_step:
            return training
        size = len(training)
        if self.groups is not None:
            return super().order(epoch)[:size]  # the groups' shares decide how often a row comes
        held_out = np.arange(size, len(self.tokens))
        twice = np.tile(held_out, 2)[: max(len(held_out), size // 2)]
        rows = np.concatenate([twice, training])[:size]
        return np.random.default_rng([self.seed, epoch, 1]).permutation(rows)


class PartPlan(ExamplePlan):
    """The plan that `whole` would be if it had only the examples at `positions`, which keep their numbers."""

    def __init__(self, whole: ExamplePlan, positions: np.ndarray) -> None:
        super().__init__(whole.tokens, whole.batch_size, whole.seed)
        groups = None if whole.groups is None else whole.groups[positions]
        self.part = ExamplePlan(whole.tokens[positions], whole.batch_size, whole.seed, groups, whole.power)
        self.positions = positions

    def steps_in(self, epoch: int) -> int:
        return self.part.steps_in(epoch)

    def order(self, epoch: int) -> np.ndarray:
        return self.positions[self.part.order(epoch)]


class StreamPlan(Plan):
    """Truncated back-propagation over `streams` contiguous parts of a text, each `stream_length` tokens.

    The sequence length doubles each epoch from `length` until it reaches `longest`.
    """

    def __init__(self, streams: int, stream_length: int, length: int, longest: int) -> None:
        self.streams = streams
        self.stream_length = stream_length
        self.first_length = length
        self.longest_row = max(length, longest)

    def length_in(self, epoch: int) -> int:
        """The sequence length of this epoch."""
        doublings = min(epoch, 32)  # more than any length needs, and it keeps the number small
        return min(self.first_length << doublings, self.longest_row)

    def steps_in(self, epoch: int) -> int:
        return math.ceil(self.stream_length / self.length_in(epoch))

    def locate(self, step: int) -> tuple[int, int]:
        epoch = 0
        while self.length_in(epoch) < self.longest_row and step >= self.steps_in(epoch):
            step -= self.steps_in(epoch)
            epoch += 1
        # From here on, all epochs have the same number of steps.
        further_epochs, index = divmod(step, self.steps_in(epoch))
        return epoch + further_epochs, index

    def batch(self, step: int) -> Batch:
        epoch, index = self.locate(step)
        length = self.length_in(epoch)
        tokens_left = self.stream_length - index * length
        tokens = np.full(self.streams, min(length, tokens_left))
        return Batch(epoch, index, np.arange(self.streams), tokens)
