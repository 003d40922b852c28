"""A transformer layer over packed tokens, assembled from a pretrained model's own modules."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from glotfit.models.packed.attention import Pattern
from glotfit.models.packed.dropout import add_dropped, dropout
from glotfit.models.sequences import narrowed


class Attention(nn.Module):
    def __init__(
        self, projections: tuple[nn.Module, ...], heads: int, rate: float, scaled: bool = True
    ) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = projections
        self.heads, self.rate, self.scaled = heads, rate, scaled

    def forward(self, hidden: Tensor, pattern: Pattern, memory: Tensor | None = None) -> Tensor:
        hidden = narrowed(hidden)
        memory = hidden if memory is None else narrowed(memory)
        query, key, value = (
            states.unflatten(1, (self.heads, -1))
            for states in (self.query(hidden), self.key(memory), self.value(memory))
        )
        scale = query.shape[-1] ** -0.5 if self.scaled else 1.0
        return self.output(pattern(query, key, value, scale, self.rate * self.training).flatten(1))


class FeedForward(nn.Module):
    def __init__(
        self,
        up: nn.Module,
        activation: Callable[[Tensor], Tensor],
        down: nn.Module,
        rate: float = 0.0,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.up, self.activation, self.down, self.rate, self.gate = up, activation, down, rate, gate

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = narrowed(hidden)
        inner = self.activation(self.up(hidden))
        if self.gate is not None:
            inner = inner * self.gate(hidden)
        return self.down(dropout(inner, self.rate * self.training))


class Residual(nn.Module):
    """A block with its dropout, its skip connection and its norm, which comes first or last."""

    def __init__(self, block: nn.Module, norm: nn.Module, rate: float, norm_first: bool = False) -> None:
        super().__init__()
        self.block, self.norm, self.rate, self.norm_first = block, norm, rate, norm_first

    def forward(self, hidden: Tensor, *context: object) -> Tensor:
        rate = self.rate * self.training
        if self.norm_first:
            return add_dropped(hidden, self.block(self.norm(hidden), *context), rate)
        return self.norm(add_dropped(hidden, self.block(hidden, *context), rate))


class Layer(nn.Module):
    recompute = False  # gradient checkpointing

    def __init__(self, attention: Residual, feed_forward: Residual, cross: Residual | None = None) -> None:
        super().__init__()
        self.attention, self.cross, self.feed_forward = attention, cross, feed_forward

    def forward(
        self,
        hidden: Tensor,
        pattern: Pattern,
        context: Tensor | None = None,
        cross: tuple[Pattern, Tensor] | None = None,
    ) -> Tensor:
        """`hidden` is [tokens, width]. It attends to `context`, by default itself, and then to `cross`."""
        if self.recompute and self.training:
            return checkpoint(self._forward, hidden, pattern, context, cross, use_reentrant=False)
        return self._forward(hidden, pattern, context, cross)

    def _forward(
        self, hidden: Tensor, pattern: Pattern, context: Tensor | None, cross: tuple[Pattern, Tensor] | None
    ) -> Tensor:
        hidden = self.attention(hidden, pattern, context)
        if self.cross is not None and cross is not None:
            hidden = self.cross(hidden, *cross)
        return self.feed_forward(hidden)


def layers_of(network: nn.Module) -> list[nn.Module]:
    """A transformer's layers, on the fast path or the library's own: the members of the outermost lists."""
    if isinstance(network, nn.ModuleList):
        return list(network)
    return [layer for child in network.children() for layer in layers_of(child)]
