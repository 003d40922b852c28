"""Long work outside the training loop, such as reading and scoring: its progress, and where it may pause."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(eq=False)
class Phase:
    title: str  # such as "Reading train.csv"
    total: int | None = None
    unit: str = "rows"
    done: int = 0
    began: float = field(default_factory=time.monotonic)

    def advance(self, count: int = 1) -> None:
        self.done += count

    def status(self, seconds: float) -> str:
        """One line on how far it has come after so many seconds."""
        if not self.done:
            return f"{self.title} ({seconds:.0f} s so far)"
        if not self.total:
            return f"{self.title}: {self.done:,} {self.unit} in {seconds:.0f} s"
        left = timedelta(seconds=round(seconds * max(0, self.total - self.done) / self.done))
        return f"{self.title}: {self.done:,} of {self.total:,} {self.unit}, {left} left"


# The phases under way, outermost first. A screen that wants to show them reads the list from time to time.
_under_way: ContextVar[list[Phase] | None] = ContextVar("phases", default=None)


@contextmanager
def watched(phases: list[Phase]) -> Iterator[None]:
    """Keep `phases` current with what this thread does within the block."""
    token = _under_way.set(phases)
    try:
        yield
    finally:
        _under_way.reset(token)


@contextmanager
def phase(title: str, total: int | None = None, unit: str = "rows") -> Iterator[Phase]:
    """A piece of work that is shown if it lasts more than a few seconds. Advancing it is optional."""
    current = Phase(title, total, unit)
    phases = _under_way.get()
    if phases is None:
        yield current
        return
    phases.append(current)
    try:
        yield current
    finally:
        phases.remove(current)


def track(items: Iterable[Item], title: str, total: int | None = None, unit: str = "rows") -> Iterator[Item]:
    """The items, as a phase that counts them."""
    with phase(title, total, unit) as current:
        for item in items:
            yield item
            current.done += 1


_on_pause: ContextVar[Callable[[], None] | None] = ContextVar("on_pause", default=None)


@contextmanager
def on_pause(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` at each `pause` of this thread within the block."""
    token = _on_pause.set(action)
    try:
        yield
    finally:
        _on_pause.reset(token)


def pause() -> None:
    """Call it between the steps of long work, with no lock held. Only in a server does it do anything.

    There the same model may answer other requests before this returns, and it raises to end unwanted work.
    """
    if action := _on_pause.get():
        action()
