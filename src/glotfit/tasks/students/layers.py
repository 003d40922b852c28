"""A student that keeps some of its teacher's layers."""

from typing import Any

from torch import nn

from glotfit.data.findings import counted
from glotfit.errors import ModelError, SettingsError


def keep_lowest_layers(model: Any, count: int) -> None:
    """Drop the other layers of the library's model, which stays a stock model of its family.

    The lowest layers still get the inputs that they were trained on. Evenly spaced ones do not, and learn
    less from as few texts as a run has.
    """
    config = model.config
    total = getattr(config, "num_hidden_layers", 0)
    stacks = [
        module
        for module in model.base_model.modules()
        if isinstance(module, nn.ModuleList) and len(module) == total
    ]
    if len(stacks) != 1 or config.is_encoder_decoder or hasattr(config, "num_hidden_groups"):
        raise ModelError(
            f"The {config.model_type} architecture has no single stack of layers to shorten. "
            "Use --student static."
        )
    if count >= total:
        raise SettingsError(
            f"--student {count} would be no smaller than the teacher, which has {counted(total, 'layer')}.\n"
            "Keep fewer layers, or use --student static."
        )
    del stacks[0][count:]
    config.num_hidden_layers = count
    if layer_types := getattr(config, "layer_types", None):
        config.layer_types = layer_types[:count]
