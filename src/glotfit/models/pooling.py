"""From a vector for each token to one for each text. The mode names are those of sentence-transformers."""

import torch
from torch import Tensor

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def pool(hidden: Tensor, mask: Tensor, mode: str = "mean") -> Tensor:
    """[rows, length, width] to [rows, width]. Only the tokens in `mask`, [rows, length], count."""
    if mode == "max":
        largest = hidden.masked_fill(~mask[:, :, None], -torch.inf).max(1).values
        has_tokens = mask.any(1, keepdim=True)  # a row that only fills up a batch has none
        return torch.where(has_tokens, largest, 0)

    # Every other mode is a weighted sum of the tokens.
    weights = mask.to(hidden.dtype)  # [rows, length]
    if mode == "cls":
        is_first = mask.cumsum(1) == 1
        weights = weights * is_first
    elif mode == "lasttoken":
        tokens_so_far = mask.cumsum(1)
        is_last = tokens_so_far == tokens_so_far[:, -1:]
        weights = weights * is_last
    elif mode == "weightedmean":
        weights = weights * torch.arange(1, mask.shape[1] + 1, device=mask.device)
    total_weight = weights.float().sum(1, keepdim=True).clamp(min=1e-9)
    summed = (hidden * weights[:, :, None]).float().sum(1)
    if mode == "mean_sqrt_len_tokens":
        return summed / total_weight.sqrt()
    return summed / total_weight
