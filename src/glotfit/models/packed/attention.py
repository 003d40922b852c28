"""Attention over packed batches: the only part of a layer that sees where rows begin and end."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.kernels import native_attention
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.precision import fill_to, to_autocast_dtype
from glotfit.models.sequences import Sequences

# Up to this many scores for each head and row, one padded product beats a loop over the rows.
SMALL_SCORES = 32 * 32
# Where torch's fused attention has no dropout. MPS refuses or ignores it if no input needs a gradient.
_WITHOUT_FUSED_DROPOUT = ("cpu", "mps")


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
            # Past a row's end, a window may hold padding alone, and a softmax over nothing is NaN.
            self.bias = self.bias.masked_fill(~queries.mask[:, None, :, None], 0)
        if not self.bias.is_cpu:
            self.bias = to_autocast_dtype(self.bias)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        if self.queries is self.keys:
            q, k, v = _pad_together(self.keys, query, key, value)
        else:
            q = self.queries.pad(query).transpose(1, 2)
            k, v = _pad_together(self.keys, key, value)
        output = _attention(q, k, v, self.bias, scale, dropout_p).transpose(1, 2)
        return fill_to(self.queries.unpad(output), len(query))


class VariableLength(Pattern):
    """CUDA's flash kernel for packed rows. For inputs that it does not take, the attention is padded."""

    def __init__(self, queries: Sequences, keys: Sequences, causal: bool, window: int | None) -> None:
        self.queries = queries
        self.keys = keys
        self.causal = causal
        self.window = window

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        query, key, value = map(to_autocast_dtype, (query, key, value))  # autocast skips this operator
        head_size = query.shape[-1]
        if query.dtype == torch.float32 or head_size % 8 or head_size > 128:
            return self._padded.attend(query, key, value, scale, dropout_p)
        # torch's public `varlen_attn` calls this operator too, but with no dropout.
        output, *_ = torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            self.queries.bounds,
            self.keys.bounds,
            self.queries.padded_length,
            self.keys.padded_length,
            dropout_p,
            self.causal,
            False,  # no debug mask
            scale=scale,
            window_size_left=self.window,
            window_size_right=self.window,
        )
        return output

    @cached_property
    def _padded(self) -> Padded:
        return Padded(self.queries, self.keys, _reach_bias(self.queries, self.keys, self.causal, self.window))


def pattern(
    queries: Sequences,
    keys: Sequences,
    bias: Tensor | None = None,
    causal: bool = False,
    window: int | None = None,
) -> Pattern:
    """The quickest way on this device for each row of `queries` to attend to the same row of `keys`.

    `bias`, [heads or 1, query length, key length], is added to the scores. With a `window`, a query sees
    the keys at most that many positions away. Positions count from the start of each row.
    """
    if window is not None and window + 1 >= max(queries.padded_length, keys.padded_length):
        window = None  # it hides nothing
    # The flash kernel lines up the rows' ends, which only in self-attention lines up their starts too.
    lines_up = queries is keys or (not causal and window is None)
    if keys.layout.variable_length and bias is None and lines_up:
        return VariableLength(queries, keys, causal, window)

    reach = _reach_bias(queries, keys, causal, window)
    if reach is not None:
        bias = reach if bias is None else bias + reach
    if keys.device.type == "cpu":
        if native_attention.kernel():
            return Native(queries, keys, bias)
        if queries.padded_length * keys.padded_length > SMALL_SCORES:
            return RowByRow(queries, keys, bias)
    return Padded(queries, keys, bias)


def _reach_bias(queries: Sequences, keys: Sequences, causal: bool, window: int | None) -> Tensor | None:
    """[1, query length, key length]: added to the scores, it hides the keys that are out of reach."""
    if not causal and window is None:
        return None
    hidden = torch.full((1, queries.padded_length, keys.padded_length), -torch.inf, device=keys.device)
    if window is None:
        return hidden.triu(1)
    ahead = 0 if causal else window
    return hidden.triu(ahead + 1) + hidden.tril(-window - 1)


def padding_bias(keys: Sequences) -> Tensor:
    """[rows, 1, 1, length]: added to the scores, it hides the padding."""
    return torch.where(keys.mask, 0.0, -torch.inf)[:, None, None, :]


def _pad_together(batch: Sequences, *packed: Tensor) -> tuple[Tensor, ...]:
    """Each as [rows, heads, length, head_size]. Padding them at once launches half the operations."""
    padded = batch.pad(torch.stack(packed, 1))  # [rows, length, inputs, heads, head_size]
    return tuple(states.transpose(1, 2) for states in padded.unbind(2))


def _split_rows(packed: Tensor, lengths: list[int]) -> tuple[Tensor, ...]:
    filler_tokens = len(packed) - sum(lengths)
    return packed.split([*lengths, filler_tokens])[:-1]


def _attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, dropout_p: float
) -> Tensor:
    """The inputs and the result are [..., heads, length, head_size]."""
    if dropout_p and query.device.type in _WITHOUT_FUSED_DROPOUT:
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
