"""One batch of token sequences, packed as `[tokens, ...]` or padded as `[rows, length, ...]`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from glotfit.tokens import segments_of

Ids = Sequence[int] | np.ndarray


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """The array as a tensor there. A plain copy to a GPU would wait for all the work that is queued."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def round_size(size: int) -> int:
    """The next of a few sizes: multiples of 16, and from 256 on eight in each doubling."""
    multiple = max(16, (1 << (size - 1).bit_length()) // 16)
    return math.ceil(size / multiple) * multiple


@dataclass(frozen=True)
class BatchLayout:
    """The device that a batch goes to, and the shapes that it may have there."""

    device: torch.device
    # For a device that compiles each shape: a batch is padded to the first of these that holds it.
    static_lengths: tuple[int, ...] = ()
    # With several chips: shard(tensor, True) splits it among them by row, and False copies it to each.
    shard: Callable[[Tensor, bool], None] | None = None
    # For a packed network on a device that keeps a graph for each shape: lengths and token counts are
    # rounded up. Packed tensors then end in filler tokens, which nothing attends to or learns from.
    rounds_shapes: bool = False
    # Whether attention may use CUDA's variable-length kernel. It must have passed the self-check.
    variable_length: bool = False

    def put(self, array: np.ndarray) -> Tensor:
        """The array as a tensor on the device."""
        tensor = to_device(array, self.device)
        if self.shard:
            self.shard(tensor, True)
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        """The tensor as an fp32 array on the host."""
        tensor = tensor.float()
        if self.shard:
            self.shard(tensor, False)  # joining the shards afterwards would be compiled anew each time
        return tensor.cpu().numpy()


ON_CPU = BatchLayout(torch.device("cpu"))


class Sequences:
    """The rows of a batch, in both forms. Indices are worked out on the host, so the device never waits."""

    def __init__(self, rows: Sequence[Ids], layout: BatchLayout = ON_CPU) -> None:
        self.rows = rows
        self.layout = layout
        self.device = layout.device
        self.lengths = [len(row) for row in rows]
        longest = max(self.lengths)
        self.padded_length = next((length for length in layout.static_lengths if length >= longest), longest)
        self.tokens = sum(self.lengths)
        self.filler_tokens = 0
        if layout.rounds_shapes:
            self.padded_length = round_size(longest)
            self.filler_tokens = round_size(self.tokens) - self.tokens
        # [tokens, width]: what an encoder's frozen layers make of these rows, if that is cached.
        self.frozen_outputs: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> Tensor:
        """[tokens]"""
        return self._put_packed(self._host_ids)

    @cached_property
    def segments(self) -> Tensor | None:
        """[tokens]: each token's segment in its pair of texts. None if all are of segment 0."""
        return None if self._host_segments is None else self._put_packed(self._host_segments[self._host_mask])

    @cached_property
    def padded_segments(self) -> Tensor | None:
        """[rows, length]"""
        return None if self._host_segments is None else self.layout.put(self._host_segments)

    @cached_property
    def mask(self) -> Tensor:
        """[rows, length], true for tokens and false for padding."""
        return self.layout.put(self._host_mask)

    @cached_property
    def bounds(self) -> Tensor:
        """[rows + 1]: where each row begins among the packed tokens, and where the last one ends."""
        return self.layout.put(np.cumsum([0, *self.lengths], dtype=np.int32))

    @cached_property
    def first_tokens(self) -> "Sequences":
        """The same rows, each cut to its first token."""
        return Sequences([row[:1] for row in self.rows], replace(self.layout, rounds_shapes=False))

    def positions(self, pad_id: int | None = None) -> Tensor:
        """[tokens]: each token's position in its row, from 0.

        Given a `pad_id`, they count from `pad_id + 1` and skip that token even inside a text, as those of
        RoBERTa and M2M100 do.
        """
        if pad_id is None:
            _, columns = np.nonzero(self._host_mask)
            return self._put_packed(columns.copy())
        is_counted = self._host_padded_ids(pad_id) != pad_id  # [rows, length]
        positions = np.where(is_counted, pad_id + np.cumsum(is_counted, axis=1), pad_id)
        return self._put_packed(positions[self._host_mask])

    def padded_ids(self, pad_id: int) -> Tensor:
        """[rows, length]"""
        return self.layout.put(self._host_padded_ids(pad_id))

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [rows, length, ...], padded with zeros. Filler tokens are left out."""
        if len(packed) > self.tokens + self.filler_tokens:
            packed = packed[: self.tokens + self.filler_tokens]
        places = len(self) * self.padded_length
        if self.layout.rounds_shapes:
            padded = packed.new_zeros(places + 1, *packed.shape[1:])
            padded = padded.index_copy_(0, self._indices_with_spare_place, packed)[:places]
        else:
            padded = packed.new_zeros(places, *packed.shape[1:])
            padded.index_copy_(0, self._padded_indices, packed)
        return padded.unflatten(0, (len(self), self.padded_length))

    def unpad(self, padded: Tensor) -> Tensor:
        """[rows, length, ...] to [tokens, ...]"""
        return padded.flatten(0, 1).index_select(0, self._padded_indices)

    @cached_property
    def is_token(self) -> Tensor | None:
        """[tokens], false for filler tokens. None where the layout has none."""
        if not self.layout.rounds_shapes:
            return None
        return self.layout.put(np.arange(self.tokens + self.filler_tokens) < self.tokens)

    def _put_packed(self, values: np.ndarray) -> Tensor:
        """Filler tokens repeat the last token's value, which is valid wherever that one is."""
        if self.filler_tokens:
            values = np.pad(values, (0, self.filler_tokens), "edge")
        return self.layout.put(values)

    @cached_property
    def _host_ids(self) -> np.ndarray:
        return np.concatenate(self.rows).astype(np.int64)

    @cached_property
    def _host_segments(self) -> np.ndarray | None:
        by_row = [segments_of(row) for row in self.rows]
        if not any(by_row):
            return None
        padded = np.zeros(self._host_mask.shape, np.int64)
        for padded_row, segments in zip(padded, by_row, strict=True):
            padded_row[: len(segments)] = segments
        return padded

    @cached_property
    def _host_mask(self) -> np.ndarray:
        return np.arange(self.padded_length) < np.array(self.lengths)[:, None]

    @cached_property
    def _padded_indices(self) -> Tensor:
        """[tokens]: where each token lies in the flattened padded form."""
        return self._put_packed(np.flatnonzero(self._host_mask))

    @cached_property
    def _indices_with_spare_place(self) -> Tensor:
        """The same, with all filler tokens in one place after the last row."""
        spare = np.full(self.filler_tokens, self._host_mask.size)
        return self.layout.put(np.concatenate([np.flatnonzero(self._host_mask), spare]))

    def _host_padded_ids(self, pad_id: int) -> np.ndarray:
        ids = np.full(self._host_mask.shape, pad_id, np.int64)
        ids[self._host_mask] = self._host_ids
        return ids
