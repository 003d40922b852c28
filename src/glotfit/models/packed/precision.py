"""Keeping packed tensors cheap under autocast.

In bf16 on a CPU, oneDNN keeps kernels for each token count that it sees, and they fragment the heap. So
packed tensors are filled up to a few counts with filler tokens, which nothing attends to or learns from.
"""

import math
from contextvars import ContextVar

import torch
from torch import Tensor

# Set while a training step multiplies in fp32 by oneDNN, which then keeps such kernels too.
in_onednn_step = ContextVar("in_onednn_step", default=False)


def to_autocast_dtype(values: Tensor) -> Tensor:
    """Cast once. Left to itself, autocast would cast the values anew for each product."""
    device = values.device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return values
    return values.to(torch.get_autocast_dtype(device))


def fill_to(packed: Tensor, count: int) -> Tensor:
    """[tokens, ...] to [count, ...], with zeros as filler tokens."""
    if count == len(packed):
        return packed
    filler = packed.new_zeros(count - len(packed), *packed.shape[1:])
    return torch.cat([packed, filler])


def round_up_tokens(packed: Tensor) -> Tensor:
    """[tokens, ...] filled to a round number of tokens, where that saves kernels."""
    if not (packed.is_cpu and (_in_cpu_autocast() or in_onednn_step.get())):
        return packed
    count = len(packed)
    next_power_of_two = 1 << (count - 1).bit_length()
    multiple = 64 if count > 1024 else min(32, next_power_of_two)
    return fill_to(packed, math.ceil(count / multiple) * multiple)


def _in_cpu_autocast() -> bool:
    return torch.is_autocast_enabled("cpu")
