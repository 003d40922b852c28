"""Static shapes, for a device that compiles a program for each: a few lengths, each with one row count."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glotfit.engine.batching import MicroBatch
from glotfit.plan import Plan

SHORTEST = 16
SURVEYED_STEPS = 2000


def bucket_lengths(longest: int) -> tuple[int, ...]:
    """Doubling up to the length limit, beyond which the model may have no positions."""
    lengths = []
    length = SHORTEST
    while length < longest:
        lengths.append(length)
        length *= 2
    return (*lengths, longest)


@dataclass(frozen=True)
class Buckets:
    """The shapes that a micro-batch may have."""

    lengths: tuple[int, ...]
    budget: int  # padded tokens in a micro-batch, on each device
    most_rows: int
    devices: int = 1

    def length_for(self, tokens: int) -> int:
        """The length to which a row of this many tokens is padded."""
        return next(length for length in self.lengths if length >= tokens)

    def rows_for(self, length: int) -> int:
        """The rows in a micro-batch of this length. They divide evenly among the devices."""
        rows_on_device = min(self.budget // length, math.ceil(self.most_rows / self.devices))
        return self.devices * max(1, rows_on_device)

    def cut(self, tokens: np.ndarray) -> list[MicroBatch]:
        """Longest first. A micro-batch that is not full repeats its last row, with no weight."""
        micro_batches = []
        left = np.argsort(-tokens, kind="stable")
        while len(left):
            size = self.rows_for(self.length_for(tokens[left[0]]))
            taken = left[:size]
            left = left[size:]
            positions = np.pad(taken, (0, size - len(taken)), "edge")
            micro_batches.append(MicroBatch(positions, real_rows=len(taken)))
        return micro_batches

    def settled(self, plan: Plan) -> "Buckets":
        """Only the lengths that the first epoch needs, so that no later one brings a new shape."""
        used = {self.length_for(plan.longest_row)}
        for step in range(min(plan.steps_in(0), SURVEYED_STEPS)):
            tokens = plan.batch(step).tokens
            for micro_batch in self.cut(tokens):
                used.add(self.length_for(tokens[micro_batch.positions[0]]))
        return replace(self, lengths=tuple(sorted(used)))
