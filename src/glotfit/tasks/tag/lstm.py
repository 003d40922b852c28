"""The tagger that needs no download, on torch: embeddings of each word's features, a BiLSTM and a CRF."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.models.backends import Executor, TorchBackend, load_weights, save_weights
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.lstm import LstmNetwork, LstmShape
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.tasks.tag.char_models import CharModels
from glotfit.tasks.tag.decoding import TagSet
from glotfit.tasks.tag.features import FeatureReader, LstmBackend, WordInputs
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.predictor import Tagger

_LEAST_SPREAD = 0.01  # a unit that hardly ever changes is not magnified
_MOST_REMEMBERED_BYTES = 1 << 29


@dataclass(frozen=True)
class WordBatch:
    rows: Sequences  # of each word's tag, or of zeros
    features: Tensor  # [words, features]
    vectors: Tensor  # [words, width], from the character models
    possible: Tensor | None = None  # [rows, length, tags], where a word may have one of several tags

    @classmethod
    def of(
        cls,
        tags: list[np.ndarray],
        features: list[np.ndarray],
        vectors: list[np.ndarray],
        layout: BatchLayout,
    ) -> "WordBatch":
        """Each list has an array for each text."""
        all_features = layout.put(np.concatenate(features, dtype=np.int64))
        return cls(Sequences(tags, layout), all_features, layout.put(np.concatenate(vectors)).float())


class LstmTaggerNetwork(LstmNetwork):
    vocabulary: Tensor  # see `learn_vocabulary`

    def __init__(self, shape: LstmShape, vector_width: int, plain: bool = False) -> None:
        super().__init__(shape, plain)
        self.vocabulary = nn.Buffer(torch.zeros(shape.vocabulary_size, dtype=torch.int64))
        # The wide vectors are narrowed once for each word, and not in each gate of each direction.
        self.projection = nn.Linear(vector_width, shape.embedding_size) if vector_width else None
        self.vector_mean = nn.Buffer(torch.zeros(vector_width))
        self.vector_scale = nn.Buffer(torch.ones(vector_width))
        # From and to. The last row and column stand for the text's two ends.
        self.transitions = nn.Parameter(torch.zeros(shape.labels + 1, shape.labels + 1))

    def forward(self, batch: WordBatch) -> Tensor:
        """In training each row's loss, and else [rows, length, tags] logits."""
        with torch.autocast("cpu", enabled=False):  # as in the classifier
            embedded = batch.rows.pad(self.embed(batch.features, batch.vectors))
            logits = self.output(self.dropout(self.states(embedded, batch.rows))).float()
        if not self.training:
            return logits
        with torch.autocast(logits.device.type, enabled=False):
            mask = batch.rows.mask
            transitions = self.transitions.float()
            if batch.possible is None:
                return crf_losses(logits, batch.rows.padded_ids(0), mask, transitions)
            possible = logits.masked_fill(~batch.possible, -math.inf)
            return log_partitions(logits, mask, transitions) - log_partitions(possible, mask, transitions)

    def embed(self, features: Tensor, vectors: Tensor) -> Tensor:
        """[words, embedding_size]"""
        if self.training and self.shape.dropout:
            # Whole features are dropped, or the model would lean on the words it knows and find no new name.
            features = features * (torch.rand(features.shape, device=features.device) >= self.shape.dropout)
        embedded = (self.embedding(features) * (features > 0)[:, :, None]).sum(1)
        if self.projection is None:
            return embedded
        vectors = (vectors - self.vector_mean) * self.vector_scale
        if self.training:
            # The vectors overfit easily, so their units get dropout twice, and whole vectors once.
            vectors = self.dropout(self.dropout(vectors)) * self.dropout(vectors.new_ones(len(vectors), 1))
        return embedded + self.projection(vectors)

    def standardize(self, vectors: Tensor) -> None:
        """From here on, vectors like these [words, width] have a mean of 0 and a length of about 1.

        Adam moves every weight by the same step, so longer ones would drown the words' own features.
        """
        self.vector_mean.copy_(vectors.mean(0))
        self.vector_scale.copy_(1 / (vectors.std(0, correction=0) + _LEAST_SPREAD) / vectors.shape[1] ** 0.5)


def crf_losses(logits: Tensor, tags: Tensor, mask: Tensor, transitions: Tensor) -> Tensor:
    """[rows]: the negative log-likelihood of `tags`, which like `mask` is [rows, length]."""
    first, last, steps = transitions[-1, :-1], transitions[:-1, -1], transitions[:-1, :-1]

    # Products with one-hot tags, as the gradient of indexing is summed in no fixed order.
    chosen = F.one_hot(tags, len(steps)) * mask[:, :, None].to(logits.dtype)  # [rows, length, tags]
    is_last = mask & ~F.pad(mask[:, 1:], (0, 1))
    gold_score = (logits * chosen).sum((1, 2)) + ((chosen[:, :-1] @ steps) * chosen[:, 1:]).sum((1, 2))
    gold_score = gold_score + chosen[:, 0] @ first + (chosen * is_last[:, :, None]).sum(1) @ last
    return log_partitions(logits, mask, transitions) - gold_score


def log_partitions(logits: Tensor, mask: Tensor, transitions: Tensor) -> Tensor:
    """[rows], by the forward algorithm, on weights that are scaled to a sum of 1 at each word."""
    first, last, steps = transitions[-1, :-1], transitions[:-1, -1], transitions[:-1, :-1]
    is_last = mask & ~F.pad(mask[:, 1:], (0, 1))
    peaks = logits.detach().amax(2)
    weights = (logits - peaks[:, :, None]).exp().unbind(1)
    step_weights = steps.exp()
    alpha = weights[0] * first.exp()
    scales = []
    scaled: list[Tensor] = []
    for word, emission in enumerate(weights):
        if word:
            alpha = (scaled[-1] @ step_weights) * emission
        scales.append(alpha.sum(1, keepdim=True))
        scaled.append(alpha / scales[-1])
    log_partition = ((torch.cat(scales, 1).log() + peaks) * mask).sum(1)
    at_end = (torch.stack(scaled, 1) * is_last[:, :, None]).sum(1)  # [rows, tags]
    return log_partition + (at_end @ last.exp()).log()


class TorchLstm(TorchBackend, LstmBackend):
    network: LstmTaggerNetwork
    packages = "torch safetensors"

    def __init__(self, network: LstmTaggerNetwork, char_models: CharModels) -> None:
        super().__init__(network)
        self.char_models = char_models
        self.vocabulary = network.vocabulary.numpy().copy()
        self.fast_path = not network.plain
        # Training sets this, as it scores the same batches after each epoch.
        self.remembers_vectors = False
        self._remembered: dict[Any, list[np.ndarray]] = {}
        self._remembered_bytes = 0

    @classmethod
    def open(cls, folder: Path, info: TaggerInfo, plain: bool) -> Self:
        """Open what `save` wrote."""
        with loading(folder, "the LSTM"):
            char_models = CharModels.open(folder, info.char_models)
            network = LstmTaggerNetwork(LstmShape(**info.shape), char_models.width, plain)
            load_weights(network, folder)
        return cls(network, char_models)

    def save(self, folder: Path) -> dict[str, Any]:
        save_weights(self.network, folder)
        char_models = self.char_models.save(folder)
        return {"head": "lstm", "shape": asdict(self.network.shape), "char_models": char_models}

    def tagger(self, tag_set: TagSet, max_length: int) -> Tagger:
        """The predictor over this backend."""
        return Tagger(self, FeatureReader(self.vocabulary, self.char_models.infos), tag_set, max_length)

    def transitions(self) -> np.ndarray:
        return self.network.transitions.detach().float().cpu().numpy()

    def word_logits(self, batch: list[WordInputs], executor: Executor) -> list[np.ndarray]:
        layout = executor.layout
        features = [text.features for text in batch]
        no_tags = [np.zeros(len(words), np.int64) for words in features]
        inputs = WordBatch.of(no_tags, features, self._vectors(batch, layout.device), layout)
        logits = layout.fetch(self.network(inputs))  # [texts, length, tags]
        return [padded[: len(words)] for padded, words in zip(logits, features, strict=True)]

    def _vectors(self, batch: list[WordInputs], device: torch.device) -> list[np.ndarray]:
        if not (self.remembers_vectors and self.char_models.width):
            return self.char_models.vectors(batch, device)
        key = tuple((ids.tobytes(), steps.tobytes()) for text in batch for ids, steps in text.characters)
        if key in self._remembered:
            return self._remembered[key]
        vectors = self.char_models.vectors(batch, device)
        if self._remembered_bytes < _MOST_REMEMBERED_BYTES:
            self._remembered[key] = vectors
            self._remembered_bytes += sum(text.nbytes for text in vectors)
        return vectors
