"""The static model that a student starts as: its teacher's vector for each token, read alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.errors import ModelError
from glotfit.models.backends import Executor
from glotfit.models.sequences import Sequences
from glotfit.models.static.network import StaticNetwork
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.tasks.students.teacher import Teacher
from glotfit.tokens import bare_ids, encode, special_tokens_around

# The frames are tried on the beginnings of a few texts.
TRIAL_TEXTS = 128
TRIAL_TOKENS = 32

# The teacher's [rows, width] vectors of some token sequences.
Features = Callable[[Sequences], Tensor]


@dataclass(frozen=True)
class Frame:
    """The special tokens that the teacher reads around a token."""

    before: tuple[int, ...]
    after: tuple[int, ...]

    def around(self, tokens: list[int]) -> list[list[int]]:
        return [[*self.before, token, *self.after] for token in tokens]


class TokenVectors:
    """Asks a teacher about every token of its vocabulary, and so about every language that it knows."""

    def __init__(self, teacher: Teacher, tokenizer: Any, features: Features, executor: Executor) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ModelError(
                "The teacher's tokenizer has no tokenizer.json, which a static student runs with.\n"
                "Give --student a number of layers."
            )
        self.teacher = teacher
        self.tokenizer = tokenizer
        self.features = features
        self.executor = executor

    def network(self, texts: list[str], most_width: int, outputs: int | None) -> StaticNetwork:
        """With no number of `outputs`, its head gives the teacher's vectors back. `texts` are a sample."""
        frame = self._best_frame(texts)
        chunks = self.teacher.cached([frame.before, frame.after], lambda: self._ask(frame), self.executor)
        vectors = torch.from_numpy(np.concatenate([chunk["vectors"] for chunk in chunks]))

        # The principal components, scaled so that one learning rate suits any teacher.
        centre = vectors.mean(0)
        vectors -= centre
        _, directions = torch.linalg.eigh(vectors.T @ vectors)
        directions = directions.flip(1)[:, :most_width]  # [teacher's width, width]
        reduced = vectors @ directions
        spread = reduced.std().clamp(min=1e-12)
        network = StaticNetwork(reduced / spread, torch.zeros(len(reduced)), outputs or len(centre))
        if outputs is None:
            network.head.output.weight.data = directions * spread
            network.head.output.bias.data = centre
        return network

    def _ask(self, frame: Frame) -> Iterator[dict[str, np.ndarray]]:
        size = len(self.tokenizer)
        for tokens in row_blocks(track(range(size), "Asking the teacher about each token", size)):
            yield {"vectors": self._vectors(frame.around(tokens))}

    def _vectors(self, sequences: list[list[int]]) -> np.ndarray:
        def run(batch: list[list[int]]) -> np.ndarray:
            return self.executor.layout.fetch(self.features(Sequences(batch, self.executor.layout)))

        return np.array(self.executor.map(run, sequences, [len(ids) for ids in sequences]))

    def _best_frame(self, texts: list[str]) -> Frame:
        """The one with which the mean of a text's token vectors comes nearest to the teacher's vector for it.

        Some teachers read a token better as the beginning of a text than as a whole one.
        """
        (framed,), _ = encode(self.tokenizer, ["a"], TRIAL_TOKENS)
        before, after = special_tokens_around(framed, bare_ids(self.tokenizer, "a"))
        whole = Frame(tuple(before), tuple(after))

        sequences, _ = encode(self.tokenizer, texts, TRIAL_TOKENS)
        wanted = torch.from_numpy(self._vectors(sequences))
        tokens = sorted({token for ids in sequences for token in ids})

        def likeness(frame: Frame) -> float:
            vectors = self._vectors(frame.around(tokens))
            means = torch.from_numpy(
                np.array([vectors[np.searchsorted(tokens, ids)].mean(0) for ids in sequences])
            )
            return float(F.cosine_similarity(means - means.mean(0), wanted - wanted.mean(0)).mean())

        return max([Frame(whole.before, ()), whole], key=likeness)
