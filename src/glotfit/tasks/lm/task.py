"""Training a language model by truncated back-propagation through time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Split
from glotfit.engine.task import Task, TaskInputs
from glotfit.models.sequences import BatchLayout
from glotfit.plan import Batch, StreamPlan
from glotfit.progress import track
from glotfit.tasks.lm.data import BLOCK_CHARACTERS, ShuffledText, passages
from glotfit.tasks.lm.model import TorchLm, open_predictor
from glotfit.tasks.lm.predictor import LmPredictor
from glotfit.tasks.lm.settings import ResolvedLmSettings
from glotfit.tasks.lm.start import start

# Parts of a corpus that are shorter than this many steps are not worth an evaluation each.
LEAST_INTERVAL = 10


class LanguageModelling(Task):
    predictor: LmPredictor
    plan: StreamPlan
    micro_batch_tokens = 16384
    start = staticmethod(start)
    open = staticmethod(open_predictor)

    def __init__(self, predictor: LmPredictor, settings: ResolvedLmSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        train = task_inputs.corpus.train
        arrays = task_inputs.cache.arrays(train.fingerprint, lambda: self._tokenize(train))
        case_maps = predictor.dictionary.case_maps() if settings.random_case else None
        self.text = ShuffledText(arrays, settings.seed, case_maps)

        streams = settings.batch_size
        # Rounded up: the last stream runs on into the ring's beginning, so no token is left out.
        stream_length = math.ceil(len(arrays["ids"]) / streams)
        longest = settings.max_sequence_length or settings.sequence_length
        self.plan = StreamPlan(streams, stream_length, settings.sequence_length, longest)
        parts = len({row.file for row in train})
        if parts > 1:
            self.plan.interval = max(LEAST_INTERVAL, math.ceil(self.plan.steps_in(0) / parts))
        assert isinstance(predictor.backend, TorchLm)
        self.network = predictor.backend.network
        self.hidden_state = {"state": self.network.blank_state(streams)}

    def _tokenize(self, train: Split) -> Iterator[dict[str, np.ndarray]]:
        for block in passages(track(train, "Tokenizing", len(train)), BLOCK_CHARACTERS):
            documents = [self.predictor.document_ids(row.text) for row in block]
            lengths = np.array([len(ids) for ids in documents], np.int32)
            yield {
                "ids": np.concatenate(documents),
                "ids_lengths": lengths,
                "block_documents": np.array([len(block)]),
                "block_tokens": np.array([lengths.sum()]),
            }

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """The loss, summed within the network, where the logits exist a chunk at a time.

        `rows` are the streams of this micro-batch.
        """
        first_labels = rows * self.plan.stream_length + batch.index * self.plan.length_in(batch.epoch)
        length = int(batch.tokens[0])
        # The first input is the token before the first label.
        ids = layout.put(self.text.read(batch.epoch, first_labels - 1, length + 1)).T  # [length + 1, streams]

        streams = layout.put(rows)
        state = self.hidden_state["state"][streams]
        if batch.index == 0:
            state = torch.zeros_like(state)  # a new epoch has a new order
        loss, next_state = network(ids[:-1], ids[1:], state)
        self.hidden_state["state"][streams] = next_state
        return loss

    def count(self, batch: Batch) -> int:
        return int(batch.tokens.sum())

    def head(self) -> list[nn.Parameter]:
        return list(self.network.decoder.parameters())
