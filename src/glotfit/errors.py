"""Errors that the user can fix. A message gives the fact, the likely cause and the next step."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NoReturn


class GlotfitError(Exception):
    """Base of every error that glotfit raises on purpose."""


class DataError(GlotfitError):
    """Input that is missing, unreadable, ambiguous or has nothing to learn."""


class SettingsError(GlotfitError):
    """An option that is unknown, out of range or at odds with another."""


class ModelError(GlotfitError):
    """A model that cannot be found, loaded or used for the task."""


class RunError(GlotfitError):
    """A run folder that cannot be created, opened or continued."""


class OutOfMemory(SettingsError):
    """Unlike most errors, it may strike one process of a job alone."""


class PeerLost(RunError):
    """The process that ended knows the cause."""


class Interrupted(GlotfitError):
    """A signal stopped training. The run was saved and can be resumed."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, (str(self), self.signal_number)


class Terminated(KeyboardInterrupt):
    signal_number = signal.SIGTERM


def terminate(*_: object) -> NoReturn:
    """A handler that makes SIGTERM unwind as Ctrl-C does."""
    raise Terminated


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def unreadable_export(folder: object) -> Iterator[None]:
    """Enclose another library's reading of an export, and turn any failure into a message."""
    try:
        yield
    except Exception as error:  # each library has exceptions of its own, and some raise the bare class
        raise ModelError(
            f"Cannot load the export in {folder}: {first_line(error)[:300]}\n"
            "A file of it is missing or damaged. Copy it whole, or export again."
        ) from None


def missing_extra(module: str, use: str, extra: str = "") -> None:
    """Stop with the install line if `module`, which `extra` or the extra of its name brings, is not there."""
    if find_spec(module) is None:
        raise SettingsError(
            f"{use} needs {module}. Install it with: pip install 'glotfit[{extra or module}]'"
        )
