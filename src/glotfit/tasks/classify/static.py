"""A static classifier as a torch network. `standalone.py` has the one that answers without torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace
from glotfit.models.loading.pretrained import load_tokenizer
from glotfit.models.static import arrays
from glotfit.models.static.network import StaticNetwork
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier


class StaticClassifier(Classifier):
    network: StaticNetwork
    packages = arrays.PACKAGES

    def __init__(
        self, network: StaticNetwork, tokenizer: Any, labels: LabelSpace, shares: list[float], max_length: int
    ) -> None:
        super().__init__(tokenizer, labels, shares, max_length)
        self.network = network

    @classmethod
    def open(cls, folder: Path, info: ClassifierInfo) -> Self:
        """The classifier that `save` wrote."""
        network = StaticNetwork.open(folder)
        return cls(network, load_tokenizer(folder), info.label_space, info.shares, info.max_length)

    @property
    def output_layer(self) -> nn.Linear:
        return self.network.head.output

    def head(self) -> list[nn.Parameter]:
        return self.network.shared_parameters()

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        self.network.prepare_training(settings, ids)

    def save_network(self, folder: Path) -> dict[str, Any]:
        self.network.save(folder)
        return {"head": "static"}

    def snippet(self) -> str:
        return arrays.LOADING + (snippets.STATIC_REGRESSION if self.is_regression else snippets.STATIC)
