"""The outputs of an encoder's fixed lower layers: computed once, and kept in a scratch file."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.sequences import Ids, Sequences, narrowed
from glotfit.runs import disk

GROUP_ROWS = 32
MOST_BYTES = 8 << 30
_FIX = "Set GLOTFIT_CACHE to a folder with room"

TextsOf = Callable[[np.ndarray], Sequence[Ids]]


class FrozenOutputs:
    """A row is always computed with the same neighbours, so a resumed run gets the same bits again."""

    def __init__(
        self, encoder: PackedEncoder, lengths: np.ndarray, order: np.ndarray, texts_of: TextsOf
    ) -> None:
        """`lengths` is [texts in a row, rows]. `order` is the first epoch's, which then computes evenly."""
        self.encoder, self.lengths, self.texts_of = encoder, lengths, texts_of
        self.starts = np.cumsum(lengths, dtype=np.int64).reshape(lengths.shape) - lengths
        drawn = np.concatenate([order, np.arange(lengths.shape[1])])
        self.order = drawn[np.sort(np.unique(drawn, return_index=True)[1])]
        self.group_of, self.done = np.argsort(self.order) // GROUP_ROWS, set[int]()
        with disk.writing(disk.cache_folder(), _FIX):
            disk.cache_folder().mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=disk.cache_folder())  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def take(self, rows: np.ndarray) -> torch.Tensor:
        """[tokens, width] for the texts that `texts_of` gives for these rows."""
        for group in sorted(set(self.group_of[rows].tolist()) - self.done):
            self._compute(self.order[group * GROUP_ROWS : (group + 1) * GROUP_ROWS])
            self.done.add(group)
        outputs = narrowed(torch.empty(0)).new_empty(int(self.lengths[:, rows].sum()), self.encoder.width)
        for part in self._parts(outputs, rows):
            self.file.readinto(part)
        return outputs.float()

    @torch.no_grad()
    def _compute(self, rows: np.ndarray) -> None:
        outputs = narrowed(self.encoder.frozen_outputs(Sequences(self.texts_of(rows))))
        with disk.writing(disk.cache_folder(), _FIX):
            for part in self._parts(outputs, rows):
                self.file.write(part)
            self.file.flush()

    def _parts(self, outputs: torch.Tensor, rows: np.ndarray) -> Iterator[memoryview]:
        """Each text's bytes in `outputs`, with the file at that text's place."""
        data, end = outputs.view(torch.uint8).numpy(), 0
        for start, length in zip(self.starts[:, rows].flat, self.lengths[:, rows].flat, strict=True):
            self.file.seek(int(start) * data.shape[1])
            end += length
            yield data[end - length : end].reshape(-1).data
