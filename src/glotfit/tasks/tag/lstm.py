"""A tagger that needs no download: a BiLSTM with a CRF, and any character models."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from glotfit.models.backends import Executor, load_weights, save_weights
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.lstm import LstmShape
from glotfit.tasks.tag.char_models import CharModels
from glotfit.tasks.tag.decoding import Emissions, TagSet
from glotfit.tasks.tag.features import feature_ids
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.lstm_network import LstmTaggerNetwork, WordBatch
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.words import Words

_MOST_REMEMBERED_BYTES = 1 << 29


class LstmTagger(Tagger):
    network: LstmTaggerNetwork
    packages = "torch safetensors"

    def __init__(
        self, network: LstmTaggerNetwork, char_models: CharModels, tag_set: TagSet, max_length: int
    ) -> None:
        """`max_length` is the most words in a training example. Prediction reads a text whole."""
        super().__init__(tag_set, max_length)
        self.network = network
        self.char_models = char_models
        self.fast_path = not network.plain
        self.vocabulary = network.vocabulary.numpy().copy()
        # Training sets this, as it scores the same batches after each epoch.
        self.remembers_vectors = False
        self._remembered: dict[Any, list[np.ndarray]] = {}
        self._remembered_bytes = 0

    @classmethod
    def open(cls, folder: Path, info: TaggerInfo, plain: bool) -> Self:
        """The tagger that `save` wrote."""
        with loading(folder, "the LSTM"):
            char_models = CharModels.open(folder, info.char_models)
            network = LstmTaggerNetwork(LstmShape(**info.shape), char_models.width, plain)
            load_weights(network, folder)
        return cls(network, char_models, info.tag_set, info.max_length)

    def save(self, folder: Path) -> dict[str, Any]:
        save_weights(self.network, folder)
        keys = {
            "head": "lstm",
            "shape": asdict(self.network.shape),
            "char_models": self.char_models.save(folder),
        }
        return keys | self.record_keys()

    def transitions(self) -> np.ndarray:
        return self.network.transitions.detach().float().cpu().numpy()

    def emissions(self, texts: list[Words], executor: Executor) -> list[Emissions]:
        layout = executor.layout

        def run(batch: list[Words]) -> list[Emissions]:
            features = [feature_ids(words, self.vocabulary) for words in batch]
            no_tags = [np.zeros(len(words), np.int64) for words in batch]
            inputs = WordBatch.of(no_tags, features, self._vectors(batch, layout.device), layout)
            logits = layout.fetch(self.network(inputs))
            return [
                Emissions(own[: len(words)], words.joined) for words, own in zip(batch, logits, strict=True)
            ]

        return executor.map(run, texts, [len(words) for words in texts])

    def _vectors(self, batch: list[Words], device: torch.device) -> list[np.ndarray]:
        key = tuple((words.text, words.starts.tobytes()) for words in batch)
        if key in self._remembered:
            return self._remembered[key]
        vectors = self.char_models.vectors(batch, device)
        if (
            self.remembers_vectors
            and self.char_models.width
            and self._remembered_bytes < _MOST_REMEMBERED_BYTES
        ):
            self._remembered[key] = vectors
            self._remembered_bytes += sum(own.nbytes for own in vectors)
        return vectors
