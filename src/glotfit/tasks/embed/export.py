"""How an embedder is exported."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format, Quantizations, Writer
from glotfit.exporters.trim import Trimmable
from glotfit.metrics.geometry import unit
from glotfit.models.backends import Executor
from glotfit.models.static.network import StoredStaticNetwork
from glotfit.tasks.embed.model import StaticEncoder, TransformerEncoder, torch_encoder
from glotfit.tasks.embed.predictor import OUTPUT, Embedder
from glotfit.tasks.embed.scoring import EmbeddedPairs
from glotfit.tasks.embed.sentence import Normalize, pool_all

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


class _TracedTransformer(nn.Module):
    """From ids to [rows, width] vectors."""

    def __init__(self, encoder: TransformerEncoder) -> None:
        super().__init__()
        self.model = encoder.model
        self.modes = encoder.network.modes
        self.after = encoder.network.after

    def forward(self, ids: Tensor, mask: Tensor, prompt_tokens: Tensor | None = None) -> Tensor:
        hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state  # [rows, tokens, width]
        pooled_tokens = mask > 0
        if prompt_tokens is not None:
            pooled_tokens = pooled_tokens & (mask.cumsum(1) > prompt_tokens)
        return self.after(pool_all(hidden, pooled_tokens, self.modes))


class _TracedStatic(nn.Module):
    def __init__(self, encoder: StaticEncoder) -> None:
        super().__init__()
        self.network = StoredStaticNetwork(encoder.network)
        self.after = Normalize() if encoder.normalizes else nn.Identity()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        vectors, _ = self.network(ids, mask)
        return self.after(vectors)


def _write_onnx(job: ExportJob[Embedder]) -> Exported:
    embedder = job.predictor
    encoder = torch_encoder(embedder)
    manifest_keys: dict[str, Any] = {
        "prompts": embedder.prompting.prompts,
        "lower_case": embedder.prompting.lower_case,
        "default_prompt": embedder.prompt(None),
    }
    onnx.write_tokenizer(embedder.tokenizer, embedder.max_length, job.folder)
    quantizations: Quantizations = {}
    if isinstance(encoder, StaticEncoder):  # its vectors have 8 bits already
        onnx.write_network(_TracedStatic(encoder), [OUTPUT], job.folder)
    else:
        more_inputs = {}
        if embedder.prompt_tokens:
            manifest_keys["prompt_tokens"] = embedder.prompt_tokens
            more_inputs["prompt_tokens"] = torch.tensor([1])
        quantizations = onnx.write_transformer(
            _TracedTransformer(encoder), encoder.model, [OUTPUT], job.folder, job.int8, more_inputs
        )
    snippet = onnx.LOADING + _ONNX_SNIPPET
    return Exported(snippet, onnx.PACKAGES, "onnx", manifest_keys=manifest_keys, quantizations=quantizations)


class EmbedderExporter(Exporter[Embedder]):
    models = "embedders"
    packages = "sentence-transformers"

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Embedder) -> Trimmable:
        encoder = torch_encoder(predictor)
        prompts = [predictor.prompting.cased(prompt) for prompt in predictor.prompting.prompts.values()]
        if isinstance(encoder, StaticEncoder):
            return Trimmable.static(predictor.tokenizer, encoder.network, prompts)
        return Trimmable(predictor.tokenizer, encoder.model.config, prompts)

    def outputs(
        self, predictor: Embedder, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> Sequence[np.ndarray]:
        """The vectors of the texts, and then those of their targets if the rows are pairs."""

        def vectors(texts: list[str], prompt: str) -> list[np.ndarray]:
            found, _ = predictor.vectors(texts, prompt, executor, options.long_texts)
            return list(found)

        texts = [row.text for row in rows]
        targets = [row.targets[0] for row in rows if row.targets]
        if not targets:
            return vectors(texts, predictor.prompt(options.prompt_name))
        source_prompt, target_prompt = predictor.prompting.training_prompts
        return vectors(texts, source_prompt) + vectors(targets, target_prompt)

    def scores(
        self,
        predictor: Embedder,
        rows: list[Row],
        outputs: Sequence[np.ndarray],
        executor: Executor,
        options: PredictOptions,
    ) -> dict[str, Any]:
        sources, targets = np.split(unit(np.array(outputs)), 2)
        evaluation = EmbeddedPairs(rows, sources, targets, predictor.info.temperature).evaluation((), [])
        return dict(evaluation.scores["overall"])


EXPORTER = EmbedderExporter()
