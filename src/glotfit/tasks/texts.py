"""An encoder's training texts as batches, with the outputs of its fixed layers where those are kept."""

import numpy as np
from torch import nn

from glotfit.config.train import TrainSettings
from glotfit.data.rows.cache import Ragged
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.frozen_outputs import MOST_BYTES, FrozenOutputs
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.plan import ExamplePlan
from glotfit.tasks.base import Executor


class Texts:
    def __init__(self, slots: list[Ragged]) -> None:
        """Each row has one text in each slot."""
        self.slots = slots
        self._fixed: FrozenOutputs | None = None

    def distinct(self) -> np.ndarray:
        return np.unique(np.concatenate([slot.distinct() for slot in self.slots]))

    def cache_frozen_outputs(
        self, network: nn.Module, plan: ExamplePlan, settings: TrainSettings, executor: Executor
    ) -> None:
        """Where that pays. A GPU computes faster than it reads, and several processes would each need all."""
        encoder = next((m for m in network.modules() if isinstance(m, PackedEncoder) and m.fixed), None)
        repeats = settings.epochs != 1 and (settings.max_steps or np.inf) > plan.steps_in(0)
        if not (encoder and repeats and executor.layout.device.type == "cpu" and executor.processes == 1):
            return
        lengths = np.stack([slot.lengths for slot in self.slots])
        if lengths.sum(dtype=np.int64) * encoder.width * 4 <= MOST_BYTES:
            self._fixed = FrozenOutputs(encoder, lengths, plan.order(0), self._ids)

    def _ids(self, rows: np.ndarray) -> list[np.ndarray]:
        return [ids for slot in self.slots for ids in slot.take(rows)]

    def batch(self, rows: np.ndarray, layout: BatchLayout) -> Sequences:
        """The rows' texts, slot after slot."""
        batch = Sequences(self._ids(rows), layout)
        if self._fixed:
            batch.frozen_outputs = self._fixed.take(rows)
        return batch
