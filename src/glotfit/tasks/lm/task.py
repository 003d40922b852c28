"""Training a language model by truncated back-propagation."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.models.sequences import BatchLayout
from glotfit.plan import Batch, LanePlan
from glotfit.tasks.base import Task, TaskInputs
from glotfit.tasks.lm.predictor import RecurrentLanguageModel
from glotfit.tasks.lm.settings import LmSettings
from glotfit.tasks.lm.start import start
from glotfit.tasks.lm.stream import BLOCK_CHARACTERS, Stream, passages

# Parts shorter than this many steps are not worth an evaluation each.
LEAST_INTERVAL = 10


class LanguageModelling(Task):
    predictor: RecurrentLanguageModel
    plan: LanePlan
    micro_batch_tokens = 16384
    start = staticmethod(start)
    open = staticmethod(RecurrentLanguageModel.open)

    def __init__(
        self, predictor: RecurrentLanguageModel, settings: LmSettings, task_inputs: TaskInputs
    ) -> None:
        super().__init__(predictor, settings, task_inputs)
        train = task_inputs.corpus.train

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            for rows in passages(train, BLOCK_CHARACTERS):
                documents = [predictor.document(row.text) for row in rows]
                lengths = np.array([len(ids) for ids in documents], np.int32)
                yield {
                    "ids": np.concatenate(documents),
                    "ids_lengths": lengths,
                    "block_documents": np.array([len(rows)]),
                    "block_tokens": np.array([lengths.sum()]),
                }

        arrays = task_inputs.cache.arrays(train.fingerprint, chunks)
        self.stream = Stream(
            arrays, settings.seed, predictor.dictionary.case_maps() if settings.random_case else None
        )
        lanes, length = settings.batch_size or 1, settings.sequence_length
        # Rounded up: the last lane runs on into the ring's beginning, so no token is left out.
        self.plan = LanePlan(
            lanes, math.ceil(len(arrays["ids"]) / lanes), length, settings.max_sequence_length or length
        )
        if (parts := len({row.file for row in train})) > 1:
            self.plan.interval = max(LEAST_INTERVAL, math.ceil(self.plan.steps_in(0) / parts))
        self.carried = {"state": predictor.network.blank_state(lanes)}

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        starts = rows * self.plan.lane_length + batch.index * self.plan.length_in(batch.epoch) - 1
        ids = layout.put(self.stream.read(batch.epoch, starts, int(batch.tokens[0]) + 1)).T
        lanes, carried = layout.put(rows), self.carried["state"]
        state = carried[lanes] if batch.index else torch.zeros_like(carried[lanes])
        loss, carried[lanes] = network(ids[:-1], ids[1:], state)
        return loss

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        return outputs  # summed within the network, where the logits exist a chunk at a time

    def count(self, batch: Batch) -> int:
        return int(batch.tokens.sum())

    def head(self) -> list[nn.Parameter]:
        return list(self.predictor.network.decoder.parameters())
