"""The optimizer, its parameter groups, and the learning-rate schedule."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from glotfit.config.train import ResolvedSettings


def parameter_groups(
    network: nn.Module, head: Collection[str], settings: ResolvedSettings
) -> list[dict[str, Any]]:
    """Body and head, each with and without weight decay. `head` holds parameter names.

    Embeddings never decay: rows that get no gradient then never move, and need not be trained.
    """
    embeddings = {id(module.weight) for module in network.modules() if isinstance(module, nn.Embedding)}
    members: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            in_head = name in head
            decays = parameter.ndim > 1 and id(parameter) not in embeddings
            members.setdefault((in_head, decays), []).append(parameter)

    head_lr = settings.head_lr or settings.lr
    return [
        {
            "params": parameters,
            "peak_lr": head_lr if in_head else settings.lr,
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for (in_head, decays), parameters in sorted(members.items())
    ]


def build_optimizer(
    groups: list[dict[str, Any]], settings: ResolvedSettings, device: torch.device
) -> torch.optim.Optimizer:
    """Its learning rate is 0 until the learner sets it, which it does before each step."""
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=0.0, momentum=settings.momentum)
    if settings.optimizer == "adafactor":
        from transformers.optimization import Adafactor

        # With an outside schedule, as the fine-tuning recipes for T5 have it.
        adafactor: torch.optim.Optimizer = Adafactor(
            groups, lr=0.0, scale_parameter=False, relative_step=False
        )
        return adafactor
    fused = device.type in ("cpu", "cuda", "mps")
    # A capturable optimizer keeps its step count and its learning rate on the device.
    return torch.optim.AdamW(groups, lr=0.0, fused=fused, capturable=device.type == "xla")


def lr_factor(step: int, horizon: int, settings: ResolvedSettings) -> float:
    """The share of the peak learning rate for the step that follows `step` finished ones. It is never 0.

    `horizon` is the step at which the run will end.
    """
    is_share_of_run = settings.warmup < 1
    warmup_steps = int(settings.warmup * horizon if is_share_of_run else settings.warmup)
    if step < warmup_steps:
        return (step + 1) / (warmup_steps + 1)

    steps_after_warmup = step - warmup_steps
    # A run with a time limit may pass the horizon that was estimated for it.
    decay_steps = max(horizon - warmup_steps, steps_after_warmup + 1)
    decayed = steps_after_warmup / decay_steps
    if settings.schedule == "linear":
        return 1 - decayed
    if settings.schedule == "cosine":
        return (1 + math.cos(math.pi * decayed)) / 2
    return 1.0
