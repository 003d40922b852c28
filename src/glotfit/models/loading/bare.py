"""Opening an encoder without transformers, whose import takes longer than all the rest of a short command.

The fast path borrows only plain torch modules from the library's model. A bare model holds the same modules
under the same names, and has no forward pass. It can answer, but it cannot be trained, saved or exported.
Whatever is unusual or wrong with a model's files is left to the library, which handles it or says why not.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from glotfit.models.networks import why_not_packed
from glotfit.runs.records import MODEL_INFO
from glotfit.storage import disk
from glotfit.tokens.standalone import StandaloneTokenizer

# What the library leaves out of a config.json where it has the default value.
_CONFIG_DEFAULTS = {
    "is_encoder_decoder": False,
    "is_decoder": False,
    "problem_type": None,
    "architectures": None,
    "id2label": {0: "LABEL_0", 1: "LABEL_1"},
}
# The classes that do nothing but run their tokenizer.json, and whether they give a pair's segments.
_GIVES_SEGMENTS = {
    "TokenizersBackend": False,
    "BertTokenizer": True,
    "DistilBertTokenizer": False,
    "RobertaTokenizer": False,
    "XLMRobertaTokenizer": False,
}
_DISTILBERT_EPSILON = 1e-12  # its configuration has no setting for it


class SavedConfig(SimpleNamespace):
    """A config.json that the library wrote, and that therefore states every setting of its architecture."""

    @property
    def num_labels(self) -> int:
        return len(self.id2label)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


class SavedTokenizer(StandaloneTokenizer):
    """The tokenizer of a model that glotfit saved, whose tokenizer.json is exactly what it trained with."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(folder / "tokenizer.json")
        self.backend_tokenizer = self.backend
        self.pad_token_id = cast(int, self.backend.token_to_id(settings["pad_token"]))
        self.truncation_side = settings.get("truncation_side", self.truncation_side)
        added = self.backend.get_added_tokens_decoder()
        self.all_special_ids = [token_id for token_id, token in added.items() if token.special]
        self.gives_segments = _GIVES_SEGMENTS[settings["tokenizer_class"]]
        if "model_input_names" in settings:
            self.gives_segments = "token_type_ids" in settings["model_input_names"]

    def __call__(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        fields = super().__call__(*arguments, **options)
        if not self.gives_segments:
            fields.pop("token_type_ids", None)
        return fields


class Parts(nn.Module):
    """Modules and settings by name."""

    def __init__(self, /, **parts: Any) -> None:
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


class BareModel(Parts):
    """An encoder. One with a head has the encoder as its part `base_model_prefix`."""

    config: Any
    base_model_prefix = ""

    @property
    def base_model(self) -> nn.Module:
        return self.get_submodule(self.base_model_prefix)


def saved_config(folder: Path) -> SavedConfig | None:
    """None unless glotfit saved this model, and it can be opened bare."""
    if not (folder / MODEL_INFO).is_file():
        return None
    values = _CONFIG_DEFAULTS | disk.read_json(folder / "config.json")
    values["id2label"] = {int(number): name for number, name in values["id2label"].items()}
    if values["model_type"] == "distilbert":  # the library knows these by two names
        values |= {"hidden_size": values["dim"], "num_hidden_layers": values["n_layers"]}
    config = SavedConfig(**values)
    return config if _can_be_bare(config) else None


def _can_be_bare(config: Any) -> bool:
    """Only the fast path can run a model that has no forward pass."""
    return config.model_type in _FAMILIES and not why_not_packed(config)


def saved_tokenizer(folder: Path) -> SavedTokenizer | None:
    """None unless glotfit saved this tokenizer, and it needs none of the library's code."""
    if not (folder / MODEL_INFO).is_file():
        return None
    settings = disk.read_json(folder / "tokenizer_config.json")
    if settings.get("tokenizer_class") not in _GIVES_SEGMENTS or settings.get("split_special_tokens"):
        return None
    return SavedTokenizer(folder, settings)


def bare_model(auto_class: str, folder: Path, config: Any) -> BareModel | None:
    """What the library's `auto_class` would load. None if that takes the library."""
    if not _can_be_bare(config):
        return None
    activation = config.activation if config.model_type == "distilbert" else config.hidden_act
    if activation != "gelu" or getattr(config, "quantization_config", None):
        return None
    prefix, build_body, add_head = _FAMILIES[config.model_type]
    # Windows cannot replace a file that is mapped, as training the run further would have to.
    weights = load_file(folder / "model.safetensors", backend="pread" if sys.platform == "win32" else "mmap")
    with torch.device("meta"):  # every weight is about to be replaced
        model = build_body(config)
        if auto_class == "AutoModel":
            weights = {name.removeprefix(f"{prefix}."): weight for name, weight in weights.items()}
        else:
            model = BareModel(config=config, base_model_prefix=prefix, **{prefix: model})
        if auto_class == "AutoModelForSequenceClassification":
            add_head(model, config)
        elif auto_class == "AutoModelForTokenClassification":
            model.classifier = nn.Linear(config.hidden_size, config.num_labels)
    model.load_state_dict({name: weights[name].float() for name in model.state_dict()}, assign=True)
    return model.eval()


def in_library(model: Any) -> Any:
    """A bare model's encoder as the library has it, with a forward pass. Any other model as it is."""
    if not isinstance(model, BareModel):
        return model
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**model.config.to_dict())
    with torch.random.fork_rng(devices=()):
        body = AutoModel.from_config(config, dtype=torch.float32)
    body.load_state_dict(model.base_model.state_dict(), strict=False)  # a bare encoder has no pooler
    return body.eval()


# The modules of each family, under the library's names. No dropout is ever used.


class _FirstToken(nn.Module):
    def forward(self, hidden: Tensor) -> Tensor:
        return hidden[:, 0]


def _table(rows: int, width: int) -> nn.Embedding:
    """Without the random start, for which torch would import its compiler on the meta device."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


def _bert(config: Any) -> BareModel:
    width = config.hidden_size
    embeddings = Parts(
        word_embeddings=_table(config.vocab_size, width),
        position_embeddings=_table(config.max_position_embeddings, width),
        token_type_embeddings=_table(config.type_vocab_size, width),
        LayerNorm=nn.LayerNorm(width, config.layer_norm_eps),
        dropout=nn.Dropout(0),
        padding_idx=config.pad_token_id,
    )
    layers = nn.ModuleList(_bert_layer(config) for _ in range(config.num_hidden_layers))
    return BareModel(config=config, embeddings=embeddings, encoder=Parts(layer=layers))


def _bert_layer(config: Any) -> Parts:
    width, inner_width = config.hidden_size, config.intermediate_size

    def output(inputs: int) -> Parts:
        norm = nn.LayerNorm(width, config.layer_norm_eps)
        return Parts(dense=nn.Linear(inputs, width), LayerNorm=norm, dropout=nn.Dropout(0))

    projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
    attention = Parts(**projections, num_attention_heads=config.num_attention_heads, dropout=nn.Dropout(0))
    return Parts(
        attention=Parts(self=attention, output=output(width)),
        intermediate=Parts(dense=nn.Linear(width, inner_width), intermediate_act_fn=nn.GELU()),
        output=output(inner_width),
    )


def _pooler(width: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(first=_FirstToken(), dense=nn.Linear(width, width), tanh=nn.Tanh()))


def _add_bert_head(model: BareModel, config: Any) -> None:
    model.base_model.pooler = _pooler(config.hidden_size)
    model.dropout = nn.Dropout(0)
    model.classifier = nn.Linear(config.hidden_size, config.num_labels)


def _add_roberta_head(model: BareModel, config: Any) -> None:
    model.classifier = _pooler(config.hidden_size)
    model.classifier.out_proj = nn.Linear(config.hidden_size, config.num_labels)


def _distilbert(config: Any) -> BareModel:
    embeddings = Parts(
        word_embeddings=_table(config.vocab_size, config.dim),
        position_embeddings=_table(config.max_position_embeddings, config.dim),
        LayerNorm=nn.LayerNorm(config.dim, _DISTILBERT_EPSILON),
        dropout=nn.Dropout(0),
    )
    layers = nn.ModuleList(_distilbert_layer(config) for _ in range(config.n_layers))
    return BareModel(config=config, embeddings=embeddings, transformer=Parts(layer=layers))


def _distilbert_layer(config: Any) -> Parts:
    width, inner_width = config.dim, config.hidden_dim
    projections = {name: nn.Linear(width, width) for name in ("q_lin", "k_lin", "v_lin", "out_lin")}
    up, down = nn.Linear(width, inner_width), nn.Linear(inner_width, width)
    return Parts(
        attention=Parts(**projections, n_heads=config.n_heads, dropout=nn.Dropout(0)),
        sa_layer_norm=nn.LayerNorm(width, _DISTILBERT_EPSILON),
        ffn=Parts(lin1=up, activation=nn.GELU(), lin2=down, dropout=nn.Dropout(0)),
        output_layer_norm=nn.LayerNorm(width, _DISTILBERT_EPSILON),
    )


def _add_distilbert_head(model: BareModel, config: Any) -> None:
    model.pre_classifier = nn.Linear(config.dim, config.dim)
    model.dropout = nn.Dropout(0)
    model.classifier = nn.Linear(config.dim, config.num_labels)


# By `model_type`: the encoder's name in a model with a head, the encoder, and the head that classifies texts.
_FAMILIES: dict[str, tuple[str, Callable[[Any], BareModel], Callable[[BareModel, Any], None]]] = {
    "bert": ("bert", _bert, _add_bert_head),
    "roberta": ("roberta", _bert, _add_roberta_head),
    "xlm-roberta": ("roberta", _bert, _add_roberta_head),
    "camembert": ("roberta", _bert, _add_roberta_head),
    "distilbert": ("distilbert", _distilbert, _add_distilbert_head),
}
