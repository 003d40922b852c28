"""Classifiers that run without torch."""

from pathlib import Path

import numpy as np

from glotfit.errors import DataError
from glotfit.models.backends import Executor
from glotfit.models.onnx_graph import BATCH_TOKENS, OnnxGraph
from glotfit.models.static import arrays
from glotfit.predictor import Predictor
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import BaseClassifier
from glotfit.tokens.pairs import segments_of
from glotfit.tokens.standalone import StandaloneTokenizer


def open_standalone(folder: Path, info: ModelInfo, threads: int) -> Predictor | None:
    """See `TaskSpec.standalone`."""
    if info.export_format == "onnx":
        return OnnxClassifier(folder, ClassifierInfo.of(info), threads)
    if ClassifierInfo.of(info).head == "static":
        return NumpyClassifier(folder, ClassifierInfo.of(info))
    return None


class StandaloneClassifier(BaseClassifier):
    """It has all that its record says. A subclass adds `outputs`, which for a number are in its own scale."""

    uses_torch = False

    def __init__(self, tokenizer: StandaloneTokenizer, info: ClassifierInfo) -> None:
        super().__init__(tokenizer, info.label_space, info.shares, info.max_length)
        self.calibration = info.calibration
        self.prototypes = info.prototypes
        self.long_texts = info.long_texts


class OnnxClassifier(StandaloneClassifier):
    batch_tokens = BATCH_TOKENS

    def __init__(self, folder: Path, info: ClassifierInfo, threads: int) -> None:
        self.graph = OnnxGraph(folder, threads)
        super().__init__(self.graph.tokenizer, info)
        # The graph of a run on single texts has no input for segments, even if its network reads them.
        self._may_lack_segments = isinstance(info.columns.get("text"), str) and not self.graph.takes_segments
        if self._may_lack_segments:
            self.takes_pairs = not any(self.tokenizer("a", "b")["token_type_ids"])

    def outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        return self._run(["logits"], batch)[0]

    def outputs_with_vectors(
        self, batch: list[list[int]], executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Only the graph of a model that has prototypes gives vectors."""
        logits, vectors = self._run(["logits", "vectors"], batch)
        return logits, vectors

    def _run(self, outputs: list[str], batch: list[list[int]]) -> list[np.ndarray]:
        if self._may_lack_segments and any(map(segments_of, batch)):
            raise DataError(
                "This export reads one text at a time, as its run was trained to, and was given a pair.\n"
                "Give one --text, or use the run."
            )
        return self.graph.run_all(outputs, batch)


class NumpyClassifier(StandaloneClassifier):
    """A static student."""

    has_vectors = True
    batch_tokens = arrays.BATCH_TOKENS

    def __init__(self, folder: Path, info: ClassifierInfo) -> None:
        self.model = arrays.StaticModel(folder)
        super().__init__(self.model.tokenizer, info)

    def outputs(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        return self.outputs_with_vectors(batch, executor)[0]

    def outputs_with_vectors(
        self, batch: list[list[int]], executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        means = self.model.means(batch)
        return self.model.head(means), means
