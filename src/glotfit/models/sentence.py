"""Sentence encoders: a transformer, pooling and further modules, in the files of sentence-transformers."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.errors import ModelError
from glotfit.models.loading.pretrained import loading
from glotfit.models.pooling import MODES, pool
from glotfit.models.sequences import Sequences

# Before its version 6, sentence-transformers had a switch for each mode. Every version reads these.
_SWITCHES = dict(
    zip(
        MODES,
        (
            "cls_token",
            "max_tokens",
            "mean_tokens",
            "mean_sqrt_len_tokens",
            "weightedmean_tokens",
            "lasttoken",
        ),
        strict=True,
    )
)


class Dense(nn.Module):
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


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.float(), dim=-1)


@dataclass
class Recipe:
    """Everything of a sentence encoder but its transformer."""

    modes: list[str] = field(default_factory=lambda: ["mean"])
    include_prompt: bool = True
    lower_case: bool = False
    after: list[nn.Module] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # a key of `prompts`

    def width(self, hidden_size: int) -> int:
        sizes = [module.linear.out_features for module in self.after if isinstance(module, Dense)]
        return sizes[-1] if sizes else hidden_size * len(self.modes)


class SentenceNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.encoder, self.modes, self.after = encoder, recipe.modes, nn.Sequential(*recipe.after)

    def forward(self, batch: Sequences, skipped: list[int]) -> Tensor:
        """[rows, width]. Pooling leaves out the first `skipped` tokens of each row: its prompt."""
        if self.modes == ["cls"] and not any(skipped):
            return self.after(self.encoder(batch, first_only=True)[:, 0])
        hidden, mask = self.encoder(batch), batch.mask
        if any(skipped):
            mask = mask & (mask.cumsum(1) > torch.tensor(skipped, device=mask.device)[:, None])
        return self.after(torch.cat([pool(hidden, mask, mode) for mode in self.modes], -1))


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}


def read_recipe(folder: Path) -> Recipe:
    """A plain transformer gets mean pooling."""
    with loading(folder, "the sentence-transformers modules"):
        general = _read(folder / "config_sentence_transformers.json")
        recipe = Recipe(
            lower_case=bool(_read(folder / "sentence_bert_config.json").get("do_lower_case")),
            prompts={name: text for name, text in (general.get("prompts") or {}).items() if text},
        )
        if general.get("default_prompt_name") in recipe.prompts:
            recipe.default_prompt = general["default_prompt_name"]
        for entry in _read(folder / "modules.json"):
            _read_module(recipe, entry["type"].rpartition(".")[2], folder, entry["path"])
    return recipe


def _read_module(recipe: Recipe, kind: str, folder: Path, path: str) -> None:
    config = _read(folder / path / "config.json")
    if kind == "Pooling":
        modes = config.get("pooling_mode") or [
            m for m, key in _SWITCHES.items() if config.get(f"pooling_mode_{key}")
        ]
        recipe.modes = [modes] if isinstance(modes, str) else list(modes)
        recipe.include_prompt = config.get("include_prompt", True)
        if not recipe.modes or not set(recipe.modes) <= set(MODES):
            raise ValueError(f"its pooling is {recipe.modes or 'missing'}")
    elif kind == "Dense":
        dense, weights = Dense(config), folder / path / "model.safetensors"
        legacy = weights.with_name("pytorch_model.bin")
        dense.load_state_dict(
            load_file(weights) if weights.exists() else torch.load(legacy, "cpu", weights_only=True)
        )
        recipe.after.append(dense)
    elif kind == "Normalize":
        recipe.after.append(Normalize())
    elif kind != "Transformer" or path:
        raise ModelError(
            f"{folder} has a {kind} module in {path or 'its top folder'}, which glotfit cannot train."
        )


def write_recipe(recipe: Recipe, folder: Path, hidden_size: int, max_length: int) -> None:
    pooling: dict[str, Any] = {
        "word_embedding_dimension": hidden_size,
        "include_prompt": recipe.include_prompt,
    }
    if recipe.modes == [mode for mode in MODES if mode in recipe.modes]:
        pooling |= {f"pooling_mode_{key}": mode in recipe.modes for mode, key in _SWITCHES.items()}
    else:
        pooling["pooling_mode"] = recipe.modes  # the switches cannot express this order
    kinds = ["Transformer", "Pooling", *(type(module).__name__ for module in recipe.after)]
    paths = [f"{index}_{kind}" if index else "" for index, kind in enumerate(kinds)]
    files: dict[str, Any] = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (kind, path) in enumerate(zip(kinds, paths, strict=True))
        ],
        "sentence_bert_config.json": {"max_seq_length": max_length, "do_lower_case": recipe.lower_case},
        "config_sentence_transformers.json": {
            "prompts": recipe.prompts,
            "default_prompt_name": recipe.default_prompt,
            "similarity_fn_name": "cosine",
        },
        "1_Pooling/config.json": pooling,
    }
    for path in paths[1:]:
        (folder / path).mkdir()
    for path, module in zip(paths[2:], recipe.after, strict=True):
        if isinstance(module, Dense):
            files[f"{path}/config.json"] = module.config
            save_file(module.state_dict(), folder / path / "model.safetensors")
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2), encoding="utf-8")
