"""Recurrent networks as ONNX graphs. They are built node by node, as a trace would fix the text's length."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from glotfit.exporters.onnx import OPSET, quantize_lstm
from glotfit.models.quantized import int8_rows

IR_VERSION = 10
# Where ONNX has each of torch's gates: input, output, forget and cell; or update, reset and new.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}

Shapes = Mapping[str, Sequence[str | int]]  # by the name of an input or an output


class Graph:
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

    def embed(self, ids: str, table: Tensor, int8: bool) -> str:
        if not int8:
            return self.add("Gather", table, ids)
        int8_table, scale_table = int8_rows(table)
        rows = self.add("Cast", self.add("Gather", int8_table, ids), to=TensorProto.FLOAT)
        return self.add("Mul", rows, self.add("Gather", scale_table, ids))

    def linear(self, inputs: str, layer: nn.Linear, output: str = "") -> str:
        """[rows, inputs] to [rows, outputs]"""
        return self.add("Gemm", inputs, layer.weight, layer.bias, transB=1, output=output)

    def recurrent(self, inputs: str, rnn: nn.LSTM | nn.GRU, lengths: str = "") -> str:
        """[tokens, rows, width] to [tokens, rows, directions x hidden size]. Padded rows need `lengths`."""
        states = inputs
        for layer in range(rnn.num_layers):
            states = self._recurrent_layer(states, rnn, layer, lengths)
        return states

    def _recurrent_layer(self, inputs: str, rnn: nn.LSTM | nn.GRU, layer: int, lengths: str) -> str:
        suffixes = [f"_l{layer}", f"_l{layer}_reverse"] if rnn.bidirectional else [f"_l{layer}"]
        order = _GATE_ORDERS[rnn.mode]

        def weights(name: str) -> Tensor:
            """[directions, gates x hidden size, ...]"""
            by_gate = [getattr(rnn, name + suffix).chunk(len(order)) for suffix in suffixes]
            return torch.stack([torch.cat([gates[gate] for gate in order]) for gates in by_gate])

        of_gru: dict[str, Any] = {"linear_before_reset": 1} if rnn.mode == "GRU" else {}
        states = self.add(
            rnn.mode,
            inputs,
            weights("weight_ih"),
            weights("weight_hh"),
            torch.cat([weights("bias_ih"), weights("bias_hh")], 1),
            lengths,
            hidden_size=rnn.hidden_size,
            direction="bidirectional" if rnn.bidirectional else "forward",
            **of_gru,
        )  # [tokens, directions, rows, hidden size]
        states = self.add("Transpose", states, perm=[0, 2, 1, 3])
        return self.add("Reshape", states, [0, 0, -1])

    def save(self, inputs: Shapes, outputs: Shapes, path: Path, int8: bool) -> None:
        """The inputs are integers, and the outputs floats. With `int8`, the LSTM nodes get 8 bits."""
        graph = helper.make_graph(
            self.nodes,
            "lstm",
            [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name, shape in inputs.items()],
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
                for name, shape in outputs.items()
            ],
            self.constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), path)
        if int8:
            quantize_lstm(path)
