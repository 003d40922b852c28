"""The fast path for encoders. It shares the library model's parameters and computes no padding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.fused import Fuse, FusedLayer, as_function, with_filler
from glotfit.models.packed.precision import round_up_tokens, to_autocast_dtype
from glotfit.models.packed.rows_in_use import RowsInUse
from glotfit.models.sequences import Sequences
from glotfit.progress import pause


@dataclass(frozen=True)
class Folding:
    """What `folding.py` must know of the library's classifier to save the folded head inside it."""

    head_dense: str  # the layer before the head's activation
    head_output: str
    # Where the base model has its layers, which must be like BERT's. None if the head can take the mean.
    layer_list: str | None = "encoder.layer"
    has_relu: bool = False  # in place of a tanh
    reads_first_token: bool = False  # where an added layer cannot take the mean


class PackedEncoder(nn.Module, ABC):
    """Token sequences in, `[rows, length, width]` out.

    Each family is a subclass in `families/`. Its constructor takes the library's base model and sets
    `words`, `embedding_dropout` and `layers`. The methods up to `pooler` say what else is its own.
    """

    words: nn.Embedding
    embedding_dropout: float
    layers: nn.ModuleList  # of `Layer`

    folding: Folding | None = None
    # Whether the library's model takes a [rows, 1, length, length] mask, as static shapes need.
    takes_square_mask = True

    # Lower layers that neither learn nor have dropout, so that their outputs never change.
    frozen_layers = 0
    # Where the weights are fixed and on a CPU: the layers as passes without gradients run them.
    fused_layers: list[FusedLayer] | None = None

    @abstractmethod
    def embed(self, batch: Sequences) -> Tensor:
        """[tokens, width]: the input of the first layer, before dropout."""

    def patterns(self, queries: Sequences, keys: Sequences) -> list[Pattern]:
        """How each layer attends. Rotary or relative positions and local windows belong here."""
        return [pattern(queries, keys)] * len(self.layers)

    def finish(self, hidden: Tensor) -> Tensor:
        """What follows the last layer."""
        return hidden

    @staticmethod
    def fused(layer: Any, fuse: Fuse) -> FusedLayer:
        """One of the `layers`, for predicting."""
        attention = layer.attention.block
        feed_forward = layer.feed_forward.block
        return FusedLayer(
            query_key_value=fuse([attention.query, attention.key, attention.value]),
            output=fuse([attention.output]),
            attention_norm=as_function(layer.attention.norm),
            up=fuse([feed_forward.up]),
            activation=feed_forward.activation,
            down=fuse([feed_forward.down]),
            feed_forward_norm=as_function(layer.feed_forward.norm),
            head_size=attention.query.out_features // attention.heads,
        )

    @staticmethod
    def first_position(config: Any) -> int:
        """The position id of a text's first token."""
        return 0

    @staticmethod
    @abstractmethod
    def stock_head(classifier: Any) -> nn.Module:
        """The modules of the library's classifier that take `[rows, 1, width]` vectors to logits."""

    @staticmethod
    def stock_head_reads_mean(config: Any) -> bool:
        """Whether those vectors are the means of the texts' tokens, and not their first tokens."""
        return False

    @staticmethod
    def pooler(classifier: Any) -> nn.Linear | None:
        """The layer before a tanh through which that head reads, if the base model brings one."""
        return None

    @property
    def width(self) -> int:
        return int(self.words.embedding_dim)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be pickled or copied."""
        return super().__getstate__() | {"fused_layers": None}

    def fuse(self, fuse: Fuse | None) -> None:
        """From now on the weights must not change. None undoes it."""
        self.fused_layers = [self.fused(layer, fuse) for layer in self.layers] if fuse else None

    @property
    def runs_fused(self) -> bool:
        return self.fused_layers is not None and not torch.is_grad_enabled()

    def rounded_up(self, packed: Tensor) -> Tensor:
        """[tokens, ...] with as many filler tokens as the layers see in this pass."""
        return with_filler(packed) if self.runs_fused else round_up_tokens(packed)

    def train_only(self, ids: np.ndarray) -> None:
        """Keep gradients and optimizer state for the embeddings of these tokens alone."""
        if self.words.weight.requires_grad:
            self.words = RowsInUse(self.words, ids)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for index in range(self.frozen_layers):
            self.layers[index].eval()
        return self

    def frozen_outputs(self, batch: Sequences, patterns: list[Pattern] | None = None) -> Tensor:
        """[tokens, width] after the embeddings and the frozen layers."""
        hidden = self.embed(batch)
        if self.training and not self.frozen_layers:
            hidden = dropout(hidden, self.embedding_dropout)
        hidden = round_up_tokens(hidden)
        patterns = patterns or self.patterns(batch, batch)
        for index in range(self.frozen_layers):
            hidden = self.layers[index](hidden, patterns[index])
        return hidden

    def forward(self, batch: Sequences, first_only: bool = False) -> Tensor:
        """With `first_only` the length is 1."""
        patterns = self.patterns(batch, batch)
        if self.runs_fused:
            return self._fused_pass(batch, patterns, first_only)
        if batch.frozen_outputs is None:
            hidden = self.frozen_outputs(batch, patterns)
        else:
            hidden = round_up_tokens(batch.frozen_outputs)
        return self.upper_layers(hidden, batch, patterns, first_only)

    def upper_layers(
        self, hidden: Tensor, batch: Sequences, patterns: list[Pattern], first_only: bool
    ) -> Tensor:
        """All that follows the frozen layers. With `first_only` the last one works for that token alone."""
        for index in range(self.frozen_layers, len(self.layers) - 1):
            hidden = self.layers[index](hidden, patterns[index])  # [tokens, width]

        last_layer = self.layers[-1]
        if not first_only:
            return batch.pad(last_layer(hidden, patterns[-1]))
        first_tokens = hidden[batch.bounds[:-1]]  # [rows, width]
        first_to_all = self.patterns(batch.first_tokens, batch)[-1]
        return last_layer(first_tokens, first_to_all, hidden)[:, None]

    def _fused_pass(self, batch: Sequences, patterns: list[Pattern], first_only: bool) -> Tensor:
        assert self.fused_layers
        *lower_layers, last_layer = self.fused_layers
        hidden = to_autocast_dtype(with_filler(self.embed(batch)))  # [tokens, width]
        for layer, layer_pattern in zip(lower_layers, patterns, strict=False):
            pause()  # these are no modules, before each of which a server pauses by itself
            hidden = layer(hidden, layer_pattern)
        if first_only:
            first_tokens = last_layer(hidden, patterns[-1], batch.bounds[:-1])[: len(batch)]
            return self.finish(first_tokens.float())[:, None]
        return batch.pad(self.finish(last_layer(hidden, patterns[-1]).float()))
