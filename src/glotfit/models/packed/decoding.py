"""Running the packed decoder one token at a time, for rows that leave the batch as they finish."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.models.packed.attention import Pattern
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.sequences import Sequences, narrowed, rounded, with_spare


class _Remembered(Pattern):
    """One layer's keys and values, each [rows, heads, length, size]."""

    states: tuple[Tensor, ...] = ()
    bias: Tensor | None = None

    def _attend(self, query: Tensor, beams: int, scale: float) -> Tensor:
        key, value = self.states
        grouped = query[: len(key) * beams].unflatten(0, (len(key), beams)).transpose(1, 2)
        bias = None if self.bias is None else self.bias.to(query.dtype)
        mixed = F.scaled_dot_product_attention(grouped, key, value, bias, scale=scale)
        return with_spare(mixed.transpose(1, 2).flatten(0, 1), len(query))


class _Written(_Remembered):
    """Each beam attends to its own tokens so far. It goes on from the beam that `parents` names."""

    parents: Tensor

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        newest = tuple(part[: len(self.parents), :, None] for part in (key, value))
        pairs = zip(self.states, newest, strict=False)
        self.states = (
            tuple(torch.cat([old.index_select(0, self.parents), new], 2) for old, new in pairs) or newest
        )
        return self._attend(query, 1, scale)


class _Source(_Remembered):
    """A row's beams share its source, which is projected in the first step alone."""

    beams = 1

    def __init__(self, source: Sequences) -> None:
        self.source, self.bias = source, torch.where(source.mask, 0.0, -torch.inf)[:, None, None]

    def keep(self, rows: Tensor) -> None:
        assert self.bias is not None
        self.states, self.bias = tuple(part[rows] for part in self.states), self.bias[rows]

    def _apply(self, query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
        if not self.states:
            self.states = tuple(self.source.pad(part).transpose(1, 2).contiguous() for part in (key, value))
        return self._attend(query, self.beams, scale)


def _positions(ids: Tensor, step: int, after_pad: int | None = None) -> Tensor:
    """`Sequences.positions` for the newest token of each row."""
    return torch.full_like(ids, step) if after_pad is None else (ids != after_pad) * (step + 1) + after_pad


class Decoding:
    def __init__(self, network: PackedEncoderDecoder, source: Sequences) -> None:
        self.network, self.step, self.rows = network, 0, len(source)
        self.memory, self.output = network.encoder(source), narrowed(network.output.weight)
        self.bias = network.decoder.bias(32, source.device)
        self.patterns = [(_Written(), _Source(source)) for _ in network.decoder.layers]

    def __call__(self, ids: Tensor, parents: Tensor, rows: Tensor) -> Tensor:
        """[rows x beams, vocabulary] logits of the tokens after `ids`, which is [rows, beams].

        `parents` and `rows` say which of the last call's beams and rows these go on from.
        """
        decoder, step, flat = self.network.decoder, self.step, ids.flatten()
        hidden = rounded(decoder.embed(flat, partial(_positions, flat, step)))
        if self.bias is not None and step == self.bias.shape[1]:
            self.bias = decoder.bias(2 * step, ids.device)
        bias = None if self.bias is None else self.bias[None, :, step : step + 1, : step + 1]
        for layer, (written, source) in zip(decoder.layers, self.patterns, strict=True):
            if len(rows) < self.rows:
                source.keep(rows)
            written.parents, written.bias, source.beams = parents, bias, ids.shape[1]
            hidden = layer(hidden, written, None, (source, self.memory))
        self.step, self.rows, self.memory = step + 1, len(rows), self.memory[:0]
        hidden = hidden if decoder.final_norm is None else decoder.final_norm(hidden)
        return F.linear(hidden * self.network.scale, self.output, self.network.offsets)[: len(flat)]
