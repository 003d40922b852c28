"""An LSTM over padded rows, in a fused form for CPUs and GPUs and a static one for compilers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from glotfit.models.packed.dropout import dropout
from glotfit.models.sequences import Sequences

# Runs one layer in one direction. It takes [rows, length, width] inputs, the [rows, length] mask, that
# direction's weights, and whether to read from the end. It gives [rows, length, hidden_size] states.
Direction = Callable[[Tensor, Tensor, Sequence[Tensor], bool], Tensor]


@dataclass(frozen=True)
class LstmShape:
    """The sizes of a recurrent classifier or tagger, as glotfit.json stores them."""

    vocabulary_size: int
    labels: int
    embedding_size: int
    hidden_size: int
    layers: int
    bidirectional: bool
    dropout: float


class LstmNetwork(nn.Module):
    """Embeddings, an LSTM and a linear layer. A subclass joins them in its `forward`."""

    def __init__(self, shape: LstmShape, plain: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.plain = plain
        self.directions = 2 if shape.bidirectional else 1
        self.embedding = nn.Embedding(shape.vocabulary_size, shape.embedding_size)
        nn.init.normal_(self.embedding.weight, std=0.1)  # so that rare tokens start near nothing
        self.lstm = nn.LSTM(
            shape.embedding_size,
            shape.hidden_size,
            shape.layers,
            batch_first=True,
            dropout=shape.dropout if shape.layers > 1 else 0.0,
            bidirectional=shape.bidirectional,
        )
        self.output = nn.Linear(shape.hidden_size * self.directions, shape.labels)

    def states(self, embedded: Tensor, batch: Sequences) -> Tensor:
        """[rows, length, width] inputs to [rows, length, directions x hidden_size] states."""
        if batch.layout.static_lengths:
            return self.static_states(embedded, batch.mask)
        if embedded.is_cpu and not self.plain:
            return self._layer_by_layer(self._fused_direction, embedded, batch.mask)
        return self._packed_states(self.dropout(embedded), batch)

    def static_states(self, embedded: Tensor, mask: Tensor) -> Tensor:
        """The same, by operations that depend on the shape alone."""
        return self._layer_by_layer(self._masked_direction, embedded, mask)

    def dropout(self, values: Tensor) -> Tensor:
        return dropout(values, self.shape.dropout) if self.training else values

    def _packed_states(self, embedded: Tensor, batch: Sequences) -> Tensor:
        """[rows, length, width]. The rows are sorted here, as torch's own sorting waits for the device."""
        lengths = np.array(batch.lengths)
        order = np.argsort(-lengths, kind="stable")
        packed = pack_padded_sequence(
            embedded[batch.layout.put(order)], lengths[order].tolist(), batch_first=True
        )
        with without_unscaled_fp16():
            packed_states, _ = self.lstm(packed)
        states, _ = pad_packed_sequence(packed_states, batch_first=True)
        return states[batch.layout.put(np.argsort(order))]

    def _layer_by_layer(self, run: Direction, states: Tensor, mask: Tensor) -> Tensor:
        for layer in range(self.shape.layers):
            inputs = self.dropout(states)
            weights = self.lstm.all_weights[layer * self.directions : (layer + 1) * self.directions]
            outputs = [run(inputs, mask, weights[0], False)]
            if self.shape.bidirectional:
                outputs.append(run(inputs, mask, weights[1], True))
            states = torch.cat(outputs, -1)
        return states

    def _fused_direction(
        self, inputs: Tensor, mask: Tensor, weights: Sequence[Tensor], reverse: bool
    ) -> Tensor:
        """The CPU's fused kernel takes no packed input, so padding must come last in both directions."""
        if reverse:
            inputs = _reverse_rows(inputs, mask)
        zeros = inputs.new_zeros(1, len(inputs), self.shape.hidden_size)
        states, _, _ = torch.lstm(
            inputs,
            (zeros, zeros),
            list(weights),
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=True,
        )
        return _reverse_rows(states, mask) if reverse else states

    def _masked_direction(
        self, inputs: Tensor, mask: Tensor, weights: Sequence[Tensor], reverse: bool
    ) -> Tensor:
        """The LSTM written out step by step. At padding, the state passes on unchanged."""
        weight_ih, weight_hh, bias_ih, bias_hh = weights
        projected = F.linear(inputs, weight_ih, bias_ih + bias_hh)  # [rows, length, 4 x hidden_size]
        steps = list(zip(projected.unbind(1), mask[:, :, None].unbind(1), strict=True))
        if reverse:
            steps.reverse()
        hidden = cell = projected.new_zeros(len(inputs), self.shape.hidden_size)
        states = []
        for from_input, is_token in steps:
            input_gate, forget_gate, cell_gate, output_gate = (from_input + hidden @ weight_hh.T).chunk(4, 1)
            next_cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
            cell = torch.where(is_token, next_cell, cell)
            hidden = torch.where(is_token, output_gate.sigmoid() * cell.tanh(), hidden)
            states.append(hidden)
        if reverse:
            states.reverse()
        return torch.stack(states, 1)


def without_unscaled_fp16() -> AbstractContextManager[Any]:
    """Encloses an LSTM or a GRU, which under bf16 then runs in fp32 on CUDA.

    Autocast gives cuDNN's kernel fp16 whatever type was asked for. A bf16 run has no loss scaling, so
    small gradients would vanish.
    """
    if torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        return torch.autocast("cuda", enabled=False)
    return nullcontext()


def _reverse_rows(values: Tensor, mask: Tensor) -> Tensor:
    """Reverse the tokens of each row of [rows, length, width], and leave its padding at the end."""
    rows, length = mask.shape
    columns = torch.arange(length)
    last_token = mask.sum(1, keepdim=True) - 1
    mirrored = torch.where(mask, last_token - columns, columns)  # [rows, length]
    row_starts = torch.arange(rows)[:, None] * length
    return values.flatten(0, 1).index_select(0, (row_starts + mirrored).flatten()).view(values.shape)
