"""Which parts of a pretrained model learn, and how: freezing, the rows in use, gradient checkpointing."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from torch import nn

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.layers import Layer

Settings = TypeVar("Settings", bound=TrainSettings)


def with_rate(settings: Settings, rate: float, config: Any) -> Settings:
    """Fill in an encoder's default rate. The fast preset doubles it, and fixes half of the layers."""
    if settings.preset == "fast":
        half = str(getattr(config, "num_hidden_layers", 0) // 2)
        rate, settings = (
            2 * rate,
            settings.model_copy(update={"freeze": half} if settings.freeze == "none" else {}),
        )
    return settings.with_defaults(lr=float(f"{rate:.1e}"))


def freeze(body: Any, what: str) -> None:
    """`what` is the setting `freeze`. In an encoder-decoder, layers and "body" mean the encoder's."""
    if what == "none":
        return
    encoder = body.get_encoder() if body.config.is_encoder_decoder else body
    frozen: list[nn.Module] = [module for module in body.modules() if isinstance(module, nn.Embedding)]
    frozen += [module for name, module in encoder.named_children() if "embed" in name]
    if what in ("body", "encoder"):
        frozen += [module for name, module in encoder.named_children() if name != "pooler"]
    elif what != "embeddings":
        stacks = [module for module in encoder.modules() if isinstance(module, nn.ModuleList)]
        layers = list(stacks[0]) if stacks else []
        if int(what) > len(layers):
            raise SettingsError(f"--freeze {what}: this model has only {len(layers)} layers.")
        frozen += layers[: int(what)]
    for module in frozen:
        module.requires_grad_(False)


def prepare_training(
    model: Any, network: nn.Module, settings: TrainSettings, ids: Callable[[], np.ndarray] | None = None
) -> None:
    """`network` is the forward pass over `model`. `ids()` gives the tokens in the training data."""
    freeze(model.base_model, settings.freeze)
    layers = [module for module in network.modules() if isinstance(module, Layer)]
    for layer in layers:
        layer.recompute = settings.gradient_checkpointing
    if settings.gradient_checkpointing and not layers:
        if not model.supports_gradient_checkpointing:
            raise SettingsError(
                f"The {model.config.model_type} architecture has no --gradient-checkpointing."
            )
        model.gradient_checkpointing_enable({"use_reentrant": False})
    encoders = [module for module in network.modules() if isinstance(module, PackedEncoder)]
    for encoder in encoders if settings.preset == "fast" else ():
        whole = len(encoder.layers) if settings.freeze in ("body", "encoder") else 0
        encoder.fixed = min(
            int(settings.freeze) if settings.freeze.isdigit() else whole, len(encoder.layers) - 1
        )
    # Adafactor's statistics span all rows, so leaving some out would change the result.
    if ids and settings.optimizer != "adafactor":
        for encoder in encoders:
            encoder.train_only(ids())
