"""Settings of the whole process that make a command faster. They come before torch, so none imports it."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

# How long an OpenMP thread spins for the next piece of work before it sleeps: in rounds for GNU's library,
# and in milliseconds for Intel's and LLVM's. Their defaults are 300,000 and 200. With far fewer
# rounds, a thread falls asleep between the small operators of one text.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "20000", "KMP_BLOCKTIME": "1"}


@contextmanager
def brief_spinning() -> Iterator[None]:
    """Shorten the spin of a torch that is imported within the block, here or in a process that it starts.

    On a busy machine, a spinning thread keeps the core from the one that it waits for. OpenMP reads the
    variables once, when it is loaded, so the effect outlasts them. The user's own choice stays.
    """
    with ExitStack() as undo:
        if "OMP_WAIT_POLICY" not in os.environ:
            for name in _SHORT_SPIN.keys() - os.environ.keys():
                os.environ[name] = _SHORT_SPIN[name]
                undo.callback(os.environ.pop, name, None)
        yield


def may_import_torch() -> AbstractContextManager[None]:
    """Enclose work that may be the first to import torch. Once torch is there, nothing is touched."""
    return nullcontext() if "torch" in sys.modules else brief_spinning()


def collect_garbage_rarely() -> None:
    """For a process that is ours. Each full collection walks the million objects of torch and transformers.

    At Python's default of 700, that slows down importing them, every pass over the rows, and exiting.
    """
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For a process that is ours. What the block makes lasts to the end, so the collector never visits it."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def keep_until_exit(value: object) -> None:
    """For a process that is ours. Freeing a large tokenizer takes a quarter of a second.

    In a cycle it is left to the collector, which is frozen before the process ends.
    """
    cycle = [value]
    cycle.append(cycle)
