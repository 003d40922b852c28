"""`--processes`: starting local workers, and ending them all when one ends."""

import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from glotfit.engine.distributed.group import RENDEZVOUS, launched
from glotfit.engine.process import Signals
from glotfit.engine.threads import usable_cores
from glotfit.engine.tuning import brief_spinning
from glotfit.errors import Interrupted, PeerLost, RunError, SettingsError

# After one worker has failed, the others get this long to say why.
GRACE_SECONDS = 3


def workers_to_start(processes: int | None, needs_group: bool = False) -> int:
    """0 if this process does the work itself. A back end that `needs_group` gets a worker even alone."""
    if not launched():
        if processes is not None and processes > 1:
            return processes
        return 1 if needs_group else 0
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
        outcomes = [_read_outcome(folder, rank) for rank in range(count)]
    if any(status != 0 for status in statuses):
        raise _cause(statuses, outcomes, signals.received)
    return outcomes[0]


def _start(folder: Path, rank: int, count: int) -> "subprocess.Popen[bytes]":
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    place_in_group = {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        RENDEZVOUS: f"file://{folder / 'rendezvous'}",
    }
    with brief_spinning():
        environment = defaults | dict(os.environ) | place_in_group
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "glotfit.engine.distributed.worker", str(folder)],
        env=environment,
        stdin=subprocess.PIPE,  # it carries signals, and its closing tells the worker that this process died
        bufsize=0,
        # So that a Ctrl-C reaches it once, through this process. Windows has process groups, and no sessions.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _wait(workers: "list[subprocess.Popen[bytes]]", signals: Signals) -> None:
    """Until all have ended, or one has failed and the others have had their time. Signals are passed on."""
    passed_on = 0
    deadline = math.inf
    while time.monotonic() < deadline:
        statuses = [worker.poll() for worker in workers]
        if None not in statuses:
            return
        if any(status not in (None, 0) for status in statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        if signals.received != passed_on:
            passed_on = signals.received
            for worker in workers:
                _pass_on(passed_on, worker)
        time.sleep(0.05)


def _pass_on(signal_number: int, worker: "subprocess.Popen[bytes]") -> None:
    """Windows cannot send SIGINT to a process, and its SIGTERM kills before anything is saved."""
    assert worker.stdin is not None
    with suppress(OSError):  # it has ended
        worker.stdin.write(bytes([signal_number]))


def _read_outcome(folder: Path, rank: int) -> Any:
    """A worker's result or error. None if it ended without either."""
    file = folder / f"outcome-{rank}"
    return pickle.loads(file.read_bytes()) if file.exists() else None


def _cause(statuses: list[int | None], outcomes: list[Any], received_signal: int) -> BaseException:
    """The error that best explains why the job failed. A lost peer is only ever a consequence."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    for error in errors:
        if not isinstance(error, PeerLost):
            return error
    if received_signal:
        return Interrupted("Stopped. Repeat the command to go on.", received_signal)
    for rank, status in enumerate(statuses):
        if status is not None and status < 0:  # the number of the signal that ended it
            hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
            return RunError(
                f"Worker {rank} was ended by {signal.Signals(-status).name}{hint}.\n"
                "Nothing saved is harmed: repeat the command to go on."
            )
    has_traceback = 1 in statuses  # Python's status after an exception that nothing caught
    if errors and not has_traceback:
        return errors[0]
    return RuntimeError("A worker failed; its traceback is above.")
