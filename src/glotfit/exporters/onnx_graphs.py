"""Building the ONNX graphs: a transformer's by tracing it, and the LSTM's node by node."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from glotfit.models.pooling import pool
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.classify.transformer import TransformerClassifier
from glotfit.tasks.embed.predictor import Embedder

OPSET, IR_VERSION = 18, 10
_INPUTS = ["input_ids", "attention_mask"]
_LARGEST_FILE = 1_900_000_000  # protobuf ends at 2 GB


class _Classifying(nn.Module):
    outputs = ("logits", "probabilities")

    def __init__(self, classifier: TransformerClassifier) -> None:
        super().__init__()
        self.model, self.head, self.multilabel = classifier.model, classifier.mean_head, classifier.multilabel
        self.scale, self.bias = map(torch.tensor, (classifier.calibration.scale, classifier.calibration.bias))

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(input_ids=ids, attention_mask=mask)[0]
        logits = output if self.head is None else self.head(output, mask > 0)
        moved = logits * self.scale + self.bias
        return logits, moved.sigmoid() if self.multilabel else moved.softmax(-1)


class _Embedding(nn.Module):
    outputs = ("sentence_embedding",)

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.model, self.modes, self.after = (
            embedder.model,
            embedder.recipe.modes,
            nn.Sequential(*embedder.recipe.after),
        )

    def forward(self, ids: Tensor, mask: Tensor, skipped: Tensor | None = None) -> Tensor:
        hidden = self.model(input_ids=ids, attention_mask=mask)[0]
        counted = mask > 0 if skipped is None else (mask > 0) & (mask.cumsum(1) > skipped)
        return self.after(torch.cat([pool(hidden, counted, mode) for mode in self.modes], -1))


def _in_8_bits(table: Tensor) -> tuple[Tensor, Tensor]:
    """With a scale for each row. ONNX Runtime would use one for the whole table, which blurs most rows."""
    scales = table.detach().abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (table.detach() / scales).round().to(torch.int8), scales


class _SmallTable(nn.Module):
    def __init__(self, table: nn.Embedding) -> None:
        super().__init__()
        self.rows, self.scales = (nn.Buffer(part) for part in _in_8_bits(table.weight))

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.rows).float() * nn.functional.embedding(ids, self.scales)


def write_transformer(predictor: Any, path: Path, int8: bool) -> None:
    model = predictor.model
    model.set_attn_implementation("eager")
    if int8 and type(model.get_input_embeddings()) is nn.Embedding:
        model.set_input_embeddings(_SmallTable(model.get_input_embeddings()))
    whole = _Embedding(predictor) if isinstance(predictor, Embedder) else _Classifying(predictor)
    # Neither size may be 1, and the mask needs a hole, or the trace would keep these as facts.
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
    inputs, shapes = [mask * 3, mask], list[Any]([{0: "rows", 1: "tokens"}] * 2)
    if isinstance(predictor, Embedder) and not predictor.recipe.include_prompt:
        inputs, shapes = [*inputs, torch.tensor([1])], [*shapes, None]
    program = torch.onnx.export(
        whole.eval(),
        tuple(inputs),
        input_names=[*_INPUTS, "prompt_tokens"][: len(inputs)],
        output_names=whole.outputs,
        dynamic_shapes=shapes,
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=sum(t.nbytes for t in whole.state_dict().values()) > _LARGEST_FILE)


def write_lstm(classifier: LstmClassifier, path: Path, int8: bool) -> None:
    network, shape, nodes, constants = classifier.network, classifier.network.shape, list[Any](), list[Any]()
    directions = 1 + shape.bidirectional

    def node(kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input that is no name is a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
                constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [name or f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def gates(weights: Tensor) -> Tensor:
        admit, keep, new, show = weights.chunk(4)  # ONNX has them in another order
        return torch.cat([admit, show, keep, new])

    lengths = node("Cast", node("ReduceSum", "attention_mask", [1], keepdims=0), to=TensorProto.INT32)
    ids, table = node("Transpose", "input_ids"), network.embedding.weight
    if int8:
        rows, scales = (node("Gather", part, ids) for part in _in_8_bits(table))
        states = node("Mul", node("Cast", rows, to=TensorProto.FLOAT), scales)
    else:
        states = node("Gather", table, ids)
    for layer in range(shape.layers):
        own = network.lstm.all_weights[layer * directions : (layer + 1) * directions]
        from_input, from_hidden, *biases = (
            torch.stack([gates(w) for w in kind]) for kind in zip(*own, strict=True)
        )
        options: dict[str, Any] = {
            "hidden_size": shape.hidden_size,
            "direction": "bidirectional" if shape.bidirectional else "forward",
        }
        states = node("LSTM", states, from_input, from_hidden, torch.cat(biases, 1), lengths, **options)
        states = node("Reshape", node("Transpose", states, perm=[0, 2, 1, 3]), [0, 0, -1])
    real = node("Unsqueeze", node("Cast", node("Transpose", "attention_mask"), to=TensorProto.BOOL), [2])
    pooled = node(
        "ReduceMax", node("Where", real, states, np.float32(-2)), [0], keepdims=0
    )  # no state is below -1
    logits = node("Gemm", pooled, network.output.weight, network.output.bias, transB=1, name="logits")
    scale, bias = map(torch.tensor, (classifier.calibration.scale, classifier.calibration.bias))
    node(
        "Sigmoid" if classifier.multilabel else "Softmax",
        node("Add", node("Mul", logits, scale), bias),
        name="probabilities",
    )
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"]) for name in _INPUTS]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", shape.labels])
        for name in _Classifying.outputs
    ]
    graph = helper.make_graph(nodes, "lstm", inputs, outputs, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION), path
    )


def take(path: Path) -> Any:
    """Load a graph and remove its files."""
    graph = onnx.load(path)
    del graph.graph.value_info[:]  # the shapes of weights that quantizing replaces
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
    return graph
