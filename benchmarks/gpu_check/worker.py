"""The process that the checks run in. A failed kernel can spoil it, so a new one follows every failure."""

import gc
import multiprocessing
import os
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

KILLED = 137  # the status of a worker that ends itself on purpose
_FELL_BACK = "failed its check"
_LOG_TAIL = 3000

Outcome = dict[str, Any]


class Failed(Exception):
    """A check ran, and its result is wrong."""

    def __init__(self, reason: str, figures: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.figures = figures or {}


class Worker:
    def __init__(self, device: str, small: bool, scratch: Path) -> None:
        self._settings = (device, small, scratch)
        self._log = scratch / "worker.log"
        self._process: Any = None

    def call(self, method: str, arguments: tuple[str, ...], seconds: float) -> Outcome:
        """Run a method of `Checks`. The outcome has a "status": passed, failed, killed or unfinished."""
        self._log.write_text("")
        if self._process is None:
            self._start()
        outcome: Outcome = {"status": "unfinished", "reason": f"it took more than {seconds:.0f} seconds"}
        try:
            self._pipe.send((method, arguments))
            if self._pipe.poll(seconds):
                outcome = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            status = "killed" if self._process.exitcode == KILLED else "failed"
            outcome = {"status": status, "reason": f"its process ended with status {self._process.exitcode}"}

        log = self._log.read_text(encoding="utf-8", errors="replace")
        if outcome["status"] == "passed" and _FELL_BACK in " ".join(log.split()):
            outcome |= {"status": "failed", "reason": "the run fell back from its fastest path"}
        if outcome["status"] != "passed":
            outcome["log"] = log[-_LOG_TAIL:]
            self.close()
        return outcome

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._log, self._settings))
        self._process.start()
        theirs.close()


def _serve(pipe: Connection, log: Path, settings: tuple[str, bool, Path]) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    from benchmarks.gpu_check.checks import Checks

    checks = Checks(*settings)
    while True:
        method, arguments = pipe.recv()
        try:
            outcome = {"status": "passed", **getattr(checks, method)(*arguments)}
        except Failed as error:
            outcome = {"status": "failed", "reason": str(error), **error.figures}
        except Exception as error:
            outcome = {"status": "failed", "reason": repr(error), "traceback": traceback.format_exc()}
        gc.collect()  # the next check is to have all of the device's memory
        sys.stdout.flush()
        sys.stderr.flush()
        pipe.send(outcome)
