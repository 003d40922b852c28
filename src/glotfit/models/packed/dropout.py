"""Dropout that costs one multiply on a CPU.

Drawing a random number for each element takes a fifth of a CPU training step. Instead, a mask is a
window, at a random offset, onto one long pool of independent draws. Within a mask the elements are
independent, as in ordinary dropout. The offset comes from torch's generator, so masks follow from the
seed, and a mask is a view, so the backward pass stores nothing.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_OFFSETS = 1 << 20
_pools: dict[tuple[float, torch.dtype], Tensor] = {}


def dropout(values: Tensor, p: float) -> Tensor:
    """Zero each element with probability `p`, and scale the others so that the mean stays."""
    if not p:
        return values
    if values.is_cpu:
        return values * _mask(values, p)
    return F.dropout(values, p)


def dropout_add(residual: Tensor, values: Tensor, p: float) -> Tensor:
    """`residual + dropout(values, p)`, in one pass on a CPU."""
    if p and values.is_cpu:
        return torch.addcmul(residual, values, _mask(residual, p))
    return residual + dropout(values, p)


def _mask(like: Tensor, p: float) -> Tensor:
    """Zeros and `1 / (1 - p)`, with the shape and dtype of `like`."""
    size = like.numel()
    pool = _pools.get((p, like.dtype))
    if pool is None or len(pool) < size + _OFFSETS:
        pool = _new_pool(size * 5 // 4 + _OFFSETS, p, like.dtype)
        _pools[p, like.dtype] = pool
    offset = int(torch.randint(_OFFSETS, ()))
    return pool[offset : offset + size].view(like.shape)


def _new_pool(size: int, p: float, dtype: torch.dtype) -> Tensor:
    # bf16 cannot hold every scale, so the probability moves a little to fit it and the mean stays.
    scale = torch.tensor(1 / (1 - p), dtype=dtype)
    fitted_p = 1 - 1 / scale.item()
    # A longer pool begins with the shorter one, so a mask does not depend on earlier batches.
    draws = np.random.default_rng(0).random(size, np.float32)
    return torch.from_numpy(draws >= fitted_p) * scale
