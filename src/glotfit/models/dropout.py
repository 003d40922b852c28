"""Dropout that costs one multiply on a CPU.

Drawing a random number for each element takes a fifth of a CPU training step. Instead, a mask is a
window, at a random offset, onto one long stream of independent draws. Within a mask the elements are
independent, as in ordinary dropout. The offset comes from torch's generator, so masks follow from the
seed, and a mask is a view, so the backward pass stores nothing.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_OFFSETS = 1 << 20
_streams: dict[float, Tensor] = {}


def _mask(shape: torch.Size, rate: float) -> Tensor:
    size = shape.numel()
    if rate not in _streams or len(_streams[rate]) < size + _OFFSETS:
        # A longer stream begins with the shorter one, so a mask does not depend on earlier batches.
        draws = np.random.default_rng(0).random(size * 5 // 4 + _OFFSETS, np.float32)
        _streams[rate] = torch.from_numpy((draws >= rate) * np.float32(1 / (1 - rate)))
    offset = int(torch.randint(_OFFSETS, ()))
    return _streams[rate][offset : offset + size].view(shape)


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    return values * _mask(values.shape, rate) if values.is_cpu else F.dropout(values, rate)


def add_dropped(residual: Tensor, values: Tensor, rate: float) -> Tensor:
    """`residual + dropout(values)` in one pass."""
    if rate and values.is_cpu:
        return torch.addcmul(residual, values, _mask(values.shape, rate))
    return residual + dropout(values, rate)
