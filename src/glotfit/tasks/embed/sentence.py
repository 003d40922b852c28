"""What follows a sentence encoder's transformer, as a network and in the files of sentence-transformers."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.errors import ModelError
from glotfit.models.loading.pretrained import loading
from glotfit.models.pooling import MODES, pool
from glotfit.models.sequences import Sequences
from glotfit.storage import disk
from glotfit.tasks.embed.info import Prompting

# Before its version 6, sentence-transformers had a switch for each pooling mode. Every version reads these.
_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


class Dense(nn.Module):
    """A linear layer and an activation after the pooling."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
        name = config.get("activation_function", "torch.nn.Tanh")
        if not name.startswith("torch.nn.") or config.get("use_residual"):
            raise ModelError(f"glotfit cannot train a dense layer with {name} or with a residual connection.")
        self.activation = getattr(nn, name.rpartition(".")[2])()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


def linear_layer(inputs: int, outputs: int) -> Dense:
    """A new dense layer with no activation."""
    identity = f"{nn.Identity.__module__}.Identity"
    return Dense(
        {"in_features": inputs, "out_features": outputs, "bias": True, "activation_function": identity}
    )


class Normalize(nn.Module):
    """Scales each vector to length 1."""

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.float(), dim=-1)


@dataclass
class Recipe(Prompting):
    """Everything of a sentence encoder but its transformer."""

    modes: list[str] = field(default_factory=lambda: ["mean"])  # of pooling; their vectors are joined
    include_prompt: bool = True  # in the pooling
    after: list[nn.Module] = field(default_factory=list)  # the modules that follow the pooling

    def width(self, hidden_size: int) -> int:
        """The size of the final vectors, given the transformer's width."""
        dense_layers = [module for module in self.after if isinstance(module, Dense)]
        if dense_layers:
            return dense_layers[-1].linear.out_features
        return hidden_size * len(self.modes)

    @property
    def normalizes(self) -> bool:
        """Whether the final vectors have length 1."""
        return bool(self.after) and isinstance(self.after[-1], Normalize)


class SentenceNetwork(nn.Module):
    """Token sequences in, one vector for each out."""

    def __init__(self, encoder: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = encoder
        self.modes = recipe.modes
        self.after = nn.Sequential(*recipe.after)

    def forward(self, batch: Sequences, prompt_tokens: list[int]) -> Tensor:
        """[rows, width]. Pooling leaves out the first `prompt_tokens` of each row."""
        if self.modes == ["cls"] and not any(prompt_tokens):
            return self.after(self.encoder(batch, first_only=True)[:, 0])
        hidden = self.encoder(batch)  # [rows, length, hidden size]
        mask = batch.mask
        if any(prompt_tokens):
            after_prompt = mask.cumsum(1) > batch.layout.put(np.array(prompt_tokens))[:, None]
            mask = mask & after_prompt
        return self.after(pool_all(hidden, mask, self.modes))


def pool_all(hidden: Tensor, mask: Tensor, modes: list[str]) -> Tensor:
    """[rows, length, hidden size] to [rows, modes * hidden size]."""
    return torch.cat([pool(hidden, mask, mode) for mode in modes], -1)


def read_recipe(folder: Path) -> Recipe:
    """The modules and prompts of a sentence-transformers model. A plain transformer gets mean pooling."""
    with loading(folder, "the sentence-transformers modules"):
        general = _read_optional(folder / "config_sentence_transformers.json")
        prompts = {name: text or "" for name, text in (general.get("prompts") or {}).items()}
        lower_case = bool(_read_optional(folder / "sentence_bert_config.json").get("do_lower_case"))
        recipe = Recipe(lower_case=lower_case, prompts=prompts)
        if general.get("default_prompt_name") in prompts:
            recipe.default_prompt = general["default_prompt_name"]

        for entry in _read_optional(folder / "modules.json"):
            kind = entry["type"].rpartition(".")[2]
            path = entry["path"]
            if kind == "Pooling":
                _read_pooling(recipe, folder / path)
            elif kind == "Dense":
                recipe.after.append(_read_dense(folder / path))
            elif kind == "Normalize":
                recipe.after.append(Normalize())
            elif kind != "Transformer" or path:
                place = path or "its top folder"
                raise ModelError(f"{folder} has a {kind} module in {place}, which glotfit cannot train.")
    return recipe


def write_recipe(recipe: Recipe, folder: Path, hidden_size: int, max_length: int) -> None:
    """Write the files that make sentence-transformers open the transformer in `folder` as this encoder."""
    general = {
        "prompts": recipe.prompts,
        "default_prompt_name": recipe.default_prompt,
        "similarity_fn_name": "cosine",
    }
    disk.write_json(folder / "config_sentence_transformers.json", general)
    transformer = {"max_seq_length": max_length, "do_lower_case": recipe.lower_case}
    disk.write_json(folder / "sentence_bert_config.json", transformer)
    disk.write_json(folder / "1_Pooling/config.json", _pooling_config(recipe, hidden_size))

    entries = [_module_entry(0, "Transformer", ""), _module_entry(1, "Pooling", "1_Pooling")]
    for index, module in enumerate(recipe.after, len(entries)):
        kind = type(module).__name__
        path = folder / f"{index}_{kind}"
        path.mkdir()
        entries.append(_module_entry(index, kind, path.name))
        if isinstance(module, Dense):
            disk.write_json(path / "config.json", module.config)
            save_file(module.state_dict(), path / "model.safetensors")
    disk.write_json(folder / "modules.json", entries)


def _read_optional(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}


def _read_pooling(recipe: Recipe, folder: Path) -> None:
    config = _read_optional(folder / "config.json")
    modes = config.get("pooling_mode") or [mode for mode, switch in _SWITCHES.items() if config.get(switch)]
    recipe.modes = [modes] if isinstance(modes, str) else list(modes)
    recipe.include_prompt = config.get("include_prompt", True)
    if not recipe.modes or not set(recipe.modes) <= set(MODES):
        raise ValueError(f"its pooling is {recipe.modes or 'missing'}")


def _read_dense(folder: Path) -> Dense:
    dense = Dense(_read_optional(folder / "config.json"))
    if (folder / "model.safetensors").exists():
        dense.load_state_dict(load_file(folder / "model.safetensors"))
    else:
        dense.load_state_dict(torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True))
    return dense


def _pooling_config(recipe: Recipe, hidden_size: int) -> dict[str, Any]:
    config: dict[str, Any] = {
        "word_embedding_dimension": hidden_size,
        "include_prompt": recipe.include_prompt,
    }
    in_order_of_switches = [mode for mode in _SWITCHES if mode in recipe.modes]
    if recipe.modes != in_order_of_switches:
        return config | {"pooling_mode": recipe.modes}
    return config | {switch: mode in recipe.modes for mode, switch in _SWITCHES.items()}


def _module_entry(index: int, kind: str, path: str) -> dict[str, Any]:
    return {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
