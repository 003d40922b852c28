"""Progress and messages on standard error: a bar on a terminal, plain lines elsewhere."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from glotfit.events import Began, Evaluated, Event, Notice, Stepped
from glotfit.metrics.score import LOSS
from glotfit.terminal import printable

LINE_SECONDS = 15
SAMPLE_CHARACTERS = 300


def plain_console(stderr: bool = False, quiet: bool = False) -> Console:
    """A console that never reads the user's text as markup."""
    console = Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # so that a table in a log file is not squeezed
    return console


class Screen:
    def __init__(self, quiet: bool = False) -> None:
        self.console = plain_console(stderr=True, quiet=quiet)
        self._bar: Progress | None = None
        self._recent: deque[Stepped] = deque(maxlen=20)
        self._printed = -float("inf")
        self._said: set[str] = set()

    @contextmanager
    def training(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._bar:
                self._bar.stop()
            self._bar = None

    def say(self, message: str) -> None:
        self.show(Notice(message))

    def show(self, event: Event) -> None:
        match event:
            case Notice(message, warning) if message not in self._said:
                self._said.add(message)
                text = ("Warning: " if warning else "") + printable(message, keep_newlines=True)
                self.console.print(text, style="yellow" if warning else None)
            case Began(step, _, horizon) if self.console.is_terminal or self.console.is_jupyter:
                columns = BarColumn(bar_width=20), MofNCompleteColumn(), TextColumn("{task.description}")
                self._bar = Progress(*columns, console=self.console, transient=True, refresh_per_second=2)
                self._bar.add_task("starting", total=horizon, completed=step)
                self._bar.start()
            case Stepped():
                self._step(event)
            case Evaluated():
                self._evaluation(event)

    def _step(self, event: Stepped) -> None:
        self._recent.append(event)
        seconds = max(sum(step.seconds for step in self._recent), 1e-9)
        loss = sum(step.loss for step in self._recent) / len(self._recent)
        rate = sum(step.tokens for step in self._recent) / seconds
        left = timedelta(seconds=round(max(0, event.horizon - event.step) * seconds / len(self._recent)))
        status = f"epoch {event.epoch}  loss {loss:.4f}  {rate:,.0f} tokens/s  {left} left"
        if self._bar:
            self._bar.update(
                self._bar.task_ids[0], total=event.horizon, completed=event.step, description=status
            )
        elif time.monotonic() - self._printed >= LINE_SECONDS or event.step == event.horizon:
            self._printed = time.monotonic()
            self.console.print(f"step {event.step}/{event.horizon}  {status}")

    def _evaluation(self, event: Evaluated) -> None:
        overall = event.scores["overall"]
        scores = "  ".join(
            f"{score.name} {score.format(overall.get(score.name))}"
            for score in dict.fromkeys([LOSS, event.best_by])
        )
        self.console.print(
            f"step {event.step}  validation {scores}" + ("  (best so far)" if event.best else "")
        )
        for sample in event.samples:
            for name, text in sample.items():
                shown = text if len(text) <= SAMPLE_CHARACTERS else text[:SAMPLE_CHARACTERS] + "…"
                self.console.print(f"  {name:>9}: {printable(shown)}", style="dim")
