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
from glotfit.models.loading.pretrained import load_config, loading
from glotfit.models.pooling import MODES, SWITCHES, pool, stated_modes
from glotfit.models.sequences import Sequences
from glotfit.storage import disk
from glotfit.tasks.embed.info import Prompting

# Settings of the Transformer module that change what the network is given.
_INPUT_SETTINGS = (
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "config_kwargs",
    "config_args",
    "query_length",
    "document_length",
    "query_expansion",
)
_POOLED = "sentence_embedding"  # the library's name for what the pooling gives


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


def _first_dimensions(width: int, kept: int) -> Dense:
    """`truncate_dim` as a layer, so that it is trained, saved and exported like any other."""
    layer = linear_layer(width, kept)
    layer.linear.load_state_dict({"weight": torch.eye(kept, width), "bias": torch.zeros(kept)})
    return layer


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
    similarity: str = "cosine"  # by which the starting model compares vectors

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
        if general.get("model_type") == "CrossEncoder":
            return Recipe()  # the library too takes nothing but its transformer
        transformer = _read_optional(folder / "sentence_bert_config.json")
        modules = _read_optional(folder / "modules.json")
        if reason := _why_unsupported(folder, general, transformer, modules):
            raise ModelError(
                f"glotfit cannot give the vectors of the model in {folder}: {reason}.\n"
                "Use it in its own library, or choose another model."
            )

        prompts = {name: text or "" for name, text in (general.get("prompts") or {}).items()}
        recipe = Recipe(lower_case=bool(transformer.get("do_lower_case")), prompts=prompts)
        recipe.similarity = general.get("similarity_fn_name") or recipe.similarity
        if general.get("default_prompt_name") in prompts:
            recipe.default_prompt = general["default_prompt_name"]
        for entry in modules:
            _add_module(recipe, folder, entry)
        if kept := general.get("truncate_dim"):
            width = recipe.width(load_config(folder).hidden_size)
            if kept < width:
                recipe.after.append(_first_dimensions(width, kept))
    return recipe


def _why_unsupported(
    folder: Path, general: dict[str, Any], transformer: dict[str, Any], modules: list[dict[str, str]]
) -> str | None:
    """What the model does that a `Recipe` cannot say."""
    kind = general.get("model_type", "SentenceTransformer")
    if kind != "SentenceTransformer":
        return f"it is a {kind}, which does not give one dense vector for a text"
    if "ColBERT" in str(_read_optional(folder / "config.json").get("architectures")):
        return "it is a ColBERT, which gives a vector for each token"
    modalities = transformer.get("modality_config") or {}
    if "message" in modalities:
        return "it reads each text through a chat template"
    if modalities.get("text", {}).get("method_output_name", "last_hidden_state") != "last_hidden_state":
        return "it does not pool its transformer's last layer"
    if setting := next(filter(transformer.get, _INPUT_SETTINGS), None):
        return f"its sentence_bert_config.json sets {setting}"

    kinds = [entry["type"].rpartition(".")[2] for entry in modules]
    if "Dense" in kinds[:2] or "Normalize" in kinds[:2]:
        return "it changes the vector of each token, as ColBERT does"
    for entry in modules:
        if not entry["type"].startswith("sentence_transformers."):
            return f"its module {entry['type']} needs code of its own"
    return None


def _add_module(recipe: Recipe, folder: Path, entry: dict[str, str]) -> None:
    kind = entry["type"].rpartition(".")[2]
    path = entry["path"]
    if kind == "Transformer" and not path:
        return
    config = _read_optional(folder / path / "config.json")
    follows_pooling = all(
        (config.get(f"module_{end}_name") or _POOLED) == _POOLED for end in ("input", "output")
    )
    if kind == "Pooling":
        _read_pooling(recipe, config)
    elif kind == "Dense" and follows_pooling:
        recipe.after.append(_read_dense(folder / path, config))
    elif kind == "Normalize" and follows_pooling:
        recipe.after.append(Normalize())
    else:
        place = path or "its top folder"
        raise ModelError(f"{folder} has a {kind} module in {place}, which glotfit cannot train.")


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


def _read_pooling(recipe: Recipe, config: dict[str, Any]) -> None:
    recipe.modes = stated_modes(config)
    recipe.include_prompt = config.get("include_prompt", True)
    if not recipe.modes or not set(recipe.modes) <= set(MODES):
        raise ValueError(f"its pooling is {recipe.modes or 'missing'}")


def _read_dense(folder: Path, config: dict[str, Any]) -> Dense:
    dense = Dense(config)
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
    in_order_of_switches = [mode for mode in SWITCHES if mode in recipe.modes]
    if recipe.modes != in_order_of_switches:
        return config | {"pooling_mode": recipe.modes}
    return config | {switch: mode in recipe.modes for mode, switch in SWITCHES.items()}


def _module_entry(index: int, kind: str, path: str) -> dict[str, Any]:
    return {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
