"""An embedder on torch: the backends of a transformer and of a static student, and how each is opened."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.config.commands import ModelOptions
from glotfit.config.train import ResolvedSettings
from glotfit.errors import ModelError
from glotfit.models.backends import Executor, TorchBackend
from glotfit.models.heads import has_stock_head
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import own_limit
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.sequences import Sequences
from glotfit.models.static.network import StaticBackend, StaticNetwork
from glotfit.models.trainable import prepare_training
from glotfit.runs.records import ModelInfo
from glotfit.tasks.embed.info import EmbedderInfo, StaticRecipe
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.sentence import Recipe, SentenceNetwork, read_recipe, write_recipe
from glotfit.tasks.embed.settings import EmbedSettings
from glotfit.tasks.pretrained import Pretrained
from glotfit.tokens import encode, save_tokenizer

_TRANSFORMER_SNIPPET = """\
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(folder)
prompt = {prompt}
if any(len(model.tokenizer.encode(prompt + text)) > model.max_seq_length for text in texts):
    raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
vectors = model.encode(texts, prompt=prompt)
"""

# Follows `arrays.LOADING`, which defines `notes`, `means` and `head`.
_STATIC_SNIPPET = '''\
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


class TransformerEncoder(TorchBackend):
    """A transformer with its pooling, and the modules that follow that."""

    network: SentenceNetwork

    def __init__(self, model: Any, tokenizer: Any, recipe: Recipe, plain: bool) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.recipe = recipe
        self.width = recipe.width(model.config.hidden_size)
        self.normalizes = recipe.normalizes
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        encoder = encoder_network(model, tokenizer.pad_token_id, self.fast_path)
        super().__init__(SentenceNetwork(encoder, recipe))

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """See `Encodes.run`. As in an export, `prompt_tokens` has one number for the whole batch."""
        prompt_tokens = inputs.get("prompt_tokens", [0]) * len(batch)
        vectors = self.network(Sequences(batch, executor.layout), prompt_tokens)
        return [executor.layout.fetch(vectors)]

    def forward(self, network: nn.Module, batch: Sequences, prompt_tokens: list[int]) -> Tensor:
        """[sequences, width]. `network` is this one's, perhaps in the engine's wrapper."""
        return network(batch, prompt_tokens)

    def prepare_training(self, settings: ResolvedSettings, token_ids: Callable[[], np.ndarray]) -> None:
        prepare_training(self.model, self.network, settings, token_ids)

    def head(self) -> list[nn.Parameter]:
        return list(self.network.after.parameters())

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        save_tokenizer(self.tokenizer, folder)
        write_recipe(self.recipe, folder, self.model.config.hidden_size, self.tokenizer.model_max_length)
        return {}

    def snippet(self) -> str:
        name = self.recipe.predict_prompt_name
        return _TRANSFORMER_SNIPPET.format(prompt=f"model.prompts[{name!r}]" if name else '""')


class StaticEncoder(StaticBackend):
    """A static student. Its mean takes in the prompt's tokens too."""

    def __init__(self, network: StaticNetwork, tokenizer: Any, recipe: StaticRecipe) -> None:
        super().__init__(network, recipe.normalizes)
        self.tokenizer = tokenizer
        self.recipe = recipe

    def forward(self, network: nn.Module, batch: Sequences, prompt_tokens: list[int]) -> Tensor:
        """As `TransformerEncoder.forward`."""
        vectors = network(batch)
        return F.normalize(vectors, dim=-1) if self.normalizes else vectors

    def prepare_training(self, settings: ResolvedSettings, token_ids: Callable[[], np.ndarray]) -> None:
        self.network.prepare_training(settings, token_ids)
        # It has the scale of the teacher's vectors, which no one learning rate would suit.
        self.network.head.output.weight.requires_grad_(False)

    def head(self) -> list[nn.Parameter]:
        return self.network.shared_parameters()

    def save(self, folder: Path) -> dict[str, Any]:
        super().save(folder)
        self.tokenizer.save_pretrained(folder)
        return {"static": self.recipe.model_dump()}

    def snippet(self) -> str:
        return super().snippet() + _STATIC_SNIPPET


def torch_encoder(embedder: Embedder) -> TransformerEncoder | StaticEncoder:
    """The backend of an embedder that is trained or exported."""
    assert isinstance(embedder.backend, TransformerEncoder | StaticEncoder)
    return embedder.backend


def transformer_of(embedder: Embedder) -> TransformerEncoder:
    """The backend of one that cannot be static, such as a teacher."""
    assert isinstance(embedder.backend, TransformerEncoder)
    return embedder.backend


def open_embedder(folder: Path, info: ModelInfo, plain: bool) -> Embedder:
    """The embedder that `Embedder.save` wrote."""
    info = EmbedderInfo.of(info)
    if info.static:
        return static_embedder(StaticNetwork.open(folder), pretrained.load_tokenizer(folder), info)
    return load_transformer(folder, read_recipe(folder), info, plain)


def static_embedder(network: StaticNetwork, tokenizer: Any, info: EmbedderInfo) -> Embedder:
    assert info.static is not None
    return Embedder(StaticEncoder(network, tokenizer, info.static), tokenizer, info.static.prompting(), info)


def load_transformer(
    folder: Path, recipe: Recipe, info: EmbedderInfo, plain: bool, dropout: float | None = None
) -> Embedder:
    """The transformer in this folder, as an embedder with this pooling and these prompts."""
    model = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder, dropout))
    tokenizer = pretrained.load_tokenizer(folder)
    tokenizer.model_max_length = info.max_length
    tokenizer.padding_side = "right"
    prompt_tokens = None if recipe.include_prompt else _prompt_tokens(tokenizer, recipe, info.max_length)
    encoder = TransformerEncoder(model, tokenizer, recipe, plain)
    return Embedder(encoder, tokenizer, recipe, info, prompt_tokens)


def _prompt_tokens(tokenizer: Any, recipe: Recipe, max_length: int) -> dict[str, int]:
    """For each prompt's text, how many leading tokens the pooling leaves out."""
    counts = {"": 0}
    for prompt in filter(None, recipe.prompts.values()):
        (ids,), _ = encode(tokenizer, [recipe.cased(prompt)], max_length)
        has_end_token = ids[-1] in tokenizer.all_special_ids  # which follows the text, and not the prompt
        counts[prompt] = len(ids) - 1 if has_end_token else len(ids)
    return counts


class PretrainedEmbedder(Pretrained):
    """A sentence encoder that glotfit did not train. It gives the vectors of sentence-transformers."""

    def why_unsupported(self, config: Any) -> str | None:
        return "it is an encoder-decoder" if config.is_encoder_decoder else None

    def recognizes(self, folder: Path, config: Any) -> bool:
        # sentence-transformers lists the modules of its cross-encoders too.
        return (folder / "modules.json").is_file() and not has_stock_head(config)

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Embedder:
        recipe = read_recipe(folder)
        if recipe.similarity != "cosine" and not recipe.normalizes:
            raise ModelError(
                f"The model in {folder} compares its vectors by {recipe.similarity}. glotfit compares by "
                "cosine, which would rank them in another order.\n"
                "Train it for that first: give it to `glotfit train embed` as --model."
            )
        if recipe.predict_prompt_name != recipe.default_prompt:
            # A plain `encode` adds no prompt here. An empty default says so to glotfit, in an export too.
            recipe.prompts["none"] = ""
            recipe.default_prompt = "none"
        temperature = EmbedSettings.model_fields["temperature"].default
        info = EmbedderInfo.new(max_length=own_limit(folder), temperature=temperature)
        return load_transformer(folder, recipe, info, plain)


PRETRAINED = PretrainedEmbedder()
