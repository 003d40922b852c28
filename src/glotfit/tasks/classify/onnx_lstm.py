"""The LSTM classifier as an ONNX graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto

from glotfit.exporters.onnx import INPUTS
from glotfit.exporters.onnx_recurrent import Graph, Shapes
from glotfit.tasks.classify.lstm import LstmClassifier

_BELOW_ANY_STATE = np.float32(-2)  # an LSTM's outputs lie between -1 and 1


def write(classifier: LstmClassifier, output_names: Sequence[str], path: Path, int8: bool) -> None:
    """`output_names` are those of the logits, then of any probabilities, and then of any vectors."""
    network = classifier.network
    ids_name, mask_name = INPUTS  # both [rows, tokens]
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
    graph.save(dict.fromkeys(INPUTS, ("rows", "tokens")), outputs, path, int8)
