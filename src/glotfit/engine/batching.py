"""Dividing a global batch among processes and micro-batches.

`tokens` is always each row's length, and `budget` the most tokens in one forward pass. In a `padded` pass,
every row costs as much as the longest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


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


def share(tokens: np.ndarray, rank: int, processes: int) -> np.ndarray:
    """The positions that one process takes. Dealing from the longest evens out the work."""
    return np.argsort(-tokens, kind="stable")[rank::processes]


def divide(
    tokens: np.ndarray, budget: int, padded: bool, rank: int = 0, processes: int = 1
) -> list[MicroBatch]:
    """This process's micro-batches. Every process gets the same number of them."""
    shares = [share(tokens, other_rank, processes) for other_rank in range(processes)]
    cuts = [_cut_evenly(positions, tokens, budget, padded) for positions in shares]
    micro_batches = [MicroBatch(positions) for positions in cuts[rank]]
    # A filler borrows another process's shortest row, so it cannot disturb this one's carried state.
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
