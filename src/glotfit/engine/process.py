"""Process-wide state that a command borrows and gives back: signals, threads, random state, the allocator."""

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

from glotfit.engine.hardware import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


class Stop(Exception):
    """A signal arrived, and this is a safe place to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class Signals:
    """Notes SIGINT and SIGTERM so that the loop can save first. A second Ctrl-C does not wait."""

    received = 0

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number

    @contextmanager
    def deferred(self) -> Iterator[None]:
        # Only the main thread may set handlers.
        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def borrowed_process() -> Iterator[None]:
    threads, python_state, numpy_state = torch.get_num_threads(), random.getstate(), np.random.get_state()
    torch.set_num_threads(min(threads, usable_cores()))
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def recycled_memory() -> Iterator[None]:
    """Have glibc reuse freed blocks. By default it maps each large tensor afresh, page by page."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The values that glibc's own tuning arrives at; it has no call to read or restart that tuning.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
