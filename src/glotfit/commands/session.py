"""What surrounds every use of a model."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from glotfit.engine.process import borrowed_process, recycled_memory
from glotfit.errors import OutOfMemory
from glotfit.models.loading.pretrained import quiet_libraries


@contextmanager
def model_session() -> Iterator[None]:
    try:
        with borrowed_process(), recycled_memory(), quiet_libraries():
            yield
    except torch.OutOfMemoryError:
        raise OutOfMemory(
            "The device ran out of memory. Lower --micro-batch-tokens, which leaves the result as it is,\n"
            "or train with --gradient-checkpointing or a smaller model."
        ) from None
