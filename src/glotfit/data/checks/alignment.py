"""Finds where parallel lines stop matching. Long sentences have long translations, so lengths suffice."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_OFFSETS = (1, -1, 2, -2, 3, -3)
_MIN_ROWS = 12
_PADDING = 5  # Characters added to each length, since the shortest lines vary the most.
# The lengths of true pairs differ about this many times less than those of unrelated lines.
_CONTRAST = 2.5
_COST_PER_ROW = 0.15  # Keeps a stretch from growing over rows that fit either way.
_MIN_EVIDENCE = 4.0  # A log-likelihood ratio, on top of the log of the number of places that were tried.


class Slip(NamedTuple):
    start: int  # The first row that seems to be out of step, counted from 0.
    offset: int  # Its translation is this many rows further down.


def find_slip(source_lengths: ArrayLike, target_lengths: ArrayLike) -> Slip | None:
    """The start of the stretch in which lengths match far better a row or so apart than side by side."""
    source = np.log(np.asarray(source_lengths, np.float32) + _PADDING)
    target = np.log(np.asarray(target_lengths, np.float32) + _PADDING)
    if len(source) < _MIN_ROWS:
        return None
    source += np.median(target) - np.median(source)

    def misfit(offset: int) -> np.ndarray:
        return np.abs(np.roll(target, -offset) - source)

    aligned = misfit(0)
    unrelated = misfit(7)
    scale = float(unrelated.mean()) + 1e-3
    found = []
    for offset in _OFFSETS:
        shifted = misfit(offset)
        gains = np.clip((aligned - shifted) / scale, -1.5, 1.5)  # [rows]; no single row decides
        start, end = _best_stretch(gains - _COST_PER_ROW)
        # Among many stretches some fit by chance, so this one must beat unrelated neighbours decisively.
        chance = min(aligned[start:end].sum(), unrelated[start:end].sum()) + 1e-6
        relative_misfit = shifted[start:end].sum() / chance
        evidence = (end - start) * (np.log(_CONTRAST) - (_CONTRAST - 1) * relative_misfit)
        if evidence >= _MIN_EVIDENCE + np.log(len(source)):
            found.append(Slip(start, offset))
    return min(found, default=None)


def _best_stretch(gains: np.ndarray) -> tuple[int, int]:
    """The start and end of the run with the largest sum."""
    total = np.concatenate([[0], np.cumsum(gains, dtype=np.float64)])
    end = int((total - np.minimum.accumulate(total)).argmax())
    length = int(total[: end + 1][::-1].argmin())
    return end - length, end
