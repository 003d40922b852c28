"""The fast path for encoders. It shares the library model's parameters and computes no padding."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.precision import round_up_tokens
from glotfit.models.packed.rows_in_use import RowsInUse
from glotfit.models.sequences import Sequences


class PackedEncoder(nn.Module, ABC):
    """Token sequences in, `[rows, length, width]` out.

    Each family is a subclass in `families/`. Its constructor takes the library's base model and sets
    `words`, `embedding_dropout` and `layers`. The methods up to `pooler` say what else is its own.
    """

    words: nn.Embedding
    embedding_dropout: float
    layers: nn.ModuleList  # of `Layer`

    # Where the library's classifier has the layers before and after its head's tanh. A family that names
    # them has BERT's layers too, so that mean pooling can be folded into it.
    head_dense: str | None = None
    head_output: str | None = None

    # Lower layers that neither learn nor have dropout, so that their outputs never change.
    frozen_layers = 0

    @abstractmethod
    def embed(self, batch: Sequences) -> Tensor:
        """[tokens, width]: the input of the first layer, before dropout."""

    def patterns(self, queries: Sequences, keys: Sequences) -> list[Pattern]:
        """How each layer attends. Rotary or relative positions and local windows belong here."""
        return [pattern(queries, keys)] * len(self.layers)

    @staticmethod
    def first_position(config: Any) -> int:
        """The position id of a text's first token."""
        return 0

    @staticmethod
    @abstractmethod
    def stock_head(classifier: Any) -> nn.Module:
        """The modules of the library's classifier that take `[rows, 1, width]` first tokens to logits."""

    @staticmethod
    def pooler(classifier: Any) -> nn.Linear | None:
        """The layer before a tanh through which that head reads, if the base model brings one."""
        return None

    @property
    def width(self) -> int:
        return int(self.words.embedding_dim)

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
        """With `first_only` the length is 1, and the last layer does the work for that token alone."""
        patterns = self.patterns(batch, batch)
        if batch.frozen_outputs is None:
            hidden = self.frozen_outputs(batch, patterns)
        else:
            hidden = round_up_tokens(batch.frozen_outputs)
        for index in range(self.frozen_layers, len(self.layers) - 1):
            hidden = self.layers[index](hidden, patterns[index])  # [tokens, width]

        last_layer = self.layers[-1]
        if not first_only:
            return batch.pad(last_layer(hidden, patterns[-1]))
        first_tokens = hidden[batch.bounds[:-1]]  # [rows, width]
        first_to_all = self.patterns(batch.first_tokens, batch)[-1]
        return last_layer(first_tokens, first_to_all, hidden)[:, None]
