"""The recurrent classifier, in a fused form for CPUs and GPUs and a static one for compilers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glotfit.models.dropout import dropout
from glotfit.models.pooling import pool
from glotfit.models.sequences import Sequences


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

    def __init__(self, shape: LstmShape) -> None:
        super().__init__()
        self.shape = shape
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

    def forward(self, batch: Sequences) -> Tensor:
        embedded = self._embed(batch.padded_ids(0))
        packed = nn.utils.rnn.pack_padded_sequence(
            embedded, batch.lengths, batch_first=True, enforce_sorted=False
        )
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self._classify(states, batch.mask)

    def static(self, ids: Tensor, mask: Tensor) -> Tensor:
        """The same outputs from `[rows, width]` inputs, by operations that depend on the shape alone."""
        states = self._embed(ids)
        for layer in range(self.shape.layers):
            inputs = dropout(states, self.shape.dropout * self.training) if layer else states
            directions = ("", "_reverse") if self.shape.bidirectional else ("",)
            states = torch.cat([self._masked_pass(inputs, mask, f"l{layer}{end}") for end in directions], -1)
        return self._classify(states, mask)

    def _masked_pass(self, inputs: Tensor, mask: Tensor, name: str) -> Tensor:
        weights = {
            part: getattr(self.lstm, f"{part}_{name}")
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        }
        projected = nn.functional.linear(
            inputs, weights["weight_ih"], weights["bias_ih"] + weights["bias_hh"]
        )
        steps = list(zip(projected.unbind(1), mask[:, :, None].unbind(1), strict=True))
        order = -1 if name.endswith("_reverse") else 1
        hidden = cell = projected.new_zeros(len(inputs), self.shape.hidden_size)
        states = []
        for gates, real in steps[::order]:
            admit, keep, new, show = (gates + hidden @ weights["weight_hh"].T).chunk(4, 1)
            cell = torch.where(real, keep.sigmoid() * cell + admit.sigmoid() * new.tanh(), cell)
            hidden = torch.where(real, show.sigmoid() * cell.tanh(), hidden)
            states.append(hidden)
        return torch.stack(states[::order], 1)

    def _embed(self, ids: Tensor) -> Tensor:
        return dropout(self.embedding(ids), self.shape.dropout * self.training)

    def _classify(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.output(dropout(pool(states, mask, "max"), self.shape.dropout * self.training))
