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
_streams: dict[tuple[float, torch.dtype], Tensor] = {}


def _mask(like: Tensor, rate: float) -> Tensor:
    size, key = like.numel(), (rate, like.dtype)
    if key not in _streams or len(_streams[key]) < size + _OFFSETS:
        # bf16 cannot hold every scale, so the rate moves a little to fit it and the mean stays as it was.
        scale = torch.tensor(1 / (1 - rate), dtype=like.dtype)
        # A longer stream begins with the shorter one, so a mask does not depend on earlier batches.
        draws = np.random.default_rng(0).random(size * 5 // 4 + _OFFSETS, np.float32)
        _streams[key] = torch.from_numpy(draws >= 1 - 1 / scale.item()) * scale
    offset = int(torch.randint(_OFFSETS, ()))
    return _streams[key][offset : offset + size].view(like.shape)


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    return values * _mask(values, rate) if values.is_cpu else F.dropout(values, rate)


def add_dropped(residual: Tensor, values: Tensor, rate: float) -> Tensor:
    """`residual + dropout(values)` in one pass."""
    if rate and values.is_cpu:
        return torch.addcmul(residual, values, _mask(residual, rate))
    return residual + dropout(values, rate)
