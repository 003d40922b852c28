"""One of the processes that `launch.in_workers` starts."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from glotfit.errors import GlotfitError, terminate


def _end_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, so reading returns when the parent dies."""
    os.read(0, 1)
    os._exit(2)


def main(folder: Path) -> int:
    """Do the job in `folder`, leave its result or error there, and return the exit status."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, terminate)
    try:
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
