"""A tagger on a pretrained encoder, on torch. It is saved as the library's token classifier."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.config.commands import ModelOptions
from glotfit.data.findings import listed
from glotfit.errors import ModelError, SettingsError
from glotfit.models import folding, heads
from glotfit.models.backends import Executor, TorchBackend
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import own_limit
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.padded import PaddedClassifier
from glotfit.models.sequences import Sequences
from glotfit.predictor import Predictor
from glotfit.runs.records import MODEL_FORMAT
from glotfit.tasks.pretrained import Pretrained
from glotfit.tasks.tag.decoding import TagSet
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.spans import find_scheme
from glotfit.tasks.tag.spec import DEFAULT_LENGTHS, TAG
from glotfit.tasks.tag.spellings import find_spelling

_STOCK_CLASS = "AutoModelForTokenClassification"

_SNIPPET = """\
from transformers import pipeline

# This takes each piece's best tag alone. glotfit keeps words whole and takes the best valid sequence.
tagger = pipeline("token-classification", folder, aggregation_strategy="simple")
if max(map(len, tagger.tokenizer(texts)["input_ids"])) > tagger.tokenizer.model_max_length:
    raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
spans = tagger(texts)
"""


def has_tagging_head(config: Any) -> bool:
    return any(name.endswith("ForTokenClassification") for name in config.architectures or ())


def config_tag_names(config: Any) -> list[str]:
    """In the order of the outputs."""
    return [str(name) for _, name in sorted(config.id2label.items())]


class PackedTagger(nn.Module):
    """Token sequences in, `[rows, length, tags]` logits out."""

    def __init__(self, model: Any, pad_id: int) -> None:
        super().__init__()
        self.encoder = encoder_network(model.base_model, pad_id, fast_path=True)
        # Every family with a fast path declares its head's modules in the order in which they run.
        self.head = nn.Sequential(*(module for module in model.children() if module is not model.base_model))

    def forward(self, batch: Sequences) -> Tensor:
        return self.head(self.encoder(batch))


class TorchTransformer(TorchBackend):
    static = True

    def __init__(self, model: Any, tokenizer: Any, tag_set: TagSet, plain: bool) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ModelError(
                "This model's tokenizer does not say where its pieces are in a text, which a tagger needs.\n"
                "Choose a model that has a tokenizer.json, such as XLM-R."
            )
        self.model = model
        self.tokenizer = tokenizer
        model.config.id2label = dict(enumerate(tag_set.names))
        model.config.label2id = {name: number for number, name in enumerate(tag_set.names)}
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        network_class = PackedTagger if self.fast_path else PaddedClassifier
        super().__init__(network_class(model, tokenizer.pad_token_id))

    @classmethod
    def open(cls, folder: Path, info: TaggerInfo, plain: bool) -> Self:
        """Open what `save` wrote."""
        model = pretrained.load_model(_STOCK_CLASS, folder, pretrained.load_config(folder), needs_head=True)
        return cls(model, pretrained.load_tokenizer(folder), info.tag_set, plain)

    @classmethod
    def create(
        cls, folder: Path, config: Any, tag_set: TagSet, plain: bool
    ) -> tuple[Self, dict[str, Tensor]]:
        """With a new output layer. Also the weights and bias of each tag that `folder` was trained for."""
        model = pretrained.load_model(_STOCK_CLASS, folder, config)
        if folding.can_fold(config) and folding.folding_of(config).layer_list and folding.is_folded(model):
            folding.drop_pooling_layer(model)  # it belongs to a classifier's head
        name, old = heads.stock_output(model)
        old_rows = {}
        if has_tagging_head(config) and old.bias is not None:
            rows = torch.cat([old.weight, old.bias[:, None]], 1).detach()  # [tags, width + 1]
            old_rows = dict(zip(config_tag_names(config), rows, strict=True))

        output = nn.Linear(old.in_features, len(tag_set.names), bias=old.bias is not None)
        nn.init.normal_(output.weight, std=0.02)
        model.set_submodule(name, output)
        config.problem_type = None
        return cls(model, pretrained.load_tokenizer(folder), tag_set, plain), old_rows

    @property
    def output_layer(self) -> nn.Linear:
        _, layer = heads.stock_output(self.model)
        return layer

    def tagger(self, tag_set: TagSet, max_length: int) -> Tagger:
        """The predictor over this backend."""
        self.tokenizer.model_max_length = max_length  # so that the limit travels with the saved model
        reader = PieceReader(self.tokenizer.backend_tokenizer, tag_set, max_length)
        return Tagger(self, reader, tag_set, max_length)

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """See `Encodes.run`. The only output is "logits"."""
        return [executor.layout.fetch(self.network(Sequences(batch, executor.layout)))]

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        return {"head": "stock"}

    def snippet(self) -> str:
        return _SNIPPET


class PretrainedTagger(Pretrained):
    """A tagger that glotfit did not train: its tags come from the library's configuration."""

    def why_unsupported(self, config: Any) -> str | None:
        if not has_tagging_head(config):
            return "it has no trained head for tagging words, so its answers would be random"
        return None

    def recognizes(self, folder: Path, config: Any) -> bool:
        return has_tagging_head(config)

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        tags = _tag_names(config_tag_names(pretrained.load_config(folder)), options.label_names)
        spelling = find_spelling([[tag] for tag in tags])
        tags = ["|".join(spelling.usual(tag)) for tag in tags]
        values = {
            "format_version": MODEL_FORMAT,
            "task": TAG.name,
            "head": "stock",
            "tags": tags,
            "plain_tags": find_scheme([tags]) == "plain",
            "own_tags": False,
            # Most were trained on sentences, and have never seen their last positions in use.
            "max_length": min(own_limit(folder), DEFAULT_LENGTHS.text),
        }
        info = TaggerInfo.parse(values)
        return TorchTransformer.open(folder, info, plain).tagger(info.tag_set, info.max_length)


PRETRAINED = PretrainedTagger()


def _tag_names(stated: list[str], given: list[str]) -> list[str]:
    names = [name.strip() for name in ",".join(given).split(",")] if given else stated
    if len(names) != len(stated) or not all(names):
        raise SettingsError(
            f"--label-names needs a name for each of the model's {len(stated)} outputs: {listed(stated)}."
        )
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        raise ModelError(
            f"The model's {len(names)} tags have no names, so nothing says where a span begins.\n"
            "Name them in their order, as in --label-names O,B-PER,I-PER"
        )
    return names
