"""`--processes`: starting local workers, and ending them all when one ends."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from glotfit.engine.distributed.group import RENDEZVOUS, launched
from glotfit.engine.hardware import usable_cores
from glotfit.engine.process import Signals
from glotfit.errors import Interrupted, PeerLost, RunError, SettingsError

# After one worker has failed, the others get this long to say why.
GRACE_SECONDS = 3


def workers_to_start(processes: int | None, needs_group: bool = False) -> int:
    """0 if this process does the work itself."""
    if not launched():
        return processes or 1 if needs_group or (processes or 1) > 1 else 0
    if processes not in (None, int(os.environ["WORLD_SIZE"])):
        raise SettingsError(
            f"--processes is {processes}, but the launcher started {os.environ['WORLD_SIZE']}. Leave it out."
        )
    return 0


def in_workers(count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in each of `count` new processes, and return the first one's result."""
    signals = Signals()
    workers: list[subprocess.Popen[bytes]] = []
    # The folder is private, and only our own workers read or write its pickles.
    with tempfile.TemporaryDirectory(prefix="glotfit-") as name, signals.deferred():
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((function, arguments)))
        try:
            for rank in range(count):
                workers.append(_start(folder, rank, count))
            _wait(workers, signals)
            statuses = [worker.poll() for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
        files = [folder / f"outcome-{rank}" for rank in range(count)]
        outcomes = [pickle.loads(file.read_bytes()) if file.exists() else None for file in files]
    if any(status != 0 for status in statuses):
        raise _cause(statuses, outcomes, signals.received)
    return outcomes[0]


def _start(folder: Path, rank: int, count: int) -> "subprocess.Popen[bytes]":
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "glotfit.engine.distributed.worker", str(folder)],
        env=defaults
        | dict(os.environ)
        | {name: str(value) for name, value in place.items()}
        | {RENDEZVOUS: f"file://{folder / 'rendezvous'}"},
        stdin=subprocess.PIPE,  # it closes when this process dies, and the worker then ends
        start_new_session=True,  # so that a Ctrl-C reaches it once, through this process
    )


def _wait(workers: "list[subprocess.Popen[bytes]]", signals: Signals) -> None:
    passed_on, deadline = 0, float("inf")
    while None in (statuses := [worker.poll() for worker in workers]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        if signals.received != passed_on:
            passed_on = signals.received
            for worker in workers:
                worker.send_signal(passed_on)
        time.sleep(0.05)


def _cause(statuses: list[int | None], outcomes: list[Any], received: int) -> BaseException:
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if own := [error for error in errors if not isinstance(error, PeerLost)]:
        return own[0]
    if received:
        return Interrupted("Stopped. Repeat the command to go on.", received)
    for rank, status in enumerate(statuses):
        if status and status < 0:
            hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
            return RunError(
                f"Worker {rank} was ended by {signal.Signals(-status).name}{hint}.\n"
                "Nothing saved is harmed: repeat the command to go on."
            )
    return (
        errors[0]
        if 1 not in statuses and errors
        else RuntimeError("A worker failed; its traceback is above.")
    )
