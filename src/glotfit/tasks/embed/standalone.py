"""Embedders that run without torch."""

from pathlib import Path

import numpy as np

from glotfit.models.backends import Executor
from glotfit.models.onnx_graph import BATCH_TOKENS, OnnxGraph
from glotfit.models.static import arrays
from glotfit.predictor import Predictor
from glotfit.runs.records import ModelInfo
from glotfit.tasks.embed.base import BaseEmbedder, BaseStaticEmbedder, MeanOfWindows
from glotfit.tasks.embed.info import EmbedderInfo, Prompting


class OnnxEmbedderInfo(EmbedderInfo):
    """The further keys in export.json."""

    prompts: dict[str, str]
    lower_case: bool
    default_prompt: str  # the text, and not its name
    prompt_tokens: dict[str, int] | None = None  # for each prompt's text, if the pooling leaves it out


def open_standalone(folder: Path, info: ModelInfo, threads: int) -> Predictor | None:
    """See `TaskSpec.standalone`."""
    if info.export_format == "onnx":
        return OnnxEmbedder(folder, OnnxEmbedderInfo.of(info), threads)
    if EmbedderInfo.of(info).static:
        return NumpyEmbedder(folder, EmbedderInfo.of(info))
    return None


class OnnxEmbedder(BaseEmbedder):
    uses_torch = False
    batch_tokens = BATCH_TOKENS

    def __init__(self, folder: Path, info: OnnxEmbedderInfo, threads: int) -> None:
        self.graph = OnnxGraph(folder, threads)
        self.tokenizer = self.graph.tokenizer
        default_name = next(
            (name for name, text in info.prompts.items() if text == info.default_prompt), None
        )
        self.recipe = Prompting(lower_case=info.lower_case, prompts=info.prompts, default_prompt=default_name)
        self.max_length = info.max_length
        self.temperature = info.temperature
        self.long_texts = info.long_texts
        self.dimensions = info.dimensions
        self._prompt_tokens = info.prompt_tokens

        # Only the graph knows what follows the pooling.
        (vector,) = self._vectors(self.encode(["a"], "")[0], skipped=0)
        self._width = len(vector)
        self.join = MeanOfWindows(normalizes=bool(np.isclose(np.linalg.norm(vector), 1)))

    @property
    def vector_width(self) -> int:
        return self._width

    def skipped(self, prompt: str) -> int:
        return self._prompt_tokens[prompt] if self._prompt_tokens else 0

    def outputs(self, batch: list[list[int]], skipped: int, executor: Executor) -> np.ndarray:
        return self._vectors(batch, skipped)

    def _vectors(self, batch: list[list[int]], skipped: int) -> np.ndarray:
        more_inputs = {"prompt_tokens": [skipped]} if self._prompt_tokens else {}
        return self.graph.run("sentence_embedding", batch, **more_inputs)


class NumpyEmbedder(BaseStaticEmbedder):
    uses_torch = False
    batch_tokens = arrays.BATCH_TOKENS

    def __init__(self, folder: Path, info: EmbedderInfo) -> None:
        self.model = arrays.StaticModel(folder)
        super().__init__(self.model.tokenizer, info)

    @property
    def vector_width(self) -> int:
        return self.model.width

    def head_outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        return self.model.head(self.model.means(batch))
