"""Choosing the probability from which a label is given."""

import numpy as np

# A language gets its own threshold with this many rows that have the label, and as many that lack it.
LEAST_FOR_LANGUAGE = 30
# A precision is believed only over this many chosen rows, or all the label's rows if it has fewer.
LEAST_CHOSEN = 10


def choose(chances: np.ndarray, truth: np.ndarray, precision: float | None) -> tuple[float, bool]:
    """The threshold with the best F1, or with the most recall at `precision`; and whether that is reached.

    Where it is not, this is the most precise threshold. `truth` needs a true row.
    """
    values, places = np.unique(-chances, return_inverse=True)
    values, chosen, right = -values, np.bincount(places).cumsum(), np.bincount(places, truth).cumsum()
    if precision is None:
        best, reached = int(np.argmax(right / (chosen + truth.sum()))), True
    else:
        shares = np.where(chosen >= min(LEAST_CHOSEN, truth.sum()), right / chosen, -1)
        reached = bool(shares.max() >= precision)
        best = int(np.argmax(np.where(shares >= min(precision, shares.max()), right, -1)))
    # Halfway to the next row, so that rounding on other hardware does not move these rows across it.
    return float(values[best] + (values[best + 1] if best + 1 < len(values) else 0)) / 2, reached


def outcome(chosen: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    right, given, wanted = int((chosen & truth).sum()), int(chosen.sum()), int(truth.sum())
    return {
        "chosen": given,
        "precision": right / given if given else None,
        "recall": right / wanted if wanted else None,
        "f1": 2 * right / (given + wanted) if given + wanted else None,
    }
