"""Running out of a device's memory: recognising it, getting by, and saying what would help."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from glotfit.errors import OutOfMemory

Item = TypeVar("Item")
Result = TypeVar("Result")

# torch has an exception for CUDA's own allocator. MPS, and CUDA's libraries, raise a plain RuntimeError.
_MESSAGES = re.compile(
    "MPS backend out of memory|Invalid buffer size|(CUDA|HIP) error: out of memory|_STATUS_ALLOC_FAILED"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch might have fitted on the device."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _MESSAGES.search(str(error)) is not None


def in_halves(function: Callable[[list[Item]], Iterable[Result]], batch: list[Item]) -> list[Result]:
    """The whole batch at once, unless the device runs out of memory."""
    try:
        return list(function(batch))
    except RuntimeError as error:
        if len(batch) == 1 or not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback would hold on to the activations.
    middle = len(batch) // 2
    return in_halves(function, batch[:middle]) + in_halves(function, batch[middle:])


def release_cached(device: torch.device) -> None:
    """Give back the freed blocks that torch keeps for the device."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()


@contextmanager
def holding_weights() -> Iterator[None]:
    """Encloses work that holds no activations, so that smaller micro-batches would not help it."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            "The device has no room for the weights, their gradients and the optimizer's state.\n"
            "Train fewer weights with --lora or --freeze, keep less state with --optimizer adafactor,\n"
            "divide it among several GPUs with --strategy fsdp, or choose a smaller model."
        ) from None
