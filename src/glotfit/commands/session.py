"""What surrounds the commands that run a model."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from glotfit.engine.memory import is_out_of_memory
from glotfit.engine.process import borrowed_process, recycled_memory
from glotfit.errors import OutOfMemory
from glotfit.models.loading.pretrained import quiet_imported_libraries, quiet_libraries
from glotfit.report.terminal.screen import Screen

# On a CPU, torch reports a failed allocation as a plain RuntimeError.
_ALLOCATION_FAILED = re.compile("DefaultCPUAllocator|Storage size calculation overflowed|bad_alloc")

# Training seeds torch's one generator at every step, so two sessions at once would change each other's runs.
_session_turn = threading.RLock()


@contextmanager
def model_session(only_answers: bool = False) -> Iterator[None]:
    """Set the process up for heavy work, and put it back afterwards. Threads take turns."""
    if not _session_turn.acquire(blocking=False):
        Screen().say("Waiting for the training or export in another thread to end.")
        _session_turn.acquire()
    try:
        quiet = quiet_imported_libraries if only_answers else quiet_libraries
        with memory_errors(), borrowed_process(), recycled_memory(), quiet():
            yield
    finally:
        _session_turn.release()


@contextmanager
def memory_errors() -> Iterator[None]:
    """Turn a failed allocation, on any device, into an error that says what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise OutOfMemory(
                "The device ran out of memory. Lower --micro-batch-tokens, which leaves the result as it\n"
                "is, or train with --gradient-checkpointing, --lora 16 or a smaller model."
            ) from None
        if isinstance(error, RuntimeError) and not _ALLOCATION_FAILED.search(str(error)):
            raise
        raise OutOfMemory(
            "This machine ran out of memory. Choose a smaller model (for a recurrent one, lower\n"
            "--hidden-size or --embedding-size), or lower --micro-batch-tokens."
        ) from None
