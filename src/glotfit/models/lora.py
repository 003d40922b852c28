"""LoRA through PEFT: each linear layer of a transformer stays frozen, and learns a low-rank update.

Adapters exist only while a run trains. They are trainable parameters, so checkpoints hold them, and their
state dict is that of the stock layer with the update merged in, so a saved model does not.
"""

from typing import Any

import torch
from torch import Tensor, nn

from glotfit.errors import ModelError, SettingsError, first_line
from glotfit.models.packed.layers import layers_of
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.shared_state import TORCH_STATE_LOCK

# An update is scaled by ALPHA / rank. With one alpha for all ranks, one learning rate suits them all.
ALPHA = 32
# An update starts at zero and has few directions to move in, so it needs larger steps than a whole matrix.
LR_FACTOR = 20
MOST_LR = 1e-3

MERGE_FIRST = "Merge it with PEFT's merge_and_unload, and save the result in a folder of its own."

_NAME = "default"  # PEFT's, for a layer's only adapter


class PackedAdapter(nn.Module):
    """PEFT's layer on the fast path. The same sum, without its casts and its passes over the output."""

    def __init__(self, adapter: Any) -> None:
        super().__init__()
        self.adapter = adapter

    def forward(self, hidden: Tensor) -> Tensor:
        """[tokens, inputs] to [tokens, outputs]"""
        adapter = self.adapter
        low_rank = adapter.lora_A[_NAME](hidden)  # [tokens, rank]
        up = to_autocast_dtype(adapter.lora_B[_NAME].weight)  # autocast leaves in-place products alone
        return adapter.base_layer(hidden).addmm_(low_rank, up.T, alpha=adapter.scaling[_NAME])


def adapter_lr(lr: float) -> float:
    """The default learning rate of adapters, where all the weights would learn at `lr`."""
    return float(f"{min(LR_FACTOR * lr, MOST_LR):.1e}")


def add_adapters(model: Any, network: nn.Module, rank: int, seed: int) -> None:
    """Leave adapters and the head as all that learns. Layers that are frozen already get no adapters.

    `network` is the forward pass over the library's `model`.
    """
    import peft

    body = model.base_model
    targets = _learning_linear_layers(body)
    _check_targets(targets, rank)
    # A pooler lies in the base model, all of which PEFT freezes, but it is part of the head.
    in_pooler = [
        parameter
        for name, parameter in body.named_parameters()
        if name.startswith("pooler.") and parameter.requires_grad
    ]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=ALPHA,
        target_modules=list(targets),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in targets.values()),  # GPT-2's
    )
    # Every process, and a run that begins again, must draw the same first weights.
    with TORCH_STATE_LOCK, torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(seed)
        try:
            peft.inject_adapter_in_model(config, body, _NAME)
        except ValueError as error:
            raise SettingsError(
                f"PEFT cannot adapt the {model.config.model_type} architecture: {first_line(error)}\n"
                "Leave --lora out."
            ) from None

    for parameter in in_pooler:
        parameter.requires_grad_(True)
    if model.config.is_encoder_decoder:
        model.get_output_embeddings().requires_grad_(False)  # as large as the vocabulary, so it is no head
    adapters = _adapters_in(body)
    for adapter in adapters:
        adapter.register_state_dict_post_hook(_merge_into_state)
    _replace_captured_layers(network, adapters)


def refuse_foreign_adapters(network: nn.Module, name: str) -> None:
    """transformers loads an adapter that lies beside a model's weights, and would then save it alone."""
    if _adapters_in(network):
        raise ModelError(f"{name} has a PEFT adapter beside its weights. {MERGE_FIRST}")


def store_frozen_weights_as(network: nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights under the adapters once, as autocast would in every pass.

    A device then holds them in 16 bits alone. The host keeps the exact ones, for merging.
    """
    for adapter in _adapters_in(network):
        weight = adapter.base_layer.weight
        adapter.exact_weight = weight.detach().cpu()
        weight.data = weight.data.to(dtype)


def _learning_linear_layers(body: nn.Module) -> dict[str, Any]:
    """By name: those of the attention and the feed-forward blocks, unless they are frozen."""
    from transformers.pytorch_utils import Conv1D

    in_layers = {module for layer in layers_of(body) for module in layer.modules()}
    return {
        name: module
        for name, module in body.named_modules()
        if module in in_layers and isinstance(module, (nn.Linear, Conv1D)) and module.weight.requires_grad
    }


def _check_targets(targets: dict[str, Any], rank: int) -> None:
    if not targets:
        raise SettingsError("--freeze leaves no layer for --lora to adapt. Leave one of the two out.")
    full_rank = max(min(layer.weight.shape) for layer in targets.values())
    if rank > full_rank:
        raise SettingsError(
            f"--lora {rank} is more than the rank of this model's own matrices, {full_rank}. "
            "Lower it: 8 to 64 is usual."
        )


def _adapters_in(network: nn.Module) -> list[Any]:
    """Found without importing PEFT, which a run without adapters need not have."""
    return [module for module in network.modules() if hasattr(module, "lora_A")]


def _replace_captured_layers(network: nn.Module, adapters: list[Any]) -> None:
    """The fast path took the library's linear layers when it was built, and would pass the adapters by."""
    adapter_of = {adapter.base_layer: adapter for adapter in adapters}
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            adapter = adapter_of.get(child)
            if adapter is not None and adapter is not parent:
                setattr(parent, name, PackedAdapter(adapter))


@torch.no_grad()
def _merge_into_state(adapter: Any, state: dict[str, Tensor], prefix: str, _metadata: object) -> None:
    """Put the stock layer's tensors in place of the adapter's.

    PEFT's own merge changes the frozen weights, and undoing it does not give back the same bits.
    """
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]
    layer = adapter.base_layer
    frozen = getattr(adapter, "exact_weight", layer.weight)
    state[f"{prefix}weight"] = frozen.cpu() + adapter.get_delta_weight(_NAME).cpu()
    if layer.bias is not None:
        state[f"{prefix}bias"] = layer.bias.detach()
