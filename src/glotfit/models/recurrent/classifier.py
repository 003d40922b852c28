"""The recurrent classifier, in a fused form for CPUs and GPUs and a static one for compilers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glotfit.models.packed.dropout import dropout
from glotfit.models.pooling import pool
from glotfit.models.sequences import Sequences

# One layer in one direction: inputs, mask, weights, and whether to read from the end.
Pass = Callable[[Tensor, Tensor, Sequence[Tensor], bool], Tensor]


@dataclass(frozen=True)
class LstmShape:
    vocabulary_size: int
    labels: int
    embedding_size: int
    hidden_size: int
    layers: int
    bidirectional: bool
    dropout: float


class LstmClassifierNetwork(nn.Module):
    """Embeddings, an LSTM, the maximum of each feature over the text, and a linear layer."""

    def __init__(self, shape: LstmShape, plain: bool = False) -> None:
        super().__init__()
        self.shape, self.plain = shape, plain
        self.embedding = nn.Embedding(shape.vocabulary_size, shape.embedding_size)
        nn.init.normal_(self.embedding.weight, std=0.1)  # so that rare pieces start near nothing
        self.lstm = nn.LSTM(
            shape.embedding_size,
            shape.hidden_size,
            shape.layers,
            batch_first=True,
            dropout=shape.dropout if shape.layers > 1 else 0.0,
            bidirectional=shape.bidirectional,
        )
        self.output = nn.Linear(shape.hidden_size * (1 + shape.bidirectional), shape.labels)

    # oneDNN's LSTM fails on bf16 that it would emulate, and builds a bf16 kernel for every new length.
    @torch.autocast("cpu", enabled=False)
    def forward(self, batch: Sequences) -> Tensor:
        ids = batch.padded_ids(0)
        if batch.layout.widths:
            return self.static(ids, batch.mask)
        if ids.is_cpu and not self.plain:
            return self._layer_by_layer(self._fused_pass, ids, batch.mask)
        packed = nn.utils.rnn.pack_padded_sequence(
            self._embed(ids), batch.lengths, batch_first=True, enforce_sorted=False
        )
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self._classify(states, batch.mask)

    def static(self, ids: Tensor, mask: Tensor) -> Tensor:
        """The same outputs from `[rows, width]` inputs, by operations that depend on the shape alone."""
        return self._layer_by_layer(self._masked_pass, ids, mask)

    def _layer_by_layer(self, run: Pass, ids: Tensor, mask: Tensor) -> Tensor:
        states, directions = self._embed(ids), 1 + self.shape.bidirectional
        for layer in range(self.shape.layers):
            inputs = dropout(states, self.shape.dropout * self.training) if layer else states
            weights = self.lstm.all_weights[layer * directions : (layer + 1) * directions]
            states = torch.cat([run(inputs, mask, own, bool(back)) for back, own in enumerate(weights)], -1)
        return self._classify(states, mask)

    def _fused_pass(self, inputs: Tensor, mask: Tensor, weights: Sequence[Tensor], reverse: bool) -> Tensor:
        """The CPU's fused kernel takes no packed input, so padding must come last in both directions."""
        places, rows = torch.arange(mask.shape[1]), torch.arange(len(mask))[:, None]
        mirrored = (
            rows * len(places) + torch.where(mask, mask.sum(1, keepdim=True) - 1 - places, places)
        ).flatten()

        def turn(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, mirrored).view(values.shape) if reverse else values

        blank = inputs.new_zeros(1, len(inputs), self.shape.hidden_size)
        # With biases, one layer, no dropout, one direction, rows first.
        return turn(
            torch.lstm(turn(inputs), (blank, blank), list(weights), True, 1, 0.0, self.training, False, True)[
                0
            ]
        )

    def _masked_pass(self, inputs: Tensor, mask: Tensor, weights: Sequence[Tensor], reverse: bool) -> Tensor:
        from_input, from_hidden, bias, other_bias = weights
        projected = nn.functional.linear(inputs, from_input, bias + other_bias)
        steps = list(zip(projected.unbind(1), mask[:, :, None].unbind(1), strict=True))
        order = -1 if reverse else 1
        hidden = cell = projected.new_zeros(len(inputs), self.shape.hidden_size)
        states = []
        for gates, real in steps[::order]:
            admit, keep, new, show = (gates + hidden @ from_hidden.T).chunk(4, 1)
            cell = torch.where(real, keep.sigmoid() * cell + admit.sigmoid() * new.tanh(), cell)
            hidden = torch.where(real, show.sigmoid() * cell.tanh(), hidden)
            states.append(hidden)
        return torch.stack(states[::order], 1)

    def _embed(self, ids: Tensor) -> Tensor:
        return dropout(self.embedding(ids), self.shape.dropout * self.training)

    def _classify(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.output(dropout(pool(states, mask, "max"), self.shape.dropout * self.training))
