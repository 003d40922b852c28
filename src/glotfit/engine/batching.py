"""Dividing a global batch among processes and micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Piece:
    positions: np.ndarray  # within the global batch
    filler: bool = False  # has no weight; only keeps this process's passes in step with the others'
    real: int | None = None  # with static shapes: how many of the positions have weight


def _cut(positions: np.ndarray, tokens: np.ndarray, budget: int, padded: bool) -> list[np.ndarray]:
    """Cut `positions`, which are ordered longest first, wherever the budget would be passed."""
    pieces, start, used = [], 0, 0
    for end, position in enumerate(positions):
        if end > start and used + tokens[positions[start] if padded else position] > budget:
            pieces.append(positions[start:end])
            start, used = end, 0
        used += tokens[positions[start] if padded else position]
    return [*pieces, positions[start:]] if len(positions) else []


def by_length(tokens: Sequence[int], budget: int, padded: bool) -> list[np.ndarray]:
    """Batches for inference, longest first, so that too little memory shows at once."""
    costs = np.asarray(tokens, dtype=np.int64)
    return _cut(np.argsort(-costs, kind="stable"), costs, budget, padded)


def share(tokens: np.ndarray, rank: int, size: int) -> np.ndarray:
    """The positions that one process takes. Dealing from the longest evens out the work."""
    return np.argsort(-tokens, kind="stable")[rank::size]


def _micro_batches(positions: np.ndarray, tokens: np.ndarray, budget: int, padded: bool) -> list[np.ndarray]:
    total = int(tokens[positions].sum())
    if total > budget and not padded:
        # Even pieces: a small remainder would multiply matrices slowly.
        budget = min(budget, math.ceil(total / math.ceil(total / budget)) + int(tokens.max()))
    return _cut(positions, tokens, budget, padded)


def divide(tokens: np.ndarray, budget: int, padded: bool, rank: int = 0, size: int = 1) -> list[Piece]:
    """This process's micro-batches. Every process gets the same number of them."""
    cuts = [_micro_batches(share(tokens, other, size), tokens, budget, padded) for other in range(size)]
    busiest = max(cuts, key=len)
    # A filler borrows another process's row, so it cannot disturb this one's carried state.
    fillers = [Piece(busiest[-1][-1:], filler=True)] * (len(busiest) - len(cuts[rank]))
    return [Piece(positions) for positions in cuts[rank]] + fillers
