"""From a vector for each token to one for each text. The mode names are those of sentence-transformers."""

import torch
from torch import Tensor

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def pool(hidden: Tensor, mask: Tensor, mode: str = "mean") -> Tensor:
    """[rows, width, size] to [rows, size]. Only the tokens in `mask`, [rows, width], count."""
    if mode == "max":
        largest = hidden.masked_fill(~mask[:, :, None], -torch.inf).max(1).values
        return torch.where(mask.any(1, keepdim=True), largest, 0)  # a row that only fills up a batch has none
    weights = mask.to(hidden.dtype)
    if mode in ("cls", "lasttoken"):
        counted = mask.cumsum(1)
        weights = weights * (counted == (1 if mode == "cls" else counted[:, -1:]))
    elif mode == "weightedmean":
        weights = weights * torch.arange(1, mask.shape[1] + 1, device=mask.device)
    total = weights.float().sum(1, keepdim=True).clamp(min=1e-9)
    summed = (hidden * weights[:, :, None]).float().sum(1)
    return summed / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
