"""From a vector for each token to one for each text. The mode names are those of sentence-transformers."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from glotfit.storage import disk

# Before its version 6, sentence-transformers had a switch for each pooling mode. Every version reads these.
SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
MODES = tuple(SWITCHES)


def stated_modes(config: dict[str, Any]) -> list[str]:
    """The modes that the configuration of a Pooling module names."""
    modes = config.get("pooling_mode") or [mode for mode, switch in SWITCHES.items() if config.get(switch)]
    return [modes] if isinstance(modes, str) else list(modes)


def pools_first_token(folder: Path) -> bool:
    """Whether the model is a sentence encoder that was trained to be read at its first token."""
    return any(stated_modes(disk.read_json(path)) == ["cls"] for path in folder.glob("*_Pooling/config.json"))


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
