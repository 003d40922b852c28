"""A tagger on ONNX Runtime, which runs an export without torch."""

from pathlib import Path

import numpy as np

from glotfit.models.backends import Executor
from glotfit.models.onnx_backend import OnnxBackend, OnnxSession
from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.features import FeatureReader, LstmBackend, WordInputs
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.predictor import Tagger

# Beside an LSTM's graph: its vocabulary of features, and the CRF's transitions.
TABLES_FILE = "tables.npz"


def open_export(folder: Path, info: ModelInfo, threads: int) -> Tagger | None:
    """See `TaskSpec.standalone`."""
    if info.export_format != "onnx":
        return None
    info = TaggerInfo.of(info)
    if info.head == "lstm":
        lstm = OnnxLstm(folder, threads)
        tagger = Tagger(lstm, FeatureReader(lstm.vocabulary, info.char_models), info.tag_set, info.max_length)
    else:
        transformer = OnnxBackend(folder, threads)
        reader = PieceReader(transformer.tokenizer.backend, info.tag_set, info.max_length)
        tagger = Tagger(transformer, reader, info.tag_set, info.max_length)
    tagger.min_probability = info.min_probability
    return tagger


class OnnxLstm(OnnxSession, LstmBackend):
    """Its graph reads one text at a time, so it computes no padding."""

    def read_other_files(self, folder: Path) -> None:
        with np.load(folder / TABLES_FILE) as tables:
            self.vocabulary: np.ndarray = tables["vocabulary"]
            self._transitions: np.ndarray = tables["transitions"]

    def transitions(self) -> np.ndarray:
        return self._transitions

    def word_logits(self, batch: list[WordInputs], executor: Executor) -> list[np.ndarray]:
        return [self._run_text(text) for text in batch]

    def _run_text(self, text: WordInputs) -> np.ndarray:
        inputs = {"features": text.features}
        for number, (ids, steps) in enumerate(text.characters):
            inputs |= {f"characters_{number}": ids, f"steps_{number}": steps}
        (logits,) = self.run_graph(["logits"], inputs)
        return logits
