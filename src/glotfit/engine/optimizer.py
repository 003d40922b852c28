"""The optimizer, its parameter groups, and the learning-rate schedule."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from glotfit.config.train import TrainSettings


def parameter_groups(
    network: nn.Module, head: Collection[str], settings: TrainSettings
) -> list[dict[str, Any]]:
    """Body and head, each with and without weight decay. `head` holds parameter names.

    Embeddings never decay: rows that get no gradient then never move, and need not be trained.
    """
    tables = {id(module.weight) for module in network.modules() if isinstance(module, nn.Embedding)}
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and id(parameter) not in tables
            groups.setdefault((name in head, decays), []).append(parameter)
    return [
        {
            "params": parameters,
            "peak_lr": (settings.head_lr or settings.lr) if in_head else settings.lr,
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for (in_head, decays), parameters in sorted(groups.items())
    ]


def build_optimizer(
    groups: list[dict[str, Any]], settings: TrainSettings, device: torch.device
) -> torch.optim.Optimizer:
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=0.0, momentum=settings.momentum)
    if settings.optimizer == "adafactor":
        from transformers.optimization import Adafactor

        # With an outside schedule, as the fine-tuning recipes for T5 have it.
        optimizer: torch.optim.Optimizer = Adafactor(
            groups, lr=0.0, scale_parameter=False, relative_step=False
        )
        return optimizer
    # A capturable optimizer keeps its count and its rate on the device.
    return torch.optim.AdamW(
        groups, lr=0.0, fused=device.type in ("cpu", "cuda"), capturable=device.type == "xla"
    )


def rate_factor(step: int, horizon: int, settings: TrainSettings) -> float:
    """The share of the peak rate for the step that follows `step` finished ones. It is never 0."""
    warmup = settings.warmup or 0
    warmup_steps = int(warmup * horizon if warmup < 1 else warmup)
    if step < warmup_steps:
        return (step + 1) / (warmup_steps + 1)
    done = (step - warmup_steps) / max(horizon - warmup_steps, step - warmup_steps + 1)
    if settings.schedule == "linear":
        return 1 - done
    if settings.schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    return 1.0
