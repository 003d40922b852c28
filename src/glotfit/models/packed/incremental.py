"""Running the packed decoder one token at a time, for rows that leave the batch as they finish."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.packed.attention import Pattern, padding_bias
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.packed.layers import EncoderOutput
from glotfit.models.packed.precision import fill_to, round_up_tokens, to_autocast_dtype
from glotfit.models.sequences import Sequences

# The position bias is computed for this many tokens at first, and for twice as many when they are used up.
_FIRST_BIAS_LENGTH = 32


class IncrementalDecoder:
    """Encodes `source` once, and caches each layer's keys and values from one call to the next."""

    def __init__(self, network: PackedEncoderDecoder, source: Sequences) -> None:
        self.network = network
        self.step = 0
        self.active_rows = len(source)
        self.encoded = network.encoder(source)  # [source tokens, width]
        self.output_weight = to_autocast_dtype(network.output.weight)
        self.position_bias = network.decoder.position_bias(_FIRST_BIAS_LENGTH, source.device)
        self.caches = [(_SelfCache(), _SourceCache(source)) for _ in network.decoder.layers]

    def __call__(self, ids: Tensor, parents: Tensor, rows: Tensor) -> Tensor:
        """[rows x beams, vocabulary] logits of the tokens after `ids`, which is [rows, beams].

        `parents` and `rows` say which of the last call's beams and rows these go on from.
        """
        decoder = self.network.decoder
        beams = ids.shape[1]
        ids = ids.flatten()
        hidden = decoder.embed(ids, partial(_newest_positions, ids, self.step))
        hidden = round_up_tokens(hidden)  # [rows x beams, width]
        bias = self._newest_bias(ids.device)
        for layer, (self_cache, source_cache) in zip(decoder.layers, self.caches, strict=True):
            if len(rows) < self.active_rows:
                source_cache.keep_rows(rows)
            source_cache.beams = beams
            self_cache.parents = parents
            self_cache.bias = bias
            hidden = layer(hidden, self_cache, None, EncoderOutput(source_cache, self.encoded))

        self.step += 1
        self.active_rows = len(rows)
        self.encoded = self.encoded[:0]  # its keys and values are cached, so there is nothing left to project
        if decoder.final_norm is not None:
            hidden = decoder.final_norm(hidden)
        logits = F.linear(hidden * self.network.output_scale, self.output_weight, self.network.output_bias)
        return logits[: len(ids)]

    def _newest_bias(self, device: torch.device) -> Tensor | None:
        """[1, heads, 1, tokens so far]: the position bias of this step's query."""
        if self.position_bias is not None and self.step == self.position_bias.shape[1]:
            self.position_bias = self.network.decoder.position_bias(2 * self.step, device)
        if self.position_bias is None:
            return None
        return self.position_bias[None, :, self.step : self.step + 1, : self.step + 1]


class _SelfCache(Pattern):
    """Each beam attends to its own tokens so far. It goes on from the beam that `parents` names."""

    parents: Tensor  # [rows x beams]

    def __init__(self) -> None:
        self.cached: tuple[Tensor, Tensor] | None = None  # each [rows x beams, heads, length, head_size]
        self.bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        key = key[: len(self.parents), :, None]  # the newest token, without filler tokens
        value = value[: len(self.parents), :, None]
        if self.cached:
            earlier_keys, earlier_values = self.cached
            key = torch.cat([earlier_keys.index_select(0, self.parents), key], 2)
            value = torch.cat([earlier_values.index_select(0, self.parents), value], 2)
        self.cached = key, value
        return _attend_in_groups(query, key, value, self.bias, scale, group_size=1)


class _SourceCache(Pattern):
    """A row's beams share its source, which is projected in the first step alone."""

    def __init__(self, source: Sequences) -> None:
        self.source = source
        self.cached: tuple[Tensor, Tensor] | None = None  # each [rows, heads, length, head_size]
        self.bias = padding_bias(source)
        self.beams = 1

    def keep_rows(self, rows: Tensor) -> None:
        """Forget the rows that have finished."""
        assert self.cached
        key, value = self.cached
        self.cached = key[rows], value[rows]
        self.bias = self.bias[rows]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_p: float) -> Tensor:
        if not self.cached:
            key = self.source.pad(key).transpose(1, 2).contiguous()
            value = self.source.pad(value).transpose(1, 2).contiguous()
            self.cached = key, value
        return _attend_in_groups(query, *self.cached, self.bias, scale, group_size=self.beams)


def _attend_in_groups(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, group_size: int
) -> Tensor:
    """Each `group_size` neighbouring queries attend to one row of `key` and `value`."""
    groups = len(key)
    grouped = query[: groups * group_size].unflatten(0, (groups, group_size))
    grouped = grouped.transpose(1, 2)  # [groups, heads, group_size, head_size]
    if bias is not None:
        bias = bias.to(query.dtype)
    output = F.scaled_dot_product_attention(grouped, key, value, bias, scale=scale)
    return fill_to(output.transpose(1, 2).flatten(0, 1), len(query))


def _newest_positions(ids: Tensor, step: int, pad_id: int | None) -> Tensor:
    """`Sequences.positions` for the newest token of each beam."""
    if pad_id is None:
        return torch.full_like(ids, step)
    return torch.where(ids == pad_id, pad_id, pad_id + step + 1)
