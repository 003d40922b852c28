"""Taggers that run without torch: the ONNX exports."""

from pathlib import Path

import numpy as np

from glotfit.errors import unreadable_export
from glotfit.models.backends import Executor
from glotfit.models.onnx_graph import BATCH_TOKENS, OnnxGraph, OnnxSession
from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.decoding import Emissions
from glotfit.tasks.tag.features import CharReader, feature_ids
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.pieces import PieceTagger
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.words import Words

# Beside an LSTM's graph: its vocabulary of features, and the CRF's transitions.
TABLES_FILE = "tables.npz"


def open_standalone(folder: Path, info: ModelInfo, threads: int) -> Tagger | None:
    """See `TaskSpec.standalone`."""
    return open_onnx(folder, TaggerInfo.of(info), threads) if info.export_format == "onnx" else None


def open_onnx(folder: Path, info: TaggerInfo, threads: int) -> Tagger:
    if info.head == "lstm":
        return OnnxLstmTagger(folder, info, threads)
    return OnnxTagger(folder, info, threads)


class OnnxTagger(PieceTagger):
    uses_torch = False
    batch_tokens = BATCH_TOKENS

    def __init__(self, folder: Path, info: TaggerInfo, threads: int) -> None:
        self.graph = OnnxGraph(folder, threads)
        super().__init__(self.graph.tokenizer.backend, info.tag_set, info.max_length)

    def piece_logits(self, batch: list[list[int]], executor: Executor) -> np.ndarray:
        return self.graph.run("logits", batch)


class OnnxLstmTagger(Tagger):
    """Its graph reads one text at a time, so it computes no padding."""

    uses_torch = False

    def __init__(self, folder: Path, info: TaggerInfo, threads: int) -> None:
        super().__init__(info.tag_set, info.max_length)
        self.session = OnnxSession(folder, threads)
        self.readers = [CharReader(own) for own in info.char_models]
        with unreadable_export(folder), np.load(folder / TABLES_FILE) as tables:
            self.vocabulary = tables["vocabulary"]
            self._transitions: np.ndarray = tables["transitions"]

    def transitions(self) -> np.ndarray:
        return self._transitions

    def emissions(self, texts: list[Words], executor: Executor) -> list[Emissions]:
        return executor.map(lambda batch: map(self._run, batch), texts, [len(words) for words in texts])

    def _run(self, words: Words) -> Emissions:
        inputs = {"features": feature_ids(words, self.vocabulary)}
        for number, reader in enumerate(self.readers):
            inputs[f"characters_{number}"], inputs[f"steps_{number}"] = reader(words)
        (logits,) = self.session.outputs(["logits"], inputs)
        return Emissions(logits, words.joined)
