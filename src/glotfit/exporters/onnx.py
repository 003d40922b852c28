"""ONNX. A graph goes from token ids to the final output, and a tokenizer.json lies beside it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from glotfit.errors import ModelError, first_line
from glotfit.exporters.exporter import Format, Quantizations
from glotfit.models.onnx_backend import MODEL_FILE
from glotfit.models.quantized import int8_rows

ONNX = Format("onnx", modules=("onnx", "onnxruntime", "onnxscript"), has_int8=True, is_engine=True)
PACKAGES = "onnxruntime tokenizers"
INPUTS = ("input_ids", "attention_mask")
OPSET = 18
# It has GELU as one fast operator. An 8-bit graph needs a recent ONNX Runtime anyway.
_INT8_OPSET = 20
_LARGEST_FILE = 1_900_000_000  # protobuf ends at 2 GB

# How every ONNX card's code begins. The task adds what calls `run`.
LOADING = '''\
import json
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")  # it pads
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer.truncation = None
    tokenizer = tokenizer.compile()
else:
    tokenizer.no_truncation()
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])


def run(texts, output, **more_inputs):
    """The graph's output of this name, for one batch of texts."""
    encodings = tokenizer.encode_batch(texts)
    if any(len(encoding.ids) > notes["max_length"] for encoding in encodings):
        raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
    inputs = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
        **more_inputs,
    }
    arrays = {node.name: np.array(inputs[node.name], np.int64) for node in session.get_inputs()}
    return session.run([output], arrays)[0]


'''


def write_tokenizer(tokenizer: Any, max_length: int, folder: Path) -> None:
    """With its length limit and its padding, so that the code that uses it need not know them."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(
            "This model's tokenizer has no tokenizer.json, which ONNX needs beside it. Use --format hf."
        )
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(max_length, direction=tokenizer.truncation_side)
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    backend.save(str(folder / "tokenizer.json"), pretty=False)


def write_transformer(
    network: nn.Module,
    transformer: Any,
    outputs: Sequence[str],
    folder: Path,
    int8: bool,
    more_inputs: Mapping[str, Tensor] | None = None,
    segments: bool = False,
) -> Quantizations:
    """Trace `network`, which takes ids and a mask and holds `transformer`. This changes the transformer.

    With `segments` it takes those of a pair next.
    `more_inputs` are examples of the network's further inputs, whose shapes are fixed.
    With `int8`, the graph's file is written only by the functions that are returned.
    """
    transformer.set_attn_implementation("eager")
    embeddings = transformer.get_input_embeddings()
    if int8 and type(embeddings) is nn.Embedding:
        transformer.set_input_embeddings(_Int8Embedding(embeddings))
    write_network(network, outputs, folder, more_inputs, segments, _INT8_OPSET if int8 else OPSET)
    return _quantizations(folder / MODEL_FILE) if int8 else {}


def write_network(
    network: nn.Module,
    outputs: Sequence[str],
    folder: Path,
    more_inputs: Mapping[str, Tensor] | None = None,
    segments: bool = False,
    opset: int = OPSET,
) -> None:
    """Trace any network that takes ids and a mask, as it is."""
    with _quiet():
        program = _trace(network, outputs, more_inputs or {}, segments, opset)
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        size = sum(tensor.nbytes for tensor in network.state_dict().values())
        program.save(folder / MODEL_FILE, external_data=size > _LARGEST_FILE)


def _trace(
    network: nn.Module, outputs: Sequence[str], more_inputs: Mapping[str, Tensor], segments: bool, opset: int
) -> Any:
    # Neither size may be 1, and the mask needs a hole, or the trace would keep these as facts.
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
    inputs = dict(zip(INPUTS, (mask * 3, mask), strict=True))
    if segments:
        inputs["token_type_ids"] = mask.flip(1)
    any_size = {0: "rows", 1: "tokens"}
    try:
        return torch.onnx.export(
            network.eval(),
            (*inputs.values(), *more_inputs.values()),
            input_names=[*inputs, *more_inputs],
            output_names=outputs,
            dynamic_shapes=[*(any_size for _ in inputs), *(None for _ in more_inputs)],
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:  # torch's exporter fails in many ways on architectures that it cannot trace
        reason = first_line(error.__cause__ or error)[:300]
        raise ModelError(f"This model cannot be written as ONNX: {reason}\nUse --format hf.") from None


class _Int8Embedding(nn.Module):
    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        rows, scales = int8_rows(embedding.weight)
        self.rows = nn.Buffer(rows)
        self.scales = nn.Buffer(scales)

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.rows).float() * nn.functional.embedding(ids, self.scales)


def _quantizations(path: Path) -> Quantizations:
    import onnx

    with _quiet():
        from glotfit.exporters.int8 import QUANTIZATIONS

    model = _load_and_remove(path)

    def write(quantize: Callable[[Any], Any]) -> None:
        with _quiet():
            onnx.save(quantize(model), path)

    return {name: partial(write, quantize) for name, quantize in QUANTIZATIONS.items()}


def quantize_lstm(path: Path) -> None:
    """Rewrite a graph with its LSTM nodes in 8 bits."""
    with _quiet():
        from onnxruntime.quantization import quantize_dynamic

        # Weights of 7 bits, as processors without VNNI would overflow in sums of 8-bit products.
        quantize_dynamic(_load_and_remove(path), path, ["LSTM"], per_channel=True, reduce_range=True)


def _load_and_remove(path: Path) -> Any:
    import onnx

    model = onnx.load(path)
    del model.graph.value_info[:]  # the shapes of weights that quantizing replaces
    for file in path.parent.glob(f"{path.name}*"):  # a large graph has its weights beside it
        file.unlink()
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantizer log advice, and the latter gives the root logger a handler."""
    disabled = logging.root.manager.disable
    handlers = list(logging.root.handlers)
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers
