"""Running out of a device's memory: recognising it, and saying what would help."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from glotfit.errors import OutOfMemory

# torch has an exception for CUDA's own allocator. MPS, and CUDA's libraries, raise a plain RuntimeError.
_MESSAGES = re.compile(
    "MPS backend out of memory|Invalid buffer size|(CUDA|HIP) error: out of memory|_STATUS_ALLOC_FAILED"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch might have fitted on the device."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _MESSAGES.search(str(error)) is not None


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
