"""How a classifier is exported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format, Quantizations, Writer
from glotfit.exporters.trim import Trimmable
from glotfit.models.backends import Executor
from glotfit.models.pooling import pool
from glotfit.models.static.network import StoredStaticNetwork
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.model import LstmBackend, StaticStudentBackend, TransformerBackend, backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tokens import Cuts, segments_of

ONNX_OUTPUTS = ("logits", "probabilities")  # a regression has only the first
_BELOW_ANY_STATE = np.float32(-2)  # an LSTM's outputs lie between -1 and 1


class _TracedTransformer(nn.Module):
    """From ids to [rows, labels] logits, and the vectors that prototypes are made of."""

    def __init__(self, backend: TransformerBackend, gives_vectors: bool) -> None:
        super().__init__()
        self.model = backend.model
        self.mean_head = backend.mean_head
        self.gives_vectors = gives_vectors

    def forward(
        self, ids: Tensor, mask: Tensor, segments: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        of_pairs = {} if segments is None else {"token_type_ids": segments}
        output = self.model(
            input_ids=ids, attention_mask=mask, output_hidden_states=self.gives_vectors, **of_pairs
        )
        if self.mean_head is None:
            return output.logits, pool(output.hidden_states[-1], mask > 0) if self.gives_vectors else None
        hidden = output.last_hidden_state
        return self.mean_head(hidden, mask > 0), self.mean_head.vectors(hidden, mask > 0)


class _TracedClassifier(nn.Module):
    """From ids to raw logits and calibrated probabilities, both [rows, labels], and any vectors."""

    def __init__(self, classifier: Classifier, network: _TracedTransformer | StoredStaticNetwork) -> None:
        super().__init__()
        self.network = network
        self.multilabel = classifier.multilabel
        self.is_regression = classifier.is_regression
        self.gives_vectors = classifier.prototypes is not None
        self.calibration = classifier.calibration

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor | None = None) -> tuple[Tensor, ...]:
        logits, vectors = self.network(ids, mask) if segments is None else self.network(ids, mask, segments)
        if self.is_regression:
            return (logits,)
        calibrated = self.calibration.logits(logits, torch.tensor)
        probabilities = calibrated.sigmoid() if self.multilabel else calibrated.softmax(-1)
        return (logits, probabilities, vectors) if self.gives_vectors else (logits, probabilities)


def _write_onnx(job: ExportJob[Classifier]) -> Exported:
    classifier = job.predictor
    backend = backend_of(classifier)
    segments = _needs_segments(classifier, job.info)
    outputs = list(ONNX_OUTPUTS[:1] if classifier.is_regression else ONNX_OUTPUTS)
    if classifier.prototypes:
        outputs.append("vectors")
    onnx.write_tokenizer(classifier.tokenizer, classifier.max_length, job.folder)
    quantizations: Quantizations = {}
    with backend.in_label_scale():
        if isinstance(backend, LstmBackend):
            write_lstm(classifier, outputs, job.folder / onnx.MODEL_FILE, job.int8)
        elif isinstance(backend, StaticStudentBackend):  # its vectors have 8 bits already
            network = _TracedClassifier(classifier, StoredStaticNetwork(backend.network))
            onnx.write_network(network, outputs, job.folder)
        else:
            assert isinstance(backend, TransformerBackend)
            network = _TracedClassifier(classifier, _TracedTransformer(backend, "vectors" in outputs))
            quantizations = onnx.write_transformer(
                network, backend.model, outputs, job.folder, job.int8, segments=segments
            )
    snippet = onnx.LOADING + snippets.onnx(ClassifierInfo.of(job.info))
    return Exported(snippet, onnx.PACKAGES, "onnx", quantizations=quantizations)


def write_lstm(classifier: Classifier, output_names: Sequence[str], path: Path, int8: bool) -> None:
    """`output_names` are those of the logits, then of any probabilities, and then of any vectors."""
    from onnx import TensorProto  # only this format needs the extra

    from glotfit.exporters.onnx_recurrent import Graph, Shapes

    network = backend_of(classifier).network
    ids_name, mask_name = onnx.INPUTS  # both [rows, tokens]
    logits_name = output_names[0]
    graph = Graph()

    lengths = graph.add("ReduceSum", mask_name, [1], keepdims=0)
    lengths = graph.add("Cast", lengths, to=TensorProto.INT32)  # [rows]
    ids = graph.add("Transpose", ids_name)  # [tokens, rows]
    states = graph.embed(ids, network.embedding.weight, int8)  # [tokens, rows, width]
    states = graph.recurrent(states, network.lstm, lengths)

    mask = graph.add("Cast", graph.add("Transpose", mask_name), to=TensorProto.BOOL)
    mask = graph.add("Unsqueeze", mask, [2])  # [tokens, rows, 1]
    states = graph.add("Where", mask, states, _BELOW_ANY_STATE)
    pooled = graph.add("ReduceMax", states, [0], keepdims=0)  # [rows, width]
    logits = graph.linear(pooled, network.output, output=logits_name)
    if not classifier.is_regression:
        calibrated = graph.add("Mul", logits, torch.tensor(classifier.calibration.scale))
        calibrated = graph.add("Add", calibrated, torch.tensor(classifier.calibration.bias))
        graph.add("Sigmoid" if classifier.multilabel else "Softmax", calibrated, output=output_names[1])

    widths = [network.shape.labels, network.shape.labels, network.output.in_features]
    if classifier.prototypes:
        graph.add("Identity", pooled, output=output_names[2])

    outputs: Shapes = {name: ["rows", width] for name, width in zip(output_names, widths, strict=False)}
    graph.save(dict.fromkeys(onnx.INPUTS, ("rows", "tokens")), outputs, path, int8)


def _needs_segments(classifier: Classifier, info: ModelInfo) -> bool:
    """Whether the model may be given pairs, and its tokenizer marks their segments."""
    if isinstance(info.columns.get("text"), str):
        return False
    (ids,), _ = classifier.encode([Row("a", second="b")])
    return bool(segments_of(ids))


class ClassifierExporter(Exporter[Classifier]):
    models = "classifiers"
    packages = "torch transformers"

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Classifier) -> Trimmable | None:
        backend = predictor.backend
        if isinstance(backend, TransformerBackend):
            return Trimmable(predictor.tokenizer, backend.model.config)
        if isinstance(backend, StaticStudentBackend):
            return Trimmable.static(predictor.tokenizer, backend.network)
        return None

    def outputs(
        self, predictor: Classifier, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> list[np.ndarray]:
        return list(predictor.row_outputs(rows, executor, Cuts(), options.long_texts))

    def scores(
        self,
        predictor: Classifier,
        rows: list[Row],
        outputs: Sequence[Any],
        executor: Executor,
        options: PredictOptions,
    ) -> dict[str, Any]:
        overall: dict[str, Any] = predictor.evaluation(rows, np.array(outputs), warnings=[]).scores["overall"]
        return overall


EXPORTER = ClassifierExporter()
