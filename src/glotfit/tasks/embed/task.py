"""Training a sentence encoder."""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.data.rows.cache import Ragged, ragged
from glotfit.events import Notice
from glotfit.models.sequences import BatchLayout
from glotfit.models.tokens import Cuts
from glotfit.models.trainable import prepare_training
from glotfit.plan import Batch, ExamplePlan
from glotfit.tasks.base import Task, TaskInputs, windows
from glotfit.tasks.embed import losses
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.settings import EmbedSettings
from glotfit.tasks.embed.start import load_teacher, start
from glotfit.tasks.texts import Texts


def _hash(text: str | None) -> int:
    """Never 0, which stands for no text."""
    if text is None:
        return 0
    return (
        int.from_bytes(
            hashlib.blake2b(text.strip().encode(errors="replace"), digest_size=8).digest(), signed=True
        )
        | 1
    )


def _slots(row: Row, count: int) -> list[str | None]:
    """Source, target and negatives, filled up to `count`."""
    return [row.text, row.targets[0], *row.negatives, *[None] * count][:count]


class Embed(Task):
    predictor: Embedder
    scores_start = True
    # Room for 64 ordinary sentence pairs. A larger batch is replayed in pieces and needs no more memory.
    micro_batch_tokens = 2560
    start = staticmethod(start)
    open = staticmethod(Embedder.open)

    def __init__(self, predictor: Embedder, settings: EmbedSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.settings, train = settings, task_inputs.corpus.train
        self.rated = next(iter(train)).score is not None
        self.coupled = not settings.teacher
        negatives = max(len(row.negatives) for row in train)
        if negatives and (self.rated or settings.teacher):
            task_inputs.notify(
                Notice("Only the contrastive loss uses hard negatives: they are left out.", warning=True)
            )
            negatives = 0
        prompts = [predictor.prompts[0]] + [predictor.prompts[1]] * (1 + negatives)
        self.skipped = [predictor.skipped(prompt) for prompt in prompts]
        pairs: dict[str, int] = {}

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            for rows in windows(train):
                texts = [_slots(row, len(prompts)) for row in rows]
                chunk: dict[str, np.ndarray] = {}
                cuts = []
                for slot, prompt in enumerate(prompts):
                    ids, cut = predictor.encode((row[slot] or "" for row in texts), prompt)
                    chunk |= ragged(f"ids{slot}", ids)
                    cuts.append(cut)
                yield chunk | {
                    "cut": np.any(cuts, axis=0),
                    "texts": np.array([[_hash(text) for text in row] for row in texts], np.int64),
                    # The user's own groups only steer the split; they need not be translations.
                    "group": np.array([0 if settings.group else _hash(row.group) for row in rows], np.int64),
                    "pair": np.array([pairs.setdefault(row.key, len(pairs)) for row in rows], np.int32),
                    "rating": np.array([row.score or 0 for row in rows], np.float32),
                }
            yield {"pair_names": np.array(list(pairs))}

        self.arrays = task_inputs.cache.arrays([train.fingerprint, negatives, bool(settings.group)], chunks)
        self.texts = Texts([Ragged(self.arrays, f"ids{slot}") for slot in range(len(prompts))])
        self.teacher = self._teacher_vectors(task_inputs) if settings.teacher else None
        assert settings.batch_size
        tokens = np.stack([slot.lengths for slot in self.texts.slots], 1).sum(1, dtype=np.int32)
        self.plan = ExamplePlan(
            tokens, settings.batch_size, settings.seed, self.arrays["pair"], 1 / settings.sampling_temperature
        )
        cuts = Cuts.from_arrays(self.arrays["pair_names"], self.arrays["pair"], self.arrays["cut"])
        self.facts = {"cut": cuts.shares()}
        for message in cuts.messages("training pairs", predictor.max_length):
            task_inputs.notify(Notice(message))
        prepare_training(predictor.model, predictor.network, settings, self.texts.distinct)
        self.texts.cache_frozen_outputs(predictor.network, self.plan, settings, task_inputs.executor)

    def _teacher_vectors(self, task_inputs: TaskInputs) -> np.ndarray:
        """Kept in the run, so that resuming it needs no teacher."""

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            task_inputs.notify(Notice(f"Computing the vectors of the teacher, {self.settings.teacher}."))
            teacher = load_teacher(self.settings, task_inputs.notify)
            teacher.network.to(task_inputs.executor.layout.device).eval()
            for rows in windows(task_inputs.corpus.train):
                yield {
                    "vectors": teacher.vectors(
                        [row.text for row in rows], teacher.prompts[0], task_inputs.executor
                    )[0]
                }

        return task_inputs.keep("teacher", chunks)["vectors"]

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[rows, source + target + negatives, width], from one pass over all the texts."""
        vectors = network(self.texts.batch(rows, layout), np.repeat(self.skipped, len(rows)).tolist())
        return vectors.unflatten(0, (len(self.skipped), len(rows))).transpose(0, 1)

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        def here(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(outputs.device)

        if self.teacher is not None:
            return losses.imitation(outputs, here(self.teacher[rows]))
        if self.rated:
            return losses.ranking(outputs, here(self.arrays["rating"][rows]), self.settings.temperature)
        meaning = losses.meanings(self.arrays["texts"][rows], self.arrays["group"][rows])
        return losses.contrastive(outputs, here(meaning), self.settings.temperature, self.settings.margin)

    def head(self) -> list[nn.Parameter]:
        return [parameter for module in self.predictor.recipe.after for parameter in module.parameters()]
