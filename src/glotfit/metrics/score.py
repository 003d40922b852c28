"""What a score is called, which way is better, and how it is printed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_WORST = -1e300  # JSON has no infinity


@dataclass(frozen=True)
class Score:
    name: str  # its key in metrics.json, and what `--best-by` takes
    title: str  # in the middle of a sentence
    lower_is_better: bool = False
    decimals: int = 3

    def signed(self, scores: Mapping[str, Any]) -> float:
        """This score among `scores`, signed so that more is better. An undefined one is the worst."""
        value = scores.get(self.name)
        if value is None or not math.isfinite(value):
            return _WORST
        return -float(value) if self.lower_is_better else float(value)

    def format(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        return f"{value:{sign}.{self.decimals}f}"


LOSS = Score("loss", "loss", lower_is_better=True)
