"""What a run says as it goes. The screen and the log consume these; nothing calls back into the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from glotfit.metrics.score import Score


@dataclass(frozen=True)
class Notice:
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Began:
    """Training starts, or goes on after `step` steps."""

    step: int
    evaluated_step: int
    horizon: int | None  # unknown until a run with only a time limit has been timed


@dataclass(frozen=True)
class Stepped:
    step: int
    horizon: int
    epoch: int  # from 1
    loss: float
    lr: float
    grad_norm: float | None  # None where fp16 overflowed and the step was skipped
    tokens: int
    seconds: float
    compilations: int | None = None  # so far, on XLA


@dataclass(frozen=True)
class Evaluated:
    step: int
    scores: dict[str, Any]
    best_by: Score
    best: bool
    samples: list[dict[str, str]]


@dataclass(frozen=True)
class Saving:
    """A checkpoint of `step` is about to be written; what consumers have recorded must last as long."""

    step: int


@dataclass(frozen=True)
class Saved:
    """The checkpoint of `step` is whole on the disk."""

    step: int


Event = Notice | Began | Stepped | Evaluated | Saving | Saved
Notify = Callable[[Notice], None]
