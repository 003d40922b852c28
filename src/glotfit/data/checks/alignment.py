"""Finds where parallel lines stop matching. Long sentences have long translations, so lengths suffice."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_OFFSETS = (1, -1, 2, -2, 3, -3)
_MIN_ROWS = 12
# Evidence is a log-likelihood ratio. Aligned text stays below a third of this, even over millions of lines.
_MIN_EVIDENCE = 20.0
_CLIP = 2.5


class Slip(NamedTuple):
    start: int  # The first row that seems to be out of step, counted from 0.
    offset: int  # Its translation is this many rows further down.


def find_slip(source_lengths: ArrayLike, target_lengths: ArrayLike) -> Slip | None:
    """The start of the stretch in which lengths match far better a row or so apart than side by side."""
    source = np.log(np.asarray(source_lengths, np.float32) + 5)
    target = np.log(np.asarray(target_lengths, np.float32) + 5)
    if min(len(source), len(target)) < _MIN_ROWS:
        return None
    shift = np.median(target) - np.median(source)

    def misfit(offset: int) -> np.ndarray:
        return np.abs(np.roll(target, -offset) - source - shift)

    level = misfit(0)
    unrelated = np.mean(misfit(len(source) // 2 + 1)) + 1e-3
    found = []
    for offset in _OFFSETS:
        # For true pairs the misfit is about a third of that of unrelated lines.
        gain = np.clip(2 * (level - misfit(offset)) / unrelated, -_CLIP, _CLIP) - 0.25
        total = np.concatenate([[0], np.cumsum(gain, dtype=np.float64)])
        rise = total - np.minimum.accumulate(total)
        end = int(rise.argmax())
        if rise[end] >= _MIN_EVIDENCE:
            found.append(Slip(end - int(total[: end + 1][::-1].argmin()), offset))
    return min(found, default=None)
