"""One of the processes that `launch.in_workers` starts."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from glotfit.errors import GlotfitError, terminate


def _follow_parent(pipe: int) -> None:
    """The parent writes the number of each signal that it gets. The pipe closes when the parent dies."""
    while message := os.read(pipe, 1):
        if sys.platform == "win32":
            signal.raise_signal(message[0])
        else:
            os.kill(os.getpid(), message[0])  # it also wakes the main thread from a wait
    os._exit(2)


def _take_standard_input() -> int:
    """On Windows, loading a library touches standard input, and would hang while a thread is reading it."""
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def main(folder: Path) -> int:
    """Do the job in `folder`, leave its result or error there, and return the exit status."""
    signal.signal(signal.SIGTERM, terminate)
    try:
        threading.Thread(target=_follow_parent, args=[_take_standard_input()], daemon=True).start()
        function, arguments = pickle.loads((folder / "job").read_bytes())
        outcome = function(*arguments)
        sys.stdout.flush()
    except GlotfitError as error:
        outcome = error
    except KeyboardInterrupt:
        return 2
    except BrokenPipeError:  # as after `| head`; the command has nothing more to do
        outcome = BrokenPipeError()
    (folder / f"outcome-{os.environ['RANK']}").write_bytes(pickle.dumps(outcome))
    return 2 if isinstance(outcome, Exception) else 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    if status:
        os._exit(status)  # closing the group would wait for the others
