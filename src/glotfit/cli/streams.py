"""Standard output and error, which may be a closed pipe or a file on a full disk."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class ForgivingStream:
    """A stream that notes its first failure and drops what follows, so that the work can go on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # Python flushes the stream again as it exits, and would then report the failure itself.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def forgiving_streams() -> Iterator[ForgivingStream]:
    """Within the block, printing never fails. It gives standard output, whose `failure` tells if it did."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not end a command
    with ExitStack() as stack:
        stdout = ForgivingStream(sys.stdout or stack.enter_context(_unwritable()))
        stderr = ForgivingStream(sys.stderr or stack.enter_context(_unwritable()))
        stack.callback(stderr.flush)
        stack.callback(stdout.flush)
        stack.enter_context(redirect_stdout(stdout))
        stack.enter_context(redirect_stderr(stderr))
        yield stdout


def _unwritable() -> TextIO:
    """Stands for a stream that was closed with `>&-`, for which Python has None. Every write fails."""
    return os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", errors="backslashreplace")
