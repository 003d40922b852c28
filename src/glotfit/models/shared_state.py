"""Changing the state of the whole process while several threads may load, train and predict."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Held by whoever builds a network or draws from torch's generator, which all threads share. Loading needs
# it for a second reason: transformers replaces torch's initializers and default dtype while it loads.
TORCH_STATE_LOCK = threading.RLock()


def shared_by_threads(
    change: Callable[[], AbstractContextManager[None]],
) -> Callable[[], AbstractContextManager[None]]:
    """Decorate a context manager so that the first thread to arrive enters it, and the last one leaves it.

    If each thread saved and restored the state for itself, one that began within another's block would
    restore the changed state, for good.
    """
    lock = threading.Lock()
    entered = ExitStack()
    users = 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if users == 0:
                entered.enter_context(change())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if users == 0:
                    entered.close()

    return shared
