"""A static embedder as a torch network. `standalone.py` has the one that answers without torch."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from glotfit.models.backends import Executor
from glotfit.models.loading.pretrained import load_tokenizer
from glotfit.models.sequences import Sequences
from glotfit.models.static import arrays
from glotfit.models.static.network import StaticNetwork
from glotfit.tasks.embed.base import BaseStaticEmbedder
from glotfit.tasks.embed.info import EmbedderInfo

# Follows `arrays.LOADING`, which defines `notes`, `means` and `head`.
_SNIPPET = '''\
def embed(texts, prompt_name=notes["static"]["default_prompt"]):
    """`prompt_name` is a key of `notes["static"]["prompts"]`, or None."""
    texts = [notes["static"]["prompts"].get(prompt_name, "") + text for text in texts]
    if notes["static"]["lower_case"]:
        texts = [text.lower() for text in texts]
    vectors = head(means(texts))
    if notes["static"]["normalizes"]:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


vectors = embed(texts)
'''


class StaticEmbedder(BaseStaticEmbedder):
    network: StaticNetwork
    packages = arrays.PACKAGES

    def __init__(self, network: StaticNetwork, tokenizer: Any, info: EmbedderInfo) -> None:
        super().__init__(tokenizer, info)
        self.network = network

    @classmethod
    def open(cls, folder: Path, info: EmbedderInfo) -> Self:
        """The embedder that `save` wrote."""
        return cls(StaticNetwork.open(folder), load_tokenizer(folder), info)

    @property
    def vector_width(self) -> int:
        return self.network.head.output.out_features

    def head_outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        return executor.layout.fetch(self.network(Sequences(batch, executor.layout)))

    def save(self, folder: Path) -> dict[str, Any]:
        self.network.save(folder)
        self.tokenizer.save_pretrained(folder)
        return self.info.model_dump(include={"max_length", "temperature", "long_texts", "static"})

    def snippet(self) -> str:
        return arrays.LOADING + _SNIPPET
