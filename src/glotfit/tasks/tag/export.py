"""How a tagger is exported."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format, Writer
from glotfit.exporters.trim import Trimmable
from glotfit.models.backends import Executor
from glotfit.tasks.tag.features import FEATURES
from glotfit.tasks.tag.lstm import TorchLstm
from glotfit.tasks.tag.onnx_backend import TABLES_FILE
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.spans import words_of
from glotfit.tasks.tag.transformer import TorchTransformer

# Follows `exporters.onnx.LOADING`, which defines `notes` and `run`.
_ONNX_SNIPPET = """\
# Each piece's best tag alone. glotfit keeps words whole, and gives the spans of the best valid sequence.
piece_tags = [[notes["tags"][best] for best in run([text], "logits")[0].argmax(1)] for text in texts]
"""

_ONNX_LSTM_SNIPPET = """\
import onnxruntime

# The graph reads the features of each word, and its logits go through a CRF.
# glotfit.load(folder) does both without torch.
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])
inputs = [node.name for node in session.get_inputs()]
"""


class _TracedTransformer(nn.Module):
    """From ids to [rows, tokens, tags] logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask).logits


def _write_onnx(job: ExportJob[Tagger]) -> Exported:
    backend = job.predictor.backend
    if isinstance(backend, TorchLstm):
        _write_lstm_graph(backend, job.folder / onnx.MODEL_FILE, job.int8)
        np.savez(job.folder / TABLES_FILE, vocabulary=backend.vocabulary, transitions=backend.transitions())
        return Exported(_ONNX_LSTM_SNIPPET, "onnxruntime", "onnx")

    assert isinstance(backend, TorchTransformer)
    onnx.write_tokenizer(backend.tokenizer, job.predictor.max_length, job.folder)
    network = _TracedTransformer(backend.model)
    quantizations = onnx.write_transformer(network, backend.model, ["logits"], job.folder, job.int8)
    return Exported(onnx.LOADING + _ONNX_SNIPPET, onnx.PACKAGES, "onnx", quantizations=quantizations)


def _write_lstm_graph(lstm: TorchLstm, path: Path, int8: bool) -> None:
    """A graph for one text, with the character models. It reads `WordInputs`, and the CRF stays outside."""
    from glotfit.exporters.onnx_recurrent import Graph  # it needs the onnx extra

    def run_rnn(inputs: str, rnn: nn.LSTM | nn.GRU) -> str:
        """[steps, width] in and out, as a batch of one."""
        return graph.add("Squeeze", graph.recurrent(graph.add("Unsqueeze", inputs, [1]), rnn), [1])

    network = lstm.network
    graph = Graph()
    inputs: dict[str, list[str | int]] = {"features": ["words", FEATURES]}

    table = network.embedding.weight.detach().clone()
    table[0] = 0  # an unknown feature adds nothing
    embedded = graph.add("ReduceSum", graph.embed("features", table, int8), [1], keepdims=0)  # [words, width]

    vectors = []
    for number, model in enumerate(lstm.char_models.networks):
        characters, steps = f"characters_{number}", f"steps_{number}"
        inputs |= {characters: [characters], steps: ["words"]}
        states = run_rnn(graph.embed(characters, model.encoder.weight, int8=False), model.rnn)
        states = graph.add("Gather", states, steps)
        vectors.append(graph.linear(states, model.proj) if model.proj else states)
    if network.projection:
        joined = graph.add("Concat", *vectors, axis=1)
        normalised = graph.add("Mul", graph.add("Sub", joined, network.vector_mean), network.vector_scale)
        embedded = graph.add("Add", embedded, graph.linear(normalised, network.projection))

    graph.linear(run_rnn(embedded, network.lstm), network.output, output="logits")
    graph.save(inputs, {"logits": ["words", network.shape.labels]}, path, int8)


class TaggerExporter(Exporter[Tagger]):
    models = "taggers"
    packages = "torch transformers"

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Tagger) -> Trimmable | None:
        if isinstance(predictor.backend, TorchTransformer):
            return Trimmable(predictor.backend.tokenizer, predictor.backend.model.config)
        return None

    def outputs(
        self, predictor: Tagger, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> list[np.ndarray]:
        """Each word's logits."""
        texts = [words for words in map(words_of, rows) if len(words)]
        return [logits for emissions in predictor.emissions(texts, executor) for logits in emissions.logits]


EXPORTER = TaggerExporter()
