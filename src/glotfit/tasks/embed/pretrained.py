"""A sentence encoder that glotfit did not train. It gives the vectors that sentence-transformers gives."""

from pathlib import Path
from typing import Any

from glotfit.config.commands import ModelOptions
from glotfit.models.heads import has_stock_head
from glotfit.models.loading.lengths import own_limit
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.sentence import read_recipe
from glotfit.tasks.embed.settings import EmbedSettings
from glotfit.tasks.pretrained import Pretrained


class PretrainedEmbedder(Pretrained):
    def misfit(self, config: Any) -> str | None:
        return "it is an encoder-decoder" if config.is_encoder_decoder else None

    def recognizes(self, folder: Path, config: Any) -> bool:
        # sentence-transformers lists the modules of its cross-encoders too.
        return (folder / "modules.json").is_file() and not has_stock_head(config)

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Embedder:
        recipe = read_recipe(folder)
        if recipe.predict_prompt_name != recipe.default_prompt:
            # A plain `encode` adds no prompt here. An empty default says so to glotfit, in an export too.
            recipe.prompts["none"] = ""
            recipe.default_prompt = "none"
        temperature = EmbedSettings.model_fields["temperature"].default
        return Embedder(folder, recipe, own_limit(folder), temperature, plain)


PRETRAINED = PretrainedEmbedder()
