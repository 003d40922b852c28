"""The outputs of an encoder's frozen lower layers: computed once, and kept in a scratch file."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.precision import to_autocast_dtype
from glotfit.models.sequences import Ids, Sequences
from glotfit.storage import disk

GROUP_ROWS = 32
MOST_BYTES = 8 << 30
_FIX = "Set GLOTFIT_CACHE to a folder with free space"


class FrozenOutputs:
    """Rows are computed in fixed groups when first needed, so a resumed run gets the same bits again."""

    def __init__(
        self,
        encoder: PackedEncoder,
        lengths: np.ndarray,
        first_epoch: np.ndarray,
        texts_of: Callable[[np.ndarray], Sequence[Ids]],
    ) -> None:
        """`lengths` is [texts in a row, rows]. `first_epoch` holds the rows in that epoch's order."""
        self.encoder = encoder
        self.lengths = lengths
        self.texts_of = texts_of
        # Where each text begins in the file, in tokens.
        self.starts = np.cumsum(lengths, dtype=np.int64).reshape(lengths.shape) - lengths

        # Grouping the rows in order of first use spreads the work evenly over the first epoch.
        all_rows = np.concatenate([first_epoch, np.arange(lengths.shape[1])])
        _, first_uses = np.unique(all_rows, return_index=True)
        self.order = all_rows[np.sort(first_uses)]
        self.group_of = np.argsort(self.order) // GROUP_ROWS
        self.computed_groups: set[int] = set()

        with disk.writing(disk.cache_folder(), _FIX):
            disk.cache_folder().mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=disk.cache_folder())  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def take(self, rows: np.ndarray) -> Tensor:
        """[tokens, width] for the texts that `texts_of` gives for these rows."""
        for group in sorted(set(self.group_of[rows].tolist()) - self.computed_groups):
            self._compute(self.order[group * GROUP_ROWS : (group + 1) * GROUP_ROWS])
            self.computed_groups.add(group)
        stored_dtype = to_autocast_dtype(torch.empty(0)).dtype
        tokens = int(self.lengths[:, rows].sum())
        outputs = torch.empty(tokens, self.encoder.width, dtype=stored_dtype)
        for text_bytes in self._seek_texts(outputs, rows):
            self.file.readinto(text_bytes)
        return outputs.float()

    @torch.no_grad()
    def _compute(self, rows: np.ndarray) -> None:
        batch = Sequences(self.texts_of(rows))
        outputs = to_autocast_dtype(self.encoder.frozen_outputs(batch))
        with disk.writing(disk.cache_folder(), _FIX):
            for text_bytes in self._seek_texts(outputs, rows):
                self.file.write(text_bytes)
            self.file.flush()

    def _seek_texts(self, outputs: Tensor, rows: np.ndarray) -> Iterator[memoryview]:
        """Each text's bytes in `outputs`, with the file at that text's place."""
        data = outputs.view(torch.uint8).numpy()  # [tokens, bytes of a token]
        first_token = 0
        for start, length in zip(self.starts[:, rows].flat, self.lengths[:, rows].flat, strict=True):
            self.file.seek(int(start) * data.shape[1])
            yield data[first_token : first_token + length].reshape(-1).data
            first_token += length
