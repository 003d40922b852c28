"""How an embedder is exported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, Quantizations, StandIn
from glotfit.exporters.trim import Trimmable
from glotfit.models.pooling import pool
from glotfit.models.static.network import StoredStaticNetwork
from glotfit.runs.predictions import Record
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.sentence import Normalize
from glotfit.tasks.embed.static import StaticEmbedder

_OUTPUTS = ["sentence_embedding"]

# Follows `exporters.onnx.LOADING`, which defines `notes` and `run`.
_ONNX_SNIPPET = '''\
def embed(texts, prompt=notes["default_prompt"]):
    """`prompt` is one of `notes["prompts"].values()`, or empty."""
    texts = [prompt + text for text in texts]
    if notes["lower_case"]:
        texts = [text.lower() for text in texts]
    if "prompt_tokens" in notes:  # this model's pooling leaves the prompt out
        return run(texts, "sentence_embedding", prompt_tokens=[notes["prompt_tokens"][prompt]])
    return run(texts, "sentence_embedding")


vectors = embed(texts)
'''


class _TracedEmbedder(nn.Module):
    """From ids to [rows, width] vectors."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.model = embedder.model
        self.modes = embedder.recipe.modes
        self.after = nn.Sequential(*embedder.recipe.after)

    def forward(self, ids: Tensor, mask: Tensor, prompt_tokens: Tensor | None = None) -> Tensor:
        hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state  # [rows, tokens, width]
        pooled_tokens = mask > 0
        if prompt_tokens is not None:
            pooled_tokens = pooled_tokens & (mask.cumsum(1) > prompt_tokens)
        return self.after(torch.cat([pool(hidden, pooled_tokens, mode) for mode in self.modes], -1))


class _TracedStaticEmbedder(nn.Module):
    def __init__(self, embedder: StaticEmbedder) -> None:
        super().__init__()
        self.network = StoredStaticNetwork(embedder.network)
        self.after = Normalize() if embedder.normalizes else nn.Identity()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        vectors, _ = self.network(ids, mask)
        return self.after(vectors)


def _write_onnx(job: ExportJob[Embedder | StaticEmbedder]) -> Exported:
    embedder = job.predictor
    recipe = embedder.recipe
    default_name = recipe.predict_prompt_name
    manifest_keys: dict[str, Any] = {
        "prompts": recipe.prompts,
        "lower_case": recipe.lower_case,
        "default_prompt": "" if default_name is None else recipe.prompts[default_name],
    }
    onnx.write_tokenizer(embedder.tokenizer, embedder.max_length, job.folder)
    quantizations: Quantizations = {}
    if isinstance(embedder, StaticEmbedder):  # its vectors have 8 bits already
        onnx.write_network(_TracedStaticEmbedder(embedder), _OUTPUTS, job.folder)
    else:
        more_inputs = {}
        if not embedder.recipe.include_prompt:
            prompts = ["", *recipe.prompts.values()]
            manifest_keys["prompt_tokens"] = {prompt: embedder.skipped(prompt) for prompt in prompts}
            more_inputs["prompt_tokens"] = torch.tensor([1])
        quantizations = onnx.write_transformer(
            _TracedEmbedder(embedder), embedder.model, _OUTPUTS, job.folder, job.int8, more_inputs
        )
    snippet = onnx.LOADING + _ONNX_SNIPPET

    def load() -> StandIn:
        embed = onnx.run_card(snippet, job.folder)["embed"]

        def vectors(texts: Sequence[str], prompt: str, *_: Any) -> tuple[np.ndarray, list[bool]]:
            return embed(list(texts), prompt), [False] * len(texts)  # the check does not report cuts

        return vectors

    return Exported(snippet, onnx.PACKAGES, "onnx", load, manifest_keys, quantizations)


class EmbedderExporting(Exporting[Embedder]):
    models = "embedders"
    answering_method = "vectors"
    packages = "sentence-transformers"
    check_options: ClassVar[Mapping[str, Any]] = {"long_texts": "cut"}  # an export has no windows

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Embedder | StaticEmbedder) -> Trimmable:
        prompts = list(predictor.recipe.prompts.values())
        if predictor.recipe.lower_case:
            prompts = [prompt.lower() for prompt in prompts]
        if isinstance(predictor, StaticEmbedder):
            return Trimmable.static(predictor.tokenizer, predictor.network, prompts)
        return Trimmable(predictor.tokenizer, predictor.model.config, prompts)

    def comparable(self, result: tuple[np.ndarray, list[bool]]) -> Iterable[np.ndarray]:
        vectors, _ = result
        return list(vectors)

    def stored_row(self, record: Record, predictor: Embedder) -> Row:
        return Row(record["text"], record["lang"], targets=(record["reference"],), score=record.get("score"))


EXPORTING = EmbedderExporting()
