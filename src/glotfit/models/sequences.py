"""One batch of token sequences, in the packed layout `[tokens, ...]` or the padded `[rows, width, ...]`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

Ids = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class BatchLayout:
    """Where a batch goes, and how wide it may be."""

    device: torch.device
    widths: tuple[int, ...] = ()  # if there are any, a batch is padded to one of them
    # With several chips: says whether a tensor is split among them by row, or is whole on each.
    mark: Callable[[Tensor, bool], None] | None = None

    def put(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        tensor = tensor.to(self.device)
        if self.mark:
            self.mark(tensor, True)
        return tensor

    def fetch(self, tensor: Tensor) -> np.ndarray:
        tensor = tensor.float()
        if self.mark:
            self.mark(tensor, False)  # joining the parts afterwards would be compiled anew each time
        return tensor.cpu().numpy()


ON_CPU = BatchLayout(torch.device("cpu"))


def with_spare(packed: Tensor, count: int) -> Tensor:
    """[tokens, ...] with zeros after them, up to `count`. Nothing attends to these, or learns from them."""
    if count == len(packed):
        return packed
    return torch.cat([packed, packed.new_zeros(count - len(packed), *packed.shape[1:])])


def rounded(packed: Tensor) -> Tensor:
    """In bf16, oneDNN keeps kernels for each token count, and they fragment the heap: so use few counts."""
    count = len(packed)
    if not (packed.is_cpu and _in_bf16()):
        return packed
    step = 64 if count > 1024 else min(32, 1 << (count - 1).bit_length())
    return with_spare(packed, count + -count % step)


def _in_bf16() -> bool:
    return torch.is_autocast_enabled("cpu")


def narrowed(values: Tensor) -> Tensor:
    """In autocast's precision. Left to itself, it would cast them anew for each product."""
    device = values.device.type
    return values.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else values


class Sequences:
    """Indices are worked out on the host, so no layout makes the device wait."""

    frozen_outputs: Tensor | None = None  # what an encoder's fixed layers make of these, if that is known

    def __init__(self, items: Sequence[Ids], layout: BatchLayout = ON_CPU) -> None:
        self.items, self.layout, self.device, self._tensor = items, layout, layout.device, layout.put
        self.lengths = [len(item) for item in items]
        longest = max(self.lengths)
        self.width = next((width for width in layout.widths if width >= longest), longest)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def _flat(self) -> np.ndarray:
        return np.concatenate(self.items).astype(np.int64)

    @cached_property
    def _real(self) -> np.ndarray:
        return np.arange(self.width) < np.array(self.lengths)[:, None]

    @cached_property
    def ids(self) -> Tensor:
        """[tokens]"""
        return self._tensor(self._flat)

    @cached_property
    def mask(self) -> Tensor:
        """[rows, width], true for real tokens."""
        return self._tensor(self._real)

    @cached_property
    def bounds(self) -> Tensor:
        """[rows + 1]: where each row begins in the packed layout, and where the last one ends."""
        return self._tensor(np.cumsum([0, *self.lengths], dtype=np.int32))

    @cached_property
    def firsts(self) -> "Sequences":
        return Sequences([item[:1] for item in self.items], self.layout)

    @cached_property
    def _slots(self) -> Tensor:
        return self._tensor(np.flatnonzero(self._real))

    def positions(self, after_pad: int | None = None) -> Tensor:
        """[tokens]: each token's place in its row.

        RoBERTa and M2M100 count on from their pad id, and skip that id even inside a text.
        """
        if after_pad is None:
            return self._tensor(np.nonzero(self._real)[1].copy())
        counted = self._padded(after_pad) != after_pad
        return self._tensor((np.cumsum(counted, axis=1) * counted + after_pad)[self._real])

    def _padded(self, pad_id: int) -> np.ndarray:
        ids = np.full(self._real.shape, pad_id, np.int64)
        ids[self._real] = self._flat
        return ids

    def padded_ids(self, pad_id: int) -> Tensor:
        """[rows, width]"""
        return self._tensor(self._padded(pad_id))

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [rows, width, ...], filled with zeros. Spare tokens are left out."""
        if len(packed) > len(self._slots):
            packed = packed[: len(self._slots)]
        padded = packed.new_zeros(len(self) * self.width, *packed.shape[1:])
        return padded.index_copy_(0, self._slots, packed).unflatten(0, (len(self), self.width))

    def unpad(self, padded: Tensor) -> Tensor:
        """[rows, width, ...] to [tokens, ...]"""
        return padded.flatten(0, 1).index_select(0, self._slots)
