"""An encoder's training texts as batches, with the outputs of its frozen layers where those are cached."""

import numpy as np
from torch import nn

from glotfit.config.train import ResolvedSettings
from glotfit.models.backends import Executor
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.frozen_outputs import MOST_BYTES, FrozenOutputs
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.plan import ExamplePlan
from glotfit.tasks.long_texts import StoredWindows

_FP32_BYTES = 4
# The cache is filled many rows at a time, which would take too much memory for texts of more windows.
_MOST_CACHED_WINDOWS = 16


class Texts:
    """The token ids of the training rows. Each row has one text in each slot, such as source and target."""

    def __init__(self, slots: list[StoredWindows]) -> None:
        self.slots = slots
        self._frozen_outputs: FrozenOutputs | None = None

    def distinct(self) -> np.ndarray:
        """The ids of all tokens that occur, sorted."""
        return np.unique(np.concatenate([slot.distinct() for slot in self.slots]))

    def batch(self, rows: np.ndarray, layout: BatchLayout) -> Sequences:
        """The rows' texts, slot after slot."""
        batch = Sequences(self._ids(rows), layout)
        if self._frozen_outputs:
            batch.frozen_outputs = self._frozen_outputs.take(rows)
        return batch

    def cache_frozen_outputs(
        self, network: nn.Module, plan: ExamplePlan, settings: ResolvedSettings, executor: Executor
    ) -> None:
        """From here on, pass each text through the encoder's frozen layers only once, where that pays."""
        encoder = next((module for module in network.modules() if isinstance(module, PackedEncoder)), None)
        if encoder is None or not encoder.frozen_layers:
            return
        ends_in_first_epoch = settings.max_steps is not None and settings.max_steps <= plan.steps_in(0)
        if settings.epochs == 1 or ends_in_first_epoch:
            return
        # A GPU computes faster than it reads, and several processes would each need all the outputs.
        if executor.layout.device.type != "cpu" or executor.processes > 1:
            return
        if any(slot.counts.max() > _MOST_CACHED_WINDOWS for slot in self.slots):
            return
        lengths = np.stack([slot.lengths for slot in self.slots])  # [slots, rows]
        if lengths.sum(dtype=np.int64) * encoder.width * _FP32_BYTES <= MOST_BYTES:
            self._frozen_outputs = FrozenOutputs(encoder, lengths, plan.order(0), self._ids)

    def _ids(self, rows: np.ndarray) -> list[Ids]:
        return [ids for slot in self.slots for ids in slot.take(rows)]
