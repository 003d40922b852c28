"""Running the packed decoder one token at a time, for rows that leave the batch as they finish.

A row's beams attend together, as a row's tokens do in training. The keys and values of all its beams stay
where they were written, and a mask shows each beam those of its ancestors, so no step reorders the cache.
"""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.kernels.onednn import Product
from glotfit.models.packed.attention import padding_bias
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.packed.prepacked import Int8Linear, PrepackedLinear, stacked
from glotfit.models.packed.step_products import fixed_product, side_by_side
from glotfit.models.sequences import Sequences

# The cache and the position bias have room for this many steps at first, and double when they are full.
_FIRST_STEPS = 16
# On a CPU, larger blocks of logits come fresh from the system, page by page, and take half as long again.
_LOGIT_BLOCK_TOKENS = 96
# On a CPU, the source is encoded in parts of about this many tokens, which stay in the processor's cache.
_SOURCE_PART_TOKENS = 512

# Each network's weights as laid out for decoding, in its latest precision, by whether a step has one token.
_laid_out: WeakKeyDictionary[nn.Module, dict[bool, "_StepWeights"]] = WeakKeyDictionary()
_laying_out = threading.Lock()


class IncrementalDecoder:
    """Encodes `source` once, and caches each layer's keys and values from one call to the next."""

    def __init__(self, network: PackedEncoderDecoder, source: Sequences, beams: int = 1) -> None:
        self.network = network
        self.weights = _step_weights(network, one_token=len(source) * beams == 1)
        self.step = 0
        self.active_rows = len(source)
        self.caches = [_Cache(projected) for projected in _projected_source(network, source)]
        self.source_bias = padding_bias(source) if min(source.lengths) < source.padded_length else None
        self.position_bias = network.decoder.position_bias(_FIRST_STEPS, source.device)
        # A slot holds one beam's token of one step. These are the step of each slot, and [rows x beams,
        # slots] to add to the scores: 0 for a beam's ancestors, and -inf for the others.
        self.slot_steps = torch.zeros(0, dtype=torch.int64, device=source.device)
        self.ancestry: Tensor | None = None

    def __call__(self, ids: Tensor, parents: Tensor, rows: Tensor) -> Iterator[Tensor]:
        """[rows x beams, vocabulary] logits of the tokens after `ids`, in blocks. `ids` is [rows, beams].

        `parents` and `rows` say which of the last call's beams and rows these go on from.
        """
        if len(rows) < self.active_rows:
            self._keep_rows(rows)
        own_bias = self._add_slots(ids.shape, parents)
        newest = ids.flatten()
        hidden = self.network.decoder.embed(newest, partial(_newest_positions, newest, self.step))
        for layer, cache in zip(self.weights.layers, self.caches, strict=True):
            hidden = layer(hidden, cache, own_bias, self.source_bias)  # [rows x beams, width]
        self.step += 1
        return self.weights.logits(hidden)

    def _keep_rows(self, rows: Tensor) -> None:
        """Forget the rows that have finished. Only those that change their place are copied."""
        (places,) = (rows != torch.arange(len(rows), device=rows.device)).nonzero(as_tuple=True)
        moved = rows[places]
        self.active_rows = len(rows)
        for cache in self.caches:
            cache.keep_rows(len(rows), places, moved)
        if self.source_bias is not None:
            self.source_bias = self.source_bias[rows]

    def _add_slots(self, shape: torch.Size, parents: Tensor) -> Tensor | None:
        """Give each beam a new slot. Returns [rows or 1, heads or 1, beams or 1, slots], for the scores."""
        rows, beams = shape
        bias = None
        if beams > 1 or self.ancestry is not None:
            if self.ancestry is None:  # so far each row has had one beam
                earlier = torch.zeros(rows * beams, self.step, device=parents.device)
            else:
                earlier = self.ancestry[parents]
            own_slot = torch.eye(beams, device=parents.device).log().repeat(rows, 1)
            self.ancestry = torch.cat([earlier, own_slot], 1)
            bias = self.ancestry.view(rows, 1, beams, -1)
        if self.position_bias is None:
            return bias

        if self.step == self.position_bias.shape[1]:
            self.position_bias = self.network.decoder.position_bias(2 * self.step, parents.device)
            assert self.position_bias is not None
        self.slot_steps = F.pad(self.slot_steps, (0, beams), value=self.step)
        by_distance = self.position_bias[None, :, self.step, None].index_select(3, self.slot_steps)
        return by_distance if bias is None else bias + by_distance


def _projected_source(network: PackedEncoderDecoder, source: Sequences) -> list[Tensor]:
    """For each decoder layer, the [2, rows, heads, length, head_size] keys and values of the source."""
    is_cpu = source.device.type == "cpu"
    part_rows = max(1, _SOURCE_PART_TOKENS * len(source) // source.tokens) if is_cpu else len(source)
    by_layer: list[Tensor] = []
    for first in range(0, len(source), part_rows):
        part = Sequences(source.rows[first : first + part_rows], source.layout)
        encoded = to_autocast_dtype(network.encoder(part))  # [tokens, width]
        for index, layer in enumerate(network.decoder.layers):
            cross: Any = layer.get_submodule("cross.block")
            states = torch.stack([cross.key(encoded), cross.value(encoded)], 1)
            states = states.unflatten(2, (cross.heads, -1))  # [tokens, 2, heads, head_size]
            if first == 0:
                # On a CPU attention runs in fp32: in bf16, oneDNN builds a kernel for each length.
                shape = 2, len(source), cross.heads, source.padded_length, states.shape[3]
                by_layer.append(states.new_zeros(shape, dtype=torch.float32 if is_cpu else states.dtype))
            padded = part.pad(states).permute(2, 0, 3, 1, 4)
            by_layer[index][:, first : first + len(part), :, : part.padded_length] = padded
    return by_layer


class _Cache:
    """One layer's keys and values. Both arrays are [2, rows, heads, length, head_size]."""

    def __init__(self, source: Tensor) -> None:
        self.source = source  # which a row's beams share
        self.own = source[:, :, :, :0]
        self.slots = 0

    def attend_to_own(self, states: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
        """Store a step's keys and values. `states` is [rows x beams, 3 x width], with the queries first."""
        _, rows, heads, room, head_size = self.own.shape
        states = states.view(rows, -1, 3, heads, head_size).permute(2, 0, 3, 1, 4)
        beams = states.shape[3]
        if self.slots + beams > room:
            used = self.own[:, :, :, : self.slots]
            self.own = used.new_empty(2, rows, heads, 2 * self.slots + _FIRST_STEPS * beams, head_size)
            self.own[:, :, :, : self.slots] = used
        self.own.narrow(3, self.slots, beams).copy_(states[1:])
        self.slots += beams
        return _attend(states[0], self.own.narrow(3, 0, self.slots), bias, scale)

    def attend_to_source(self, query: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
        """`query` is [rows x beams, width]."""
        _, rows, heads, _, head_size = self.source.shape
        return _attend(query.view(rows, -1, heads, head_size).transpose(1, 2), self.source, bias, scale)

    def keep_rows(self, count: int, places: Tensor, moved: Tensor) -> None:
        """Keep the first `count` rows, once the rows `moved` have taken these `places`."""
        if len(places):
            for array in (self.source, self.own[:, :, :, : self.slots]):
                array[:, places] = array[:, moved]
        self.source = self.source[:, :count]
        self.own = self.own[:, :count]


class _StepLayer:
    """A `Layer` for one token of each beam, in as few calls as it can do with."""

    def __init__(self, layer: Any, product: Callable[..., Product]) -> None:
        own, cross, feed_forward = layer.attention.block, layer.cross.block, layer.feed_forward.block
        self.scale = None if own.scaled else 1.0
        # Each block has a norm before it or after it.
        norms = [_norm(part.norm) for part in (layer.attention, layer.cross, layer.feed_forward)]
        self.before = norms if layer.attention.norm_first else [_unchanged] * 3
        self.after = [_unchanged] * 3 if layer.attention.norm_first else norms
        self.query_key_value = product(own.query, own.key, own.value)
        self.own_output = product(own.output)
        self.cross_query = product(cross.query)
        self.cross_output = product(cross.output)
        self.is_gated = feed_forward.gate is not None
        self.up = product(feed_forward.up, feed_forward.gate) if self.is_gated else product(feed_forward.up)
        self.activation = feed_forward.activation.forward
        self.down = product(feed_forward.down)

    def __call__(
        self, hidden: Tensor, cache: _Cache, own_bias: Tensor | None, source_bias: Tensor | None
    ) -> Tensor:
        """`hidden` is [rows x beams, width]."""
        before, after = self.before, self.after
        attended = cache.attend_to_own(self.query_key_value(before[0](hidden)), own_bias, self.scale)
        hidden = after[0](hidden + self.own_output(attended))

        attended = cache.attend_to_source(self.cross_query(before[1](hidden)), source_bias, self.scale)
        hidden = after[1](hidden + self.cross_output(attended))

        inner = self.up(before[2](hidden))
        if self.is_gated:
            inner, gate = inner.chunk(2, 1)
            inner = self.activation(inner) * gate
        else:
            inner = self.activation(inner)
        return after[2](hidden + self.down(inner))


class _StepWeights:
    """The decoder's layers and the output layer. With a `dtype` they are copied, and must not change."""

    def __init__(
        self, network: PackedEncoderDecoder, dtype: torch.dtype | None = None, one_token: bool = False
    ) -> None:
        self.dtype = dtype
        self.one_token = one_token
        self.layers = [_StepLayer(layer, self._product) for layer in network.decoder.layers]
        self.final_norm = _norm(network.decoder.final_norm or _unchanged)
        self.output_scale = network.output_scale
        weight, bias = network.output.weight, network.output_bias
        if dtype is None:
            self.output = side_by_side([partial(F.linear, weight=to_autocast_dtype(weight), bias=bias)])
        else:
            self.output = fixed_product(weight, bias, dtype, one_token)

    def logits(self, hidden: Tensor) -> Iterator[Tensor]:
        """A block of tokens at a time."""
        hidden = self.final_norm(hidden) * self.output_scale
        blocks = math.ceil(len(hidden) / _LOGIT_BLOCK_TOKENS) if hidden.is_cpu else 1
        return map(self.output, hidden.tensor_split(blocks))

    def _product(self, *linears: nn.Linear) -> Product:
        if self.dtype is None:
            return side_by_side(linears)
        return fixed_product(*stacked(linears, torch.float32), self.dtype, self.one_token)


def _step_weights(network: PackedEncoderDecoder, one_token: bool) -> _StepWeights:
    """Laid out once if the network only predicts on a CPU, which `prepack` and `quantize` have marked."""
    linear = network.decoder.layers[0].get_submodule("feed_forward.block.up")
    if not isinstance(linear, PrepackedLinear | Int8Linear) or not linear.weight.is_cpu:
        return _StepWeights(network)
    dtype = torch.int8 if isinstance(linear, Int8Linear) else to_autocast_dtype(torch.zeros(0)).dtype
    one_token = one_token and dtype == torch.float32  # no other type has a layout for that
    with _laying_out:
        copies = {key: copy for key, copy in _laid_out.get(network, {}).items() if copy.dtype == dtype}
        _laid_out[network] = copies
        if one_token not in copies:
            copies[one_token] = _StepWeights(network, dtype, one_token)
        return copies[one_token]


def _unchanged(hidden: Tensor) -> Tensor:
    return hidden


def _norm(module: Any) -> Callable[[Tensor], Tensor]:
    """T5's norm takes six operations in the library and in torch. For one token, two are enough."""
    if not hasattr(module, "variance_epsilon"):
        return module
    weight, epsilon = module.weight.detach(), module.variance_epsilon
    zeros = torch.zeros_like(weight)

    def rms_norm(hidden: Tensor) -> Tensor:
        if hidden.shape[0] > 1 or not hidden.is_cpu:
            return torch.rms_norm(hidden, weight.shape, weight, epsilon)
        mean_square = float(torch.linalg.vector_norm(hidden)) ** 2 / hidden.shape[1]
        return torch.addcmul(zeros, hidden, weight, value=(mean_square + epsilon) ** -0.5)

    return rms_norm


def _attend(query: Tensor, cached: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    """[rows, heads, beams, head_size] queries over a `_Cache`'s array, to [rows x beams, width]."""
    if torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return _attend(query.to(cached.dtype), cached, bias, scale)
    if bias is not None and bias.dtype != query.dtype:
        bias = bias.to(query.dtype)
    keys, values = cached.unbind()
    output = F.scaled_dot_product_attention(query, keys, values, bias, scale=scale)
    return output.transpose(1, 2).reshape(-1, query.shape[1] * query.shape[3])


def _newest_positions(ids: Tensor, step: int, pad_id: int | None) -> Tensor:
    """`Sequences.positions` for the newest token of each beam."""
    if pad_id is None:
        return torch.full_like(ids, step)
    return torch.where(ids == pad_id, pad_id, pad_id + step + 1)
