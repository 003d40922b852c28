"""A transformer layer over packed tokens, assembled from a pretrained model's own modules.

Checkpoints store parameters under the attribute names used here and in `families/`, so those must stay.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from glotfit.models.packed.attention import Pattern
from glotfit.models.packed.dropout import dropout, dropout_add
from glotfit.models.packed.precision import to_autocast_dtype


class EncoderOutput(NamedTuple):
    """What a decoder's cross-attention reads."""

    pattern: Pattern
    hidden: Tensor  # [source tokens, width]


class Attention(nn.Module):
    """Multi-head attention. Unless `scaled` is off, scores are divided by the root of the head size."""

    def __init__(
        self,
        query: nn.Module,
        key: nn.Module,
        value: nn.Module,
        output: nn.Module,
        heads: int,
        dropout: float,
        scaled: bool = True,
    ) -> None:
        super().__init__()
        self.query = query
        self.key = key
        self.value = value
        self.output = output
        self.heads = heads
        self.dropout = dropout
        self.scaled = scaled

    def forward(self, hidden: Tensor, pattern: Pattern, context: Tensor | None = None) -> Tensor:
        """`hidden` is [tokens, width]. Keys and values come from `context`, or else from `hidden` too."""
        hidden = to_autocast_dtype(hidden)
        context = hidden if context is None else to_autocast_dtype(context)
        projections = self.query(hidden), self.key(context), self.value(context)
        # Each becomes [tokens, heads, head_size].
        query, key, value = (states.unflatten(1, (self.heads, -1)) for states in projections)
        scale = query.shape[-1] ** -0.5 if self.scaled else 1.0
        dropout_p = self.dropout if self.training else 0.0
        attended = pattern(query, key, value, scale, dropout_p)
        return self.output(attended.flatten(1))


class FeedForward(nn.Module):
    """Two linear layers around an activation. With a `gate`, its output multiplies the activation's."""

    def __init__(
        self,
        up: nn.Module,
        activation: Callable[[Tensor], Tensor],
        down: nn.Module,
        dropout: float = 0.0,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.up = up
        self.activation = activation
        self.down = down
        self.dropout = dropout
        self.gate = gate

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = to_autocast_dtype(hidden)  # [tokens, width]
        inner = self.activation(self.up(hidden))  # [tokens, inner width]
        if self.gate is not None:
            inner = inner * self.gate(hidden)
        if self.training:
            inner = dropout(inner, self.dropout)
        return self.down(inner)


class Residual(nn.Module):
    """A block with its dropout, its skip connection and its norm, which comes first or last."""

    def __init__(self, block: nn.Module, norm: nn.Module, dropout: float, norm_first: bool = False) -> None:
        super().__init__()
        self.block = block
        self.norm = norm
        self.dropout = dropout
        self.norm_first = norm_first

    def forward(self, hidden: Tensor, *block_arguments: object) -> Tensor:
        dropout_p = self.dropout if self.training else 0.0
        if self.norm_first:
            update = self.block(self.norm(hidden), *block_arguments)
            return dropout_add(hidden, update, dropout_p)
        update = self.block(hidden, *block_arguments)
        return self.norm(dropout_add(hidden, update, dropout_p))


class Layer(nn.Module):
    """Self-attention, then in a decoder cross-attention, then the feed-forward block."""

    gradient_checkpointing = False

    def __init__(self, attention: Residual, feed_forward: Residual, cross: Residual | None = None) -> None:
        super().__init__()
        self.attention = attention
        self.cross = cross
        self.feed_forward = feed_forward

    def forward(
        self,
        hidden: Tensor,
        pattern: Pattern,
        context: Tensor | None = None,
        source: EncoderOutput | None = None,
    ) -> Tensor:
        """`hidden` is [tokens, width]. It attends to `context`, by default itself, and then to `source`."""
        if self.gradient_checkpointing and self.training:
            return checkpoint(self._forward, hidden, pattern, context, source, use_reentrant=False)
        return self._forward(hidden, pattern, context, source)

    def _forward(
        self, hidden: Tensor, pattern: Pattern, context: Tensor | None, source: EncoderOutput | None
    ) -> Tensor:
        hidden = self.attention(hidden, pattern, context)
        if self.cross is not None and source is not None:
            hidden = self.cross(hidden, source.pattern, source.hidden)
        return self.feed_forward(hidden)


def layers_of(network: nn.Module) -> list[nn.Module]:
    """A transformer's layers, on the fast path or the library's own: the members of the outermost lists."""
    if isinstance(network, nn.ModuleList):
        return list(network)
    return [layer for child in network.children() for layer in layers_of(child)]
