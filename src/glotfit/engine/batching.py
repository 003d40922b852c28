"""Dividing a global batch among processes and micro-batches.

`tokens` is always each row's length, and `budget` the most tokens in one forward pass. In a `padded` pass,
every row costs as much as the longest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glotfit.plan import Plan

SHORTEST = 16
SURVEYED_STEPS = 2000


@dataclass(frozen=True)
class MicroBatch:
    """The rows of one forward pass."""

    positions: np.ndarray  # within the global batch
    filler: bool = False  # it has no weight, and only keeps this process's passes in step with the others'
    real_rows: int | None = None  # with static shapes: how many of the positions have weight


def by_length(tokens: Sequence[int], budget: int, padded: bool) -> list[np.ndarray]:
    """Batches of positions for inference, longest first, so that too little memory shows at once."""
    lengths = np.asarray(tokens, dtype=np.int64)
    return _cut(np.argsort(-lengths, kind="stable"), lengths, budget, padded)


def shard(tokens: np.ndarray, rank: int, processes: int) -> np.ndarray:
    """The positions that one process takes. Dealing from the longest evens out the work."""
    return np.argsort(-tokens, kind="stable")[rank::processes]


def divide(
    tokens: np.ndarray, budget: int, padded: bool, rank: int = 0, processes: int = 1
) -> list[MicroBatch]:
    """This process's micro-batches. Every process gets the same number of them."""
    shards = [shard(tokens, other_rank, processes) for other_rank in range(processes)]
    cuts = [_cut_evenly(positions, tokens, budget, padded) for positions in shards]
    micro_batches = [MicroBatch(positions) for positions in cuts[rank]]
    # A filler borrows another process's shortest row, so it cannot disturb this one's hidden state.
    busiest = max(cuts, key=len)
    filler = MicroBatch(busiest[-1][-1:], filler=True)
    return micro_batches + [filler] * (len(busiest) - len(micro_batches))


def _cut_evenly(positions: np.ndarray, tokens: np.ndarray, budget: int, padded: bool) -> list[np.ndarray]:
    """A small remainder would multiply matrices slowly, so the budget is lowered until there is none."""
    total = int(tokens[positions].sum())
    if total > budget and not padded:
        passes = math.ceil(total / budget)
        even_share = math.ceil(total / passes)
        budget = min(budget, even_share + int(tokens.max()))
    return _cut(positions, tokens, budget, padded)


def _cut(positions: np.ndarray, tokens: np.ndarray, budget: int, padded: bool) -> list[np.ndarray]:
    """Cut `positions`, which are ordered longest first, wherever the budget would be passed."""
    if len(positions) == 0:
        return []
    starts = [0]
    used = 0
    for index, position in enumerate(positions):
        longest = positions[starts[-1]]
        cost = tokens[longest] if padded else tokens[position]
        if index > 0 and used + cost > budget:
            starts.append(index)
            used = tokens[position]
        else:
            used += cost
    return np.split(positions, starts[1:])


# Static shapes, for a device that compiles a program for each: a few lengths, each with one row count.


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
