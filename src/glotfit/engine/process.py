"""Process-wide state that training borrows and gives back: signals, threads, random state, the allocator.

All of it is safe in threads that overlap. Predicting needs none of it.
"""

import ctypes
import platform
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import numpy as np
import torch

from glotfit.engine.hardware import usable_gpus
from glotfit.engine.threads import using_threads
from glotfit.models.shared_state import TORCH_STATE_LOCK, shared_by_threads

# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


class Stop(Exception):
    """A signal arrived, and this is a safe place to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class Signals:
    """Notes SIGINT and SIGTERM so that the loop can save first. A second Ctrl-C does not wait."""

    received = 0  # the number of the latest signal

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within the block, a signal only sets `received`."""
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                previous_handlers[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number


@contextmanager
def private_random_state() -> Iterator[None]:
    """Have torch's generator alone while building a model, and leave it as it was."""
    # Asking a GPU for its state would start CUDA, which a model on the CPU has no need of.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with TORCH_STATE_LOCK, torch.random.fork_rng(devices=gpus):
        yield


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Use no more threads than there are cores, and restore all random generators afterwards."""
    with using_threads(None), _restored_random_state():
        yield


@shared_by_threads
@contextmanager
def _restored_random_state() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(usable_gpus())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@shared_by_threads
@contextmanager
def recycled_memory() -> Iterator[None]:
    """Have glibc reuse freed blocks. By default it maps each large tensor afresh, page by page."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)  # take every block from the heap
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # and never shrink it
    try:
        yield
    finally:
        # The values that glibc's own tuning arrives at; it has no call to read or restart that tuning.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        release_freed_memory()


def release_freed_memory() -> None:
    """Give back to the system what `recycled_memory` has kept for reuse."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
