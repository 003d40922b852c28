"""Static shapes, for a device that compiles a program for each: a few widths, each with one row count."""

from dataclasses import dataclass, replace

import numpy as np

from glotfit.engine.batching import Piece
from glotfit.plan import Plan

NARROWEST = 16
SURVEYED_STEPS = 2000


def bucket_widths(longest: int) -> tuple[int, ...]:
    """Doubling up to the length limit, beyond which the model may have no positions."""
    doubling = (NARROWEST << power for power in range(longest.bit_length()))
    return (*(width for width in doubling if width < longest), longest)


@dataclass(frozen=True)
class Buckets:
    widths: tuple[int, ...]
    budget: int  # padded tokens in a micro-batch, on each device
    most_rows: int
    devices: int = 1

    def width_for(self, length: int) -> int:
        return next(width for width in self.widths if width >= length)

    def rows_for(self, width: int) -> int:
        return self.devices * max(1, min(self.budget // width, -(-self.most_rows // self.devices)))

    def cut(self, tokens: np.ndarray) -> list[Piece]:
        """Longest first. A piece that is not full repeats a row, with no weight."""
        order, pieces = np.argsort(-tokens, kind="stable"), []
        while len(order):
            size = self.rows_for(self.width_for(tokens[order[0]]))
            taken, order = order[:size], order[size:]
            pieces.append(Piece(np.pad(taken, (0, size - len(taken)), "edge"), real=len(taken)))
        return pieces

    def settled(self, plan: Plan) -> "Buckets":
        """Only the widths that the first epoch needs, so that no later one brings a new shape."""
        used = {self.width_for(plan.longest_row)}
        for step in range(min(plan.steps_in(0), SURVEYED_STEPS)):
            tokens = plan.batch(step).tokens
            used |= {self.width_for(tokens[piece.positions[0]]) for piece in self.cut(tokens)}
        return replace(self, widths=tuple(sorted(used)))
