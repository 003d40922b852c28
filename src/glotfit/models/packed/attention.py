"""Attention over packed batches: the only part of a layer that sees where sentences begin and end."""

from abc import ABC, abstractmethod
from functools import cache
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native_attention
from glotfit.models.packed.dropout import dropout
from glotfit.models.sequences import Sequences, with_spare

# Up to this many scores for each head and row, one padded product beats a loop over the rows.
SMALL_SCORES = 32 * 32


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, rate: float
) -> Tensor:
    """All are [..., heads, length, size]. `bias` is added to the scores."""
    if rate and query.is_cpu:  # torch's fused CPU kernel has no dropout
        scores = (query if scale == 1 else query * scale) @ key.mT
        return dropout((scores if bias is None else scores.add_(bias)).softmax(-1), rate) @ value
    if query.ndim == 3:  # the fused kernel wants a batch axis
        return _attend(
            query[None], key[None], value[None], None if bias is None else bias[None], scale, rate
        )[0]
    return F.scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)


class Pattern(ABC):
    """Which keys each query sees. One is built for a batch and serves every layer."""

    @abstractmethod
    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor: ...

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        """All are [tokens, heads, size], and may end in spare tokens."""
        if not query.is_cpu:
            return self._apply(query, key, value, scale, rate)
        # In bf16, oneDNN would build a kernel for every new sentence length.
        with torch.autocast("cpu", enabled=False):
            return self._apply(query.float(), key.float(), value.float(), scale, rate)


class Native(Pattern):
    """One call of our own CPU kernel for all the rows."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.queries, self.keys = queries, keys
        self.bias = None if bias is None else native_attention.whole_tiles(bias)

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        return native_attention.attend((query, key, value), self.queries, self.keys, self.bias, scale, rate)

    __call__ = _apply  # the kernel reads bf16 as it is


class RowByRow(Pattern):
    """For a CPU without a compiler. No padding, and each row's scores stay in the processor's cache."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.queries, self.keys = queries.lengths, keys.lengths
        shapes = list(zip(self.queries, self.keys, strict=True))
        corners = {} if bias is None else {(q, k): bias[:, :q, :k] for q, k in sorted(set(shapes))}
        self.biases = [corners.get(shape) for shape in shapes]

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        parts = (
            states.split([*lengths, len(states) - sum(lengths)])[:-1]
            for states, lengths in ((query, self.queries), (key, self.keys), (value, self.keys))
        )
        mixed = [
            _attend(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1), bias, scale, rate).transpose(
                0, 1
            )
            for q, k, v, bias in zip(*parts, self.biases, strict=True)
        ]
        return torch.cat([*mixed, query.new_zeros(len(query) - sum(self.queries), *query.shape[1:])])


class Padded(Pattern):
    """Pads for the attention alone."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.queries, self.keys = queries, keys
        self.bias = torch.where(keys.mask, 0.0, -torch.inf)[:, None, None, :]
        if bias is not None:
            self.bias = self.bias + bias

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        count, query = len(query), self.queries.pad(query).transpose(1, 2)
        key, value = self.keys.pad(key).transpose(1, 2), self.keys.pad(value).transpose(1, 2)
        mixed = _attend(query, key, value, self.bias, scale, rate).transpose(1, 2)
        return with_spare(self.queries.unpad(mixed), count)


class VariableLength(Padded):
    """CUDA's kernel for packed rows. It takes no dropout and no fp32, and then the attention is padded."""

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        size = query.shape[-1]
        if rate or query.dtype == torch.float32 or size % 8 or size > 128:
            return super()._apply(query, key, value, scale, rate)
        from torch.nn.attention.varlen import varlen_attn

        query = query if scale == size**-0.5 else query * (scale * size**0.5)
        queries, keys = self.queries, self.keys
        mixed = varlen_attn(query, key, value, queries.bounds, keys.bounds, queries.width, keys.width)
        assert isinstance(mixed, Tensor)
        return mixed


@cache
def _has_variable_length(device: torch.device) -> bool:
    is_ampere = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return is_ampere and find_spec("torch.nn.attention.varlen") is not None


def pattern(queries: Sequences, keys: Sequences, bias: Tensor | None = None, causal: bool = False) -> Pattern:
    """`bias` is [heads, query width, key width]."""
    if causal:
        future = torch.full((1, queries.width, keys.width), -torch.inf, device=keys.device).triu(1)
        bias = future if bias is None else bias + future
    if bias is None and _has_variable_length(keys.device):
        return VariableLength(queries, keys, None)
    if keys.device.type == "cpu" and native_attention.kernel():
        return Native(queries, keys, bias)
    by_row = keys.device.type == "cpu" and queries.width * keys.width > SMALL_SCORES
    return (RowByRow if by_row else Padded)(queries, keys, bias)
