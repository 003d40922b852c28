"""Progress and messages on standard error: a bar on a terminal, plain lines elsewhere."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from glotfit.events import Began, Evaluated, Event, Notice, Stepped
from glotfit.metrics.score import LOSS
from glotfit.progress import Phase, watched
from glotfit.terminal import printable

LINE_SECONDS = 15
# A phase is first shown after this long, and then this often.
PHASE_DELAY_SECONDS = 3.0
PHASE_LINE_SECONDS = 5.0
SAMPLE_CHARACTERS = 300


class _Console(Console):
    """Where messages cannot be written, as after `2>&1 | head`, the work goes on without them."""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:
            if not self.stderr:
                raise  # a result, which must not be lost in silence
            self.quiet = True

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would end the process


def plain_console(stderr: bool = False, quiet: bool = False) -> Console:
    """A console that never reads the user's text as markup."""
    console = _Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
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

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Show the progress of each phase within the block that lasts more than a few seconds."""
        phases: list[Phase] = []
        ended = threading.Event()
        # A thread, so that a phase is shown even while one long call holds up the work.
        watcher = threading.Thread(target=self._watch, args=(phases, ended), daemon=True)
        watcher.start()
        try:
            with watched(phases):
                yield
        finally:
            ended.set()
            watcher.join()

    def _watch(self, phases: list[Phase], ended: threading.Event) -> None:
        next_line = 0.0
        while not ended.wait(PHASE_DELAY_SECONDS / 6):
            now = time.monotonic()
            slow = [phase for phase in list(phases) if now - phase.began >= PHASE_DELAY_SECONDS]
            if slow and now >= next_line:
                seconds = now - slow[-1].began
                self.console.print(printable(slow[-1].status(seconds)), style="dim")
                # Lines thin out, so that a phase of hours does not fill the screen.
                next_line = now + min(max(PHASE_LINE_SECONDS, seconds / 4), 300)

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
        speed = sum(step.tokens for step in self._recent) / seconds
        left = timedelta(seconds=round(max(0, event.horizon - event.step) * seconds / len(self._recent)))
        status = f"epoch {event.epoch}  loss {loss:.4f}  {speed:,.0f} tokens/s  {left} left"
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
