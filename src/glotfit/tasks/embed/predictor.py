"""A sentence encoder as a torch network."""

from pathlib import Path
from typing import Any

import numpy as np

from glotfit.models.backends import Executor
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.sequences import Sequences
from glotfit.runs.records import ModelInfo
from glotfit.tasks.embed.base import BaseEmbedder, MeanOfWindows
from glotfit.tasks.embed.info import EmbedderInfo
from glotfit.tasks.embed.sentence import Recipe, SentenceNetwork, read_recipe, write_recipe
from glotfit.tokens import save_tokenizer

_SNIPPET = """\
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer(folder).encode(texts{options})
"""


class Embedder(BaseEmbedder):
    """A transformer with its pooling and prompts, which gives one vector for each text."""

    recipe: Recipe

    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        max_length: int,
        temperature: float,
        plain: bool,
        dropout: float | None = None,
    ) -> None:
        self.recipe = recipe
        self.max_length = max_length
        self.temperature = temperature
        self.model = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder, dropout))
        self.tokenizer = pretrained.load_tokenizer(folder)
        self.tokenizer.model_max_length = max_length
        self.tokenizer.padding_side = "right"
        self.fallback = None if plain else why_not_packed(self.model.config)
        self.fast_path = not plain and not self.fallback
        encoder = encoder_network(self.model, self.tokenizer.pad_token_id, self.fast_path)
        self.network = SentenceNetwork(encoder, recipe)
        self.join = MeanOfWindows(recipe.normalizes)

    @staticmethod
    def open(folder: Path, info: ModelInfo, plain: bool) -> "Embedder":
        """The embedder that `save` wrote."""
        info = EmbedderInfo.of(info)
        embedder = Embedder(folder, read_recipe(folder), info.max_length, info.temperature, plain)
        embedder.long_texts = info.long_texts
        embedder.dimensions = info.dimensions
        return embedder

    @property
    def vector_width(self) -> int:
        return self.recipe.width(self.model.config.hidden_size)

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        save_tokenizer(self.tokenizer, folder)
        write_recipe(self.recipe, folder, self.model.config.hidden_size, self.max_length)
        keys = {"max_length": self.max_length, "temperature": self.temperature, "long_texts": self.long_texts}
        return keys | {"dimensions": list(self.dimensions)}

    def snippet(self) -> str:
        name = self.recipe.predict_prompt_name
        return _SNIPPET.format(
            options="" if name == self.recipe.default_prompt else f', prompt_name="{name}"'
        )

    def skipped(self, prompt: str) -> int:
        if self.recipe.include_prompt or not prompt:
            return 0
        (ids,), _ = self.encode([""], prompt)
        if ids[-1] in self.tokenizer.all_special_ids:
            return len(ids) - 1  # the end token follows the text, not the prompt
        return len(ids)

    def outputs(self, batch: list[list[int]], skipped: int, executor: Executor) -> np.ndarray:
        vectors = self.network(Sequences(batch, executor.layout), [skipped] * len(batch))
        return executor.layout.fetch(vectors)
