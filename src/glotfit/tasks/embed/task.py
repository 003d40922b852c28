"""Training a sentence encoder. A row has a text in each slot: its source, its target, and any negatives."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.data.rows.cache import Chunks
from glotfit.engine.task import Task, TaskInputs
from glotfit.events import Notice
from glotfit.models.sequences import BatchLayout, to_device
from glotfit.plan import Batch, ExamplePlan
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.tasks.embed import losses
from glotfit.tasks.embed.model import open_embedder, transformer_of
from glotfit.tasks.embed.negatives import MinedNegatives
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.settings import ResolvedEmbedSettings
from glotfit.tasks.embed.start import open_teacher, start
from glotfit.tasks.students.teacher import Teacher
from glotfit.tasks.training_tokens import (
    EncoderInputs,
    StoredWindows,
    TrainingTokens,
    report_long_texts,
    trainable,
    window_arrays,
)


class Embed(Task):
    predictor: Embedder
    scores_start = True
    # Enough for 64 ordinary sentence pairs. A larger batch is replayed in micro-batches, in the same memory.
    micro_batch_tokens = 2560
    start = staticmethod(start)
    open = staticmethod(open_embedder)

    def __init__(self, predictor: Embedder, settings: ResolvedEmbedSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        predictor.long_texts = trainable(predictor.long_texts, task_inputs)
        train = task_inputs.corpus.train
        self.settings = settings
        self.encoder = transformer_of(predictor)
        self.rated = next(iter(train)).score is not None
        # InfoNCE and CoSENT compare all rows of a batch, so the engine trains them by GradCache.
        self.needs_grad_cache = not settings.teacher

        negatives = self._most_given_negatives(task_inputs)
        mined = None
        if settings.mine_negatives:
            mined = MinedNegatives(predictor, settings.mine_negatives, task_inputs)
            negatives += mined.most_for_a_row
            self.facts["mined_negatives"] = mined.total
        source_prompt, target_prompt = predictor.prompting.training_prompts
        self.prompts = [source_prompt] + [target_prompt] * (1 + negatives)  # of each slot
        self.prompt_tokens = [predictor.prompt_tokens.get(prompt, 0) for prompt in self.prompts]

        cache_key = [train.fingerprint, self.prompts, bool(settings.group), predictor.long_texts]
        if mined:
            cache_key.append(hashlib.sha256(mined.positions.tobytes()).hexdigest())
        rows = track(mined.rows() if mined else train, "Tokenizing", len(train))
        self.tokens = TrainingTokens(task_inputs, cache_key, rows, self._tokenize)
        self.slots = [StoredWindows(self.tokens.arrays, f"ids{slot}") for slot in range(len(self.prompts))]
        self.inputs = EncoderInputs(self.slots)
        self.teacher_vectors = None
        if settings.teacher:
            self.teacher_vectors = self._teacher_vectors(settings.teacher, task_inputs)

        lengths = np.stack([slot.lengths for slot in self.slots])  # [slots, rows]
        row_lengths = np.asarray(lengths.sum(0, dtype=np.int32))
        power = 1 / settings.sampling_temperature
        self.plan = ExamplePlan(row_lengths, settings.batch_size, settings.seed, self.tokens.langs, power)

        cuts = self.tokens.cuts()
        self.facts["cut"] = cuts.shares()
        report_long_texts(cuts, self.slots, "training pairs", predictor.max_length, task_inputs.notify)
        self.encoder.prepare_training(settings, self.inputs.distinct)
        self.inputs.cache_frozen_outputs(self.encoder.network, self.plan, settings, task_inputs.executor)

    def _most_given_negatives(self, task_inputs: TaskInputs) -> int:
        """Of any one row, if the loss can use them."""
        most = max(len(row.negatives) for row in task_inputs.corpus.train)
        if most and (self.rated or self.settings.teacher):
            message = "Only the contrastive loss uses hard negatives: they are left out."
            task_inputs.notify(Notice(message, warning=True))
            return 0
        return most

    def _tokenize(self, rows: list[Row]) -> dict[str, np.ndarray]:
        texts_by_row = [_slot_texts(row, len(self.prompts)) for row in rows]
        arrays: dict[str, np.ndarray] = {}
        cut_by_slot = []
        for slot, prompt in enumerate(self.prompts):
            slot_texts = [texts[slot] or "" for texts in texts_by_row]
            by_text, cut = self.predictor.windows(slot_texts, prompt, self.predictor.long_texts)
            ids, has_more = window_arrays(f"ids{slot}", by_text)
            arrays |= ids
            cut_by_slot.append(has_more | cut)
        # The user's own groups only steer the split. They need not be translations.
        groups = [None if self.settings.group else row.group for row in rows]
        return arrays | {
            "cut": np.any(cut_by_slot, axis=0),
            "texts": np.array([[_hash(text) for text in texts] for texts in texts_by_row], np.int64),
            "group": np.array([_hash(group) for group in groups], np.int64),
            "rating": np.array([row.score or 0 for row in rows], np.float32),
        }

    def _teacher_vectors(self, name: str, task_inputs: TaskInputs) -> np.ndarray:
        """[rows, width]: the teacher's vector for each source."""
        train = task_inputs.corpus.train
        open_folder = partial(open_teacher, settings=self.settings)
        teacher = Teacher(name, open_folder, self.settings, task_inputs.notify)

        def ask(embedder: Embedder) -> Chunks:
            task_inputs.notify(Notice(f"Computing the vectors of the teacher, {name}."))
            prompt, _ = embedder.prompting.training_prompts
            for rows in row_blocks(track(train, "Computing the teacher's vectors", len(train))):
                texts = [row.text for row in rows]
                vectors, _ = embedder.vectors(texts, prompt, task_inputs.executor)
                yield {"vectors": vectors}

        return teacher.ask_once(ask, task_inputs)["vectors"]

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """[rows, slots, width], from one pass over all the texts."""
        counts = np.stack([slot.counts[rows] for slot in self.slots])  # of windows: [slots, rows]
        prompt_tokens = np.repeat(self.prompt_tokens, counts.sum(1)).tolist()
        vectors = network(self.inputs.batch(rows, layout), prompt_tokens)  # [windows, width]
        vectors = self.predictor.join.by_text(vectors, counts.ravel())  # [slots * rows, width]
        return vectors.unflatten(0, (len(self.prompts), len(rows))).transpose(0, 1)

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        """The mean over the widths, so that the first numbers of a vector work alone (Matryoshka)."""
        loss_of = self._loss_function(rows, outputs.device)
        widths = [*self.predictor.dimensions, outputs.shape[-1]]
        return torch.stack([loss_of(outputs[..., :width]) for width in widths]).mean()

    def _loss_function(self, rows: np.ndarray, device: torch.device) -> Callable[[Tensor], Tensor]:
        temperature = self.settings.temperature
        if self.teacher_vectors is not None:
            return partial(losses.distillation_loss, teacher=to_device(self.teacher_vectors[rows], device))
        if self.rated:
            ratings = to_device(self.tokens["rating"][rows], device)
            return partial(losses.cosent_loss, ratings=ratings, temperature=temperature)
        group_ids = losses.positive_group_ids(self.tokens["texts"][rows], self.tokens["group"][rows])
        return partial(
            losses.info_nce_loss,
            group_ids=to_device(group_ids, device),
            temperature=temperature,
            margin=self.settings.margin,
        )

    def head(self) -> list[nn.Parameter]:
        return self.encoder.head()


def _hash(text: str | None) -> int:
    """A 64-bit number. It is odd, as 0 stands for no text."""
    if text is None:
        return 0
    digest = hashlib.blake2b(text.strip().encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) | 1


def _slot_texts(row: Row, slots: int) -> list[str | None]:
    """None stands for a negative that this row lacks."""
    texts = [row.text, row.targets[0], *row.negatives][:slots]
    return [*texts, *[None] * (slots - len(texts))]
