"""Which parts of a pretrained model learn, and how: freezing, adapters, rows in use, checkpointing."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from torch import nn

from glotfit.config.train import ResolvedSettings, TrainSettings
from glotfit.errors import SettingsError
from glotfit.models import lora
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.layers import Layer

Settings = TypeVar("Settings", bound=TrainSettings)

_WHOLE_ENCODER = ("body", "encoder")  # two names for one value of `freeze`


def with_default_lr(settings: Settings, lr: float, config: Any) -> Settings:
    """Fill in an encoder's default `lr`. The fast preset doubles it, and freezes half of the layers."""
    if settings.preset == "fast":
        lr = 2 * lr
        if settings.freeze == "none":
            lower_half = getattr(config, "num_hidden_layers", 0) // 2
            settings = settings.model_copy(update={"freeze": str(lower_half)})
    if settings.lora:
        settings = settings.with_defaults(head_lr=float(f"{lr:.1e}"))  # a head has no adapters
        lr = lora.adapter_lr(lr)
    return settings.with_defaults(lr=float(f"{lr:.1e}"))


def prepare_training(
    model: Any,
    network: nn.Module,
    settings: ResolvedSettings,
    ids: Callable[[], np.ndarray] | None = None,
    cache_frozen: bool = False,
) -> None:
    """`network` is the forward pass over the library's `model`. `ids()` gives the training data's tokens.

    With `cache_frozen`, as under the fast preset, frozen layers have no dropout and so can be cached.
    """
    _freeze(model.base_model, settings.freeze)
    if settings.lora:
        lora.add_adapters(model, network, settings.lora, settings.seed)
    if settings.gradient_checkpointing:
        _enable_gradient_checkpointing(model, network)
    for encoder in [module for module in network.modules() if isinstance(module, PackedEncoder)]:
        if cache_frozen or settings.preset == "fast":
            # The last layer always runs, as it may do the work for the first token alone.
            frozen = _frozen_layer_count(settings.freeze, len(encoder.layers))
            encoder.frozen_layers = min(frozen, len(encoder.layers) - 1)
        # Adafactor's statistics span all rows, so leaving some out would change the result.
        if ids and settings.optimizer != "adafactor":
            encoder.train_only(ids())


def _frozen_layer_count(freeze: str, layers: int) -> int:
    if freeze.isdigit():
        return int(freeze)
    return layers if freeze in _WHOLE_ENCODER else 0


def _freeze(body: Any, freeze: str) -> None:
    """`freeze` is the setting. In an encoder-decoder, layers and "body" mean the encoder's."""
    if freeze == "none":
        return
    encoder = body.get_encoder() if body.config.is_encoder_decoder else body
    frozen: list[nn.Module] = [module for module in body.modules() if isinstance(module, nn.Embedding)]
    frozen += [module for name, module in encoder.named_children() if "embed" in name]
    if freeze in _WHOLE_ENCODER:
        frozen += [module for name, module in encoder.named_children() if name != "pooler"]
    elif freeze.isdigit():
        lists = [module for module in encoder.modules() if isinstance(module, nn.ModuleList)]
        layers = list(lists[0]) if lists else []
        if int(freeze) > len(layers):
            raise SettingsError(f"--freeze {freeze}: this model has only {len(layers)} layers.")
        frozen += layers[: int(freeze)]
    for module in frozen:
        module.requires_grad_(False)


def _enable_gradient_checkpointing(model: Any, network: nn.Module) -> None:
    packed_layers = [module for module in network.modules() if isinstance(module, Layer)]
    for layer in packed_layers:
        layer.gradient_checkpointing = True
    if packed_layers:
        return
    if not model.supports_gradient_checkpointing:
        raise SettingsError(f"The {model.config.model_type} architecture has no --gradient-checkpointing.")
    model.gradient_checkpointing_enable({"use_reentrant": False})
