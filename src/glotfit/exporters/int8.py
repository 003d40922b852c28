"""Rewriting a transformer's ONNX graph so that its matrices are stored, and multiplied, in 8 bits.

A transformer's activations have outliers. ONNX Runtime's dynamic quantization has one scale for a whole
batch, which blurs most tokens and makes a text's answer depend on its neighbours. None of these ways does.
"""

import copy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import matmul_nbits_quantizer as blockwise

# Weights have 7 bits, as a processor without VNNI would overflow in sums of 8-bit products.
_LARGEST_WEIGHT = 63
_CONSTANTS: dict[str, np.ndarray] = {
    "int8/last_axis": np.array([-1], np.int64),
    "int8/least_peak": np.array(1e-12, np.float32),
    "int8/step": np.array(1 / 127, np.float32),
    "int8/zero": np.array(128, np.uint8),
}


def in_blocks(model: onnx.ModelProto) -> onnx.ModelProto:
    """A scale for each 128 values, of both the matrices and the tokens. It is the most exact, and slow."""
    # Level 4 multiplies in 8 bits too.
    options = blockwise.DefaultWeightOnlyQuantConfig(
        block_size=128, is_symmetric=True, accuracy_level=4, bits=8
    )
    quantizer = blockwise.MatMulNBitsQuantizer(copy.deepcopy(model), algo_config=options)
    quantizer.process()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized


def mixed(model: onnx.ModelProto) -> onnx.ModelProto:
    """Blocks for the second matrix of each feed-forward layer, whose inputs have the largest outliers."""
    return in_blocks(by_token(model, spare_narrowing=True))


def by_token(model: onnx.ModelProto, spare_narrowing: bool = False) -> onnx.ModelProto:
    """A scale for each column of a matrix, and for each token that it multiplies.

    `spare_narrowing` leaves out the matrices that have more inputs than outputs.
    """
    graph = model.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    arrays = dict(_CONSTANTS)
    nodes = []
    quantized_inputs = set()
    for node in graph.node:
        matrix = matrices.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix is None or (spare_narrowing and matrix.dims[0] > matrix.dims[1]):
            nodes.append(node)
            continue
        tokens = node.input[0]
        if tokens not in quantized_inputs:  # queries, keys and values share theirs
            quantized_inputs.add(tokens)
            nodes += _quantizing_nodes(tokens)
        weights = numpy_helper.to_array(matrix)  # [inputs, outputs]
        scales = np.abs(weights).max(0).clip(1e-12) / _LARGEST_WEIGHT
        arrays[f"{matrix.name}/int8"] = np.round(weights / scales).astype(np.int8)
        arrays[f"{matrix.name}/scales"] = scales.astype(np.float32)
        nodes += _multiplying_nodes(tokens, matrix.name, node.output[0])

    in_use = {name for node in nodes for name in node.input}
    tensors = [*graph.initializer, *(numpy_helper.from_array(array, name) for name, array in arrays.items())]
    kept = [tensor for tensor in tensors if tensor.name in in_use]
    quantized = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(quantized, opset_imports=opsets, ir_version=model.ir_version)


# By their names in export.json, the most exact last.
QUANTIZATIONS = {"by token": by_token, "mixed": mixed, "in blocks": in_blocks}


def _quantizing_nodes(tokens: str) -> list[Any]:
    """From [..., width] floats to `tokens`/uint8, and the [..., 1] `tokens`/peak that each was divided by."""
    return [
        helper.make_node("Abs", [tokens], [f"{tokens}/size"]),
        helper.make_node("ReduceMax", [f"{tokens}/size", "int8/last_axis"], [f"{tokens}/largest"]),
        helper.make_node("Add", [f"{tokens}/largest", "int8/least_peak"], [f"{tokens}/peak"]),
        helper.make_node("Div", [tokens, f"{tokens}/peak"], [f"{tokens}/unit"]),
        helper.make_node("QuantizeLinear", [f"{tokens}/unit", "int8/step", "int8/zero"], [f"{tokens}/uint8"]),
    ]


def _multiplying_nodes(tokens: str, matrix: str, output: str) -> list[Any]:
    factors = [f"{tokens}/uint8", f"{matrix}/int8", "int8/step", f"{matrix}/scales", "int8/zero"]
    return [
        helper.make_node("MatMulIntegerToFloat", factors, [f"{output}/product"], domain="com.microsoft"),
        helper.make_node("Mul", [f"{output}/product", f"{tokens}/peak"], [output]),
    ]
