"""An encoder's layer in the form that only predicts, on a CPU.

For one short text, calling an operator takes about as long as its work. So the queries, keys and values come
from one product, sums are made in place, and the residual stream stays in the products' precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glotfit.models.packed.attention import Pattern
from glotfit.models.packed.precision import fill_to

Function = Callable[[Tensor], Tensor]
# Makes one product of linear layers that read the same input.
Fuse = Callable[[Sequence[nn.Linear]], Function]


@dataclass(frozen=True)
class FusedLayer:
    """It computes what `Layer` does, without dropout and without gradients."""

    query_key_value: Function
    output: Function
    attention_norm: Function
    up: Function
    activation: Function
    down: Function
    feed_forward_norm: Function
    head_size: int
    norm_first: bool = False

    def __call__(self, hidden: Tensor, pattern: Pattern, wanted: Tensor | None = None) -> Tensor:
        """[tokens, width] in and out. Given the indices of the `wanted` tokens, the result has only those."""
        attended = self._attend(self.attention_norm(hidden) if self.norm_first else hidden, pattern)
        if wanted is not None:
            hidden = with_filler(hidden[wanted])
            attended = with_filler(attended[wanted])
        hidden = self.output(attended).add_(hidden)
        if self.norm_first:
            return self._feed_forward(self.feed_forward_norm(hidden)).add_(hidden)
        hidden = self.attention_norm(hidden)
        return self.feed_forward_norm(self._feed_forward(hidden).add_(hidden))

    def _attend(self, hidden: Tensor, pattern: Pattern) -> Tensor:
        states = self.query_key_value(hidden).view(hidden.shape[0], 3, -1, self.head_size)
        query, key, value = states.unbind(1)  # each [tokens, heads, head_size]
        return pattern(query, key, value, self.head_size**-0.5, 0.0).flatten(1).to(hidden.dtype)

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        return self.down(self.activation(self.up(hidden)))


def with_filler(packed: Tensor) -> Tensor:
    """[tokens, ...] filled to a round number of tokens, as oneDNN builds and keeps a kernel for each."""
    count = len(packed)
    if count <= 32:
        return packed
    multiple = 4 if count <= 128 else 16
    return fill_to(packed, count + -count % multiple)


def as_function(norm: nn.Module) -> Function:
    """The norm without the way through a module's hooks, which takes as long as a short text's norm."""
    if type(norm) is not nn.LayerNorm:
        return norm
    shape, weight, bias, eps = norm.normalized_shape, norm.weight, norm.bias, norm.eps
    return lambda hidden: torch.layer_norm(hidden, shape, weight, bias, eps)
