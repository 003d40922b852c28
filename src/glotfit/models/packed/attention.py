"""Attention over packed batches: the only part of a layer that sees where rows begin and end."""

from abc import ABC, abstractmethod
from functools import cache
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native_attention
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.precision import fill_to
from glotfit.models.sequences import Sequences

# Up to this many scores for each head and row, one padded product beats a loop over the rows.
SMALL_SCORES = 32 * 32


class Pattern(ABC):
    """Which keys each query sees, and how attention over them is computed. It is built once for a batch."""

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        """The inputs and the result are [tokens, heads, head_size], and may end in filler tokens."""
        if not query.is_cpu:
            return self.attend(query, key, value, scale, dropout_p)
        # In bf16, oneDNN would build a kernel for every new row length.
        with torch.autocast("cpu", enabled=False):
            return self.attend(query.float(), key.float(), value.float(), scale, dropout_p)

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        """The attention itself. On a CPU its inputs are fp32."""


class Native(Pattern):
    """One call of our own CPU kernel for all the rows."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.queries = queries
        self.keys = keys
        self.bias = None if bias is None else native_attention.pad_bias(bias)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        return native_attention.attend(
            query, key, value, self.bias, self.queries, self.keys, scale, dropout_p
        )

    __call__ = attend  # the kernel reads bf16 as it is


class RowByRow(Pattern):
    """For a CPU without a compiler. No padding, and each row's scores stay in the processor's cache."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.query_lengths = queries.lengths
        self.key_lengths = keys.lengths
        shapes = list(zip(queries.lengths, keys.lengths, strict=True))
        # Rows of one shape share a view of the bias, which saves work in the backward pass.
        views = {}
        if bias is not None:
            views = {shape: bias[:, : shape[0], : shape[1]] for shape in sorted(set(shapes))}
        self.biases = [views.get(shape) for shape in shapes]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        query_rows = _split_rows(query, self.query_lengths)
        key_rows = _split_rows(key, self.key_lengths)
        value_rows = _split_rows(value, self.key_lengths)
        outputs = []
        for *row, bias in zip(query_rows, key_rows, value_rows, self.biases, strict=True):
            q, k, v = (states.transpose(0, 1) for states in row)  # [heads, length, head_size]
            outputs.append(_attention(q, k, v, bias, scale, dropout_p).transpose(0, 1))
        filler = query.new_zeros(len(query) - sum(self.query_lengths), *query.shape[1:])
        return torch.cat([*outputs, filler])


class Padded(Pattern):
    """Pads the rows for the attention alone."""

    def __init__(self, queries: Sequences, keys: Sequences, bias: Tensor | None) -> None:
        self.queries = queries
        self.keys = keys
        self.bias = padding_bias(keys)
        if bias is not None:
            self.bias = self.bias + bias

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        q = self.queries.pad(query).transpose(1, 2)  # [rows, heads, length, head_size]
        k = self.keys.pad(key).transpose(1, 2)
        v = self.keys.pad(value).transpose(1, 2)
        output = _attention(q, k, v, self.bias, scale, dropout_p).transpose(1, 2)
        return fill_to(self.queries.unpad(output), len(query))


class VariableLength(Padded):
    """CUDA's kernel for packed rows. It takes no dropout and no fp32, and then the attention is padded."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        head_size = query.shape[-1]
        takes_head_size = head_size % 8 == 0 and head_size <= 128
        if dropout_p or query.dtype == torch.float32 or not takes_head_size:
            return super().attend(query, key, value, scale, dropout_p)
        from torch.nn.attention.varlen import varlen_attn

        if scale != head_size**-0.5:  # the only scale that the kernel applies
            query = query * (scale * head_size**0.5)
        queries, keys = self.queries, self.keys
        output = varlen_attn(
            query, key, value, queries.bounds, keys.bounds, queries.padded_length, keys.padded_length
        )
        assert isinstance(output, Tensor)
        return output


def pattern(queries: Sequences, keys: Sequences, bias: Tensor | None = None, causal: bool = False) -> Pattern:
    """The quickest way on this device for each row of `queries` to attend to the same row of `keys`.

    `bias`, [heads or 1, query length, key length], is added to the scores.
    """
    if causal:
        shape = (1, queries.padded_length, keys.padded_length)
        future = torch.full(shape, -torch.inf, device=keys.device).triu(1)
        bias = future if bias is None else bias + future
    if bias is None and _has_variable_length(keys.device):
        return VariableLength(queries, keys, None)
    if keys.device.type == "cpu":
        if native_attention.kernel():
            return Native(queries, keys, bias)
        if queries.padded_length * keys.padded_length > SMALL_SCORES:
            return RowByRow(queries, keys, bias)
    return Padded(queries, keys, bias)


def padding_bias(keys: Sequences) -> Tensor:
    """[rows, 1, 1, length]: added to the scores, it hides the padding."""
    return torch.where(keys.mask, 0.0, -torch.inf)[:, None, None, :]


def _split_rows(packed: Tensor, lengths: list[int]) -> tuple[Tensor, ...]:
    filler_tokens = len(packed) - sum(lengths)
    return packed.split([*lengths, filler_tokens])[:-1]


def _attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, dropout_p: float
) -> Tensor:
    """The inputs and the result are [..., heads, length, head_size]."""
    if dropout_p and query.is_cpu:  # torch's fused CPU kernel has no dropout
        if scale != 1:
            query = query * scale
        scores = query @ key.mT  # [..., heads, query length, key length]
        if bias is not None:
            scores.add_(bias)
        return dropout(scores.softmax(-1), dropout_p) @ value
    if query.ndim == 3:  # the fused kernel wants a batch axis
        if bias is not None:
            bias = bias[None]
        return _attention(query[None], key[None], value[None], bias, scale, dropout_p)[0]
    return F.scaled_dot_product_attention(query, key, value, bias, dropout_p, scale=scale)


@cache
def _has_variable_length(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    is_ampere_or_later = torch.cuda.get_device_capability(device)[0] >= 8
    return is_ampere_or_later and find_spec("torch.nn.attention.varlen") is not None
