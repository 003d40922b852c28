"""A tagger on a pretrained encoder, on torch. It is saved as the library's token classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.errors import ModelError
from glotfit.models import folding, heads
from glotfit.models.backends import Executor, TorchBackend
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.padded import PaddedClassifier
from glotfit.models.sequences import Sequences
from glotfit.tasks.tag.decoding import TagSet
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.predictor import Tagger

_STOCK_CLASS = "AutoModelForTokenClassification"

_SNIPPET = """\
from transformers import pipeline

tagger = pipeline("token-classification", folder, aggregation_strategy="simple")
# This takes each piece's best tag alone, and cuts a long text unless you give it a `stride`.
# glotfit keeps words whole, and takes the best valid sequence.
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
