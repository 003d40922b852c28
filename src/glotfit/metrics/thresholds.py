"""Choosing the probability from which a label is given."""

from dataclasses import dataclass

import numpy as np

# A language gets its own threshold with this many rows that have the label, and as many that lack it.
LEAST_FOR_LANGUAGE = 30
# A precision counts only over this many chosen rows. A label with fewer gets no threshold of its own.
LEAST_CHOSEN = 10


def choose(probabilities: np.ndarray, truth: np.ndarray, precision: float | None) -> tuple[float, bool]:
    """The threshold with the best F1, or with the most recall at `precision`; and whether that is reached.

    Where it is not, this is the most precise threshold. Both arrays are flat, and `truth` has a true case.
    """
    cases = np.sort(probabilities)
    true_cases = np.sort(probabilities[truth])
    # Lowering a threshold past a false case helps only to choose enough cases.
    fewest = min(LEAST_CHOSEN, len(true_cases))
    candidates = np.union1d(true_cases, cases[-LEAST_CHOSEN:])[::-1]
    chosen = len(cases) - np.searchsorted(cases, candidates)
    right = len(true_cases) - np.searchsorted(true_cases, candidates)

    if precision is None:
        reached = True
        best = np.argmax(right / (chosen + len(true_cases)))
    else:
        precisions = right / chosen
        acceptable = (precisions >= precision) & (chosen >= LEAST_CHOSEN)
        reached = bool(acceptable.any())
        if not reached:
            most_precise = precisions[chosen >= fewest].max()
            acceptable = (precisions >= min(precision, most_precise)) & (chosen >= fewest)
        best = np.argmax(np.where(acceptable, right, -1))

    # Halfway to the next case, so that rounding on other hardware does not move these rows across it.
    left_out = len(cases) - chosen[best]
    next_lower = cases[left_out - 1] if left_out else 0
    return float(candidates[best] + next_lower) / 2, reached


@dataclass(frozen=True)
class Outcome:
    """What a model's decisions achieve, for one label or summed over several."""

    right: int
    chosen: int
    wanted: int

    @property
    def precision(self) -> float | None:
        return self.right / self.chosen if self.chosen else None

    @property
    def recall(self) -> float | None:
        return self.right / self.wanted if self.wanted else None

    @property
    def f1(self) -> float | None:
        involved = self.chosen + self.wanted
        return 2 * self.right / involved if involved else None

    def to_json(self) -> dict[str, float | None]:
        return {"chosen": self.chosen, "precision": self.precision, "recall": self.recall, "f1": self.f1}


def outcomes(chosen: np.ndarray, truth: np.ndarray) -> list[Outcome]:
    """Each label's outcome. Both arrays are [rows, labels]."""
    counts = np.column_stack([(chosen & truth).sum(0), chosen.sum(0), truth.sum(0)])
    return [Outcome(*row) for row in counts.tolist()]


def pooled(parts: list[Outcome]) -> Outcome:
    """The outcome of several labels together."""
    return Outcome(
        right=sum(part.right for part in parts),
        chosen=sum(part.chosen for part in parts),
        wanted=sum(part.wanted for part in parts),
    )
