"""Running an LSTM one step at a time, for a language model that only predicts on a CPU.

Inputs are [time, streams, width]. The state is the hidden and the cell state, each [layers, streams, size].
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from glotfit.models.kernels.onednn import Product
from glotfit.models.packed.step_products import fixed_product

# A narrower LSTM spends on the calls of each step what it saves on the products.
LEAST_INT8_SIZE = 384

State = tuple[Tensor, ...]


def single_step(lstm: nn.LSTM, inputs: Tensor, state: State) -> tuple[Tensor, State]:
    """`lstm(inputs, state)` for a time of 1. The fused kernel would first rearrange all of its weights."""
    output = inputs[0]
    by_layer = []
    for weights, hidden, cell in zip(lstm.all_weights, *state, strict=True):
        output, cell = torch.lstm_cell(output, (hidden, cell), *weights)
        by_layer.append((output, cell))
    return output[None], tuple(map(torch.stack, zip(*by_layer, strict=True)))


class Int8Lstm:
    """Stands in for `lstm`, whose weights must not change, and multiplies in 8 bits."""

    def __init__(self, lstm: nn.LSTM) -> None:
        self.lstm = lstm

    def __getstate__(self) -> dict[str, Any]:
        """The products cannot be pickled or copied."""
        return {"lstm": self.lstm}

    @cached_property
    def _products(self) -> list[tuple[Product, Product]]:
        """For each layer, the gates' share from its input and from its hidden state."""
        layers: Any = self.lstm.all_weights
        return [
            (
                fixed_product(weight_ih, bias_ih + bias_hh, torch.int8),
                fixed_product(weight_hh, None, torch.int8),
            )
            for weight_ih, weight_hh, bias_ih, bias_hh in layers
        ]

    def __call__(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        size = self.lstm.hidden_size
        steps = list(inputs)
        by_layer = []
        for (from_input, from_hidden), hidden, cell in zip(self._products, *state, strict=True):
            for time, step in enumerate(steps):
                gates = from_input(step).add_(from_hidden(hidden))  # [streams, 4 x size]
                candidate = gates[:, 2 * size : 3 * size].tanh()
                input_gate, forget_gate, _, output_gate = gates.sigmoid_().chunk(4, 1)
                cell = (forget_gate * cell).addcmul_(input_gate, candidate)
                hidden = steps[time] = cell.tanh().mul_(output_gate)
            by_layer.append((hidden, cell))
        return torch.stack(steps), tuple(map(torch.stack, zip(*by_layer, strict=True)))
