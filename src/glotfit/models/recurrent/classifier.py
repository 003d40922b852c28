"""The recurrent classifier."""

import torch
from torch import Tensor

from glotfit.models.pooling import pool
from glotfit.models.recurrent.lstm import LstmNetwork, LstmShape
from glotfit.models.sequences import Sequences

__all__ = ["LstmClassifierNetwork", "LstmShape"]


class LstmClassifierNetwork(LstmNetwork):
    """Embeddings, an LSTM, the maximum of each feature over the text, and a linear layer."""

    def forward(self, batch: Sequences) -> Tensor:
        """[rows, labels] logits."""
        logits, _ = self.with_vectors(batch)
        return logits

    def with_vectors(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The logits, and the [rows, directions x hidden_size] vectors that they follow from."""
        # oneDNN's LSTM fails on bf16 that it would emulate, and builds a bf16 kernel for every new length.
        with torch.autocast("cpu", enabled=False):
            return self._classify(self.states(self.embedding(batch.padded_ids(0)), batch), batch.mask)

    def static(self, ids: Tensor, mask: Tensor) -> Tensor:
        """The same logits from [rows, length] inputs, by operations that depend on the shape alone."""
        logits, _ = self._classify(self.static_states(self.embedding(ids), mask), mask)
        return logits

    def _classify(self, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        pooled = pool(states, mask, "max")  # [rows, directions x hidden_size]
        return self.output(self.dropout(pooled)), pooled
