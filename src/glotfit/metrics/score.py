"""What a score is called, which way is better, and how it is printed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_WORST = -1e300  # JSON has no infinity


@dataclass(frozen=True)
class Score:
    name: str  # its key in metrics.json, and what `--best-by` takes
    title: str  # in the middle of a sentence
    lower_is_better: bool = False
    decimals: int = 3
    # An export that scores this much below its run gets a warning. None leaves the score out of that check.
    noticeable: float | None = 0.01

    @property
    def heading(self) -> str:
        """The title at the start of a sentence. A name such as chrF keeps its spelling."""
        if self.title.split()[0].islower():
            return self.title[0].upper() + self.title[1:]
        return self.title

    def signed(self, scores: Mapping[str, Any]) -> float:
        """This score among `scores`, signed so that more is better. An undefined one is the worst."""
        value = scores.get(self.name)
        if value is None or not math.isfinite(value):
            return _WORST
        return self.gain(float(value))

    def gain(self, difference: float) -> float:
        """A difference between two values of this score, signed so that an improvement is positive."""
        return -difference if self.lower_is_better else difference

    def format(self, value: float | None, sign: str = "") -> str:
        """The value as tables show it. With `sign="+"`, a positive one has its sign too."""
        if value is None:
            return "-"
        return f"{value:{sign}.{self.decimals}f}"


LOSS = Score("loss", "loss", lower_is_better=True, noticeable=None)


def defined_scores(scores: Iterable[Score], values: Mapping[str, Any]) -> list[Score]:
    """Those of `scores` that have a value in `values`."""
    return [score for score in scores if values.get(score.name) is not None]


def format_share(value: float | None) -> str:
    """A number from 0 to 1, such as a precision or a threshold."""
    return "-" if value is None else f"{value:.3f}"
