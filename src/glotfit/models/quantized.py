"""Tables of vectors in 8 bits."""

import torch
from torch import Tensor


def int8_rows(table: Tensor) -> tuple[Tensor, Tensor]:
    """[..., width] in 8 bits, and the [..., 1] scale of each row. One scale for all would blur most rows."""
    table = table.detach()
    scales = table.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
    return (table / scales).round().to(torch.int8), scales
