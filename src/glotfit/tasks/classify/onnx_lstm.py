"""The LSTM classifier as an ONNX graph. It is built node by node, as a trace would fix the text's length."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from glotfit.exporters.onnx import INPUTS, OPSET, int8_rows, quantize_lstm
from glotfit.models.recurrent.classifier import LstmClassifierNetwork
from glotfit.tasks.classify.lstm import LstmClassifier

IR_VERSION = 10
_BELOW_ANY_STATE = np.float32(-2)  # an LSTM's outputs lie between -1 and 1


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. An input that is no name is a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def write(classifier: LstmClassifier, output_names: Sequence[str], path: Path, int8: bool) -> None:
    """`output_names` are those of the logits, then of any probabilities, and then of any vectors."""
    network = classifier.network
    ids_name, mask_name = INPUTS  # both [rows, tokens]
    logits_name = output_names[0]
    graph = _Graph()

    lengths = graph.add("ReduceSum", mask_name, [1], keepdims=0)
    lengths = graph.add("Cast", lengths, to=TensorProto.INT32)  # [rows]
    ids = graph.add("Transpose", ids_name)  # [tokens, rows]
    states = _embed(graph, ids, network.embedding.weight, int8)  # [tokens, rows, width]
    for layer in range(network.shape.layers):
        states = _lstm_layer(graph, states, lengths, network, layer)

    mask = graph.add("Cast", graph.add("Transpose", mask_name), to=TensorProto.BOOL)
    mask = graph.add("Unsqueeze", mask, [2])  # [tokens, rows, 1]
    states = graph.add("Where", mask, states, _BELOW_ANY_STATE)
    pooled = graph.add("ReduceMax", states, [0], keepdims=0)  # [rows, width]
    logits = graph.add(
        "Gemm", pooled, network.output.weight, network.output.bias, transB=1, output=logits_name
    )
    if not classifier.is_regression:
        calibrated = graph.add("Mul", logits, torch.tensor(classifier.calibration.scale))
        calibrated = graph.add("Add", calibrated, torch.tensor(classifier.calibration.bias))
        graph.add("Sigmoid" if classifier.multilabel else "Softmax", calibrated, output=output_names[1])

    widths = [network.shape.labels, network.shape.labels, network.output.in_features]
    if classifier.prototypes:
        graph.add("Identity", pooled, output=output_names[2])

    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"]) for name in INPUTS]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
        for name, width in zip(output_names, widths, strict=False)
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "lstm", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    onnx.save(model, path)
    if int8:
        quantize_lstm(path)


def _embed(graph: _Graph, ids: str, table: Tensor, int8: bool) -> str:
    if not int8:
        return graph.add("Gather", table, ids)
    int8_table, scale_table = int8_rows(table)
    rows = graph.add("Cast", graph.add("Gather", int8_table, ids), to=TensorProto.FLOAT)
    return graph.add("Mul", rows, graph.add("Gather", scale_table, ids))


def _lstm_layer(graph: _Graph, inputs: str, lengths: str, network: LstmClassifierNetwork, layer: int) -> str:
    suffixes = [f"_l{layer}", f"_l{layer}_reverse"] if network.shape.bidirectional else [f"_l{layer}"]

    def weights(name: str) -> Tensor:
        """[directions, 4 * hidden size, ...]"""
        return torch.stack([_in_onnx_order(getattr(network.lstm, name + suffix)) for suffix in suffixes])

    states = graph.add(
        "LSTM",
        inputs,
        weights("weight_ih"),
        weights("weight_hh"),
        torch.cat([weights("bias_ih"), weights("bias_hh")], 1),
        lengths,
        hidden_size=network.shape.hidden_size,
        direction="bidirectional" if network.shape.bidirectional else "forward",
    )  # [tokens, directions, rows, hidden size]
    states = graph.add("Transpose", states, perm=[0, 2, 1, 3])
    return graph.add("Reshape", states, [0, 0, -1])  # [tokens, rows, directions * hidden size]


def _in_onnx_order(weights: Tensor) -> Tensor:
    input_gate, forget_gate, cell_gate, output_gate = weights.chunk(4)
    return torch.cat([input_gate, output_gate, forget_gate, cell_gate])
