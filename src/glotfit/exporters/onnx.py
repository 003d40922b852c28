"""ONNX, for classifiers and embedders. The graph goes from token ids to the final output."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.errors import ModelError, first_line
from glotfit.exporters import onnx_graphs
from glotfit.exporters.written import Written, run_snippet
from glotfit.tasks.base import Predictor
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.embed.predictor import Embedder

_LOADING = '''\
import json
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")  # it cuts at the length limit, and pads
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])


def run(texts, output, **more):
    """Texts of like length share a batch, so little of it is padding."""
    order, results = sorted(range(len(texts)), key=lambda row: len(texts[row])), {}
    for start in range(0, len(order), 8):
        rows = order[start : start + 8]
        batch = tokenizer.encode_batch([texts[row] for row in rows])
        inputs = {"input_ids": [e.ids for e in batch], "attention_mask": [e.attention_mask for e in batch]}
        inputs = {name: np.array(values, np.int64) for name, values in (inputs | more).items()}
        results.update(zip(rows, session.run([output], inputs)[0]))
    return np.array([results[row] for row in range(len(texts))])


'''
_CLASSIFYING = '''\
def decide(chances, lang="*"):
    """One text's label, by its language's thresholds if there are any."""
    thresholds, kind = notes.get("calibration", {}).get("thresholds", {}), notes["labels"]["kind"]
    passes = chances >= thresholds.get(lang, thresholds.get("*", 0 if kind == "multiclass" else 0.5))
    if kind == "multiclass":
        return labels[chances.argmax()] if passes[chances.argmax()] else None
    return labels[int(passes[1])] if kind == "binary" else [name for name, on in zip(labels, passes) if on]


labels = notes["labels"]["names"]
probabilities = run(texts, "probabilities")  # calibrated; the output "logits" is raw
predictions = [decide(chances) for chances in probabilities]
'''
_EMBEDDING = '''\
def embed(texts, prompt=notes["default_prompt"]):
    """`prompt` is one of `notes["prompts"].values()`, or empty."""
    texts = [(prompt + text).lower() if notes["lower_case"] else prompt + text for text in texts]
    more = {"prompt_tokens": [notes["prompt_tokens"][prompt]]} if "prompt_tokens" in notes else {}
    return run(texts, "sentence_embedding", **more)


vectors = embed(texts)
'''


def write(source: Path, predictor: Predictor, notes: dict[str, Any], folder: Path, int8: bool) -> Written:
    """`predictor` is on the plain path, and is used up. What the snippet needs is added to `notes`."""
    _write_tokenizer(predictor, notes["max_length"], folder)
    if isinstance(predictor, Embedder):
        recipe = predictor.recipe
        notes |= {"prompts": recipe.prompts, "lower_case": recipe.lower_case}
        notes["default_prompt"] = recipe.prompts.get(recipe.default_prompt or "", "")
        if not recipe.include_prompt:
            notes["prompt_tokens"] = {
                text: predictor.skipped(text) for text in ("", *recipe.prompts.values())
            }
    path = folder / "model.onnx"
    with _quiet():
        try:
            if isinstance(predictor, LstmClassifier):
                onnx_graphs.write_lstm(predictor, path, int8)
            else:
                onnx_graphs.write_transformer(predictor, path, int8)
        except OSError:
            raise
        except (
            Exception
        ) as error:  # torch's exporter fails in many ways on architectures that it cannot trace
            reason = first_line(error.__cause__ or error)[:300]
            raise ModelError(f"This model cannot be written as ONNX: {reason}\nUse --format hf.") from None
        if int8:
            _quantize(path, isinstance(predictor, LstmClassifier))
    snippet = _LOADING + (_EMBEDDING if isinstance(predictor, Embedder) else _CLASSIFYING)

    def load(folder: Path) -> Callable[..., Any]:
        shipped = run_snippet(snippet, folder)
        if "embed" in shipped:
            return lambda texts, prompt, _: (shipped["embed"](list(texts), prompt), [False] * len(texts))
        return lambda rows, *_: np.asarray(shipped["run"]([row.text for row in rows], "logits"))

    return Written(snippet, "onnxruntime tokenizers", "onnx", load)


def _write_tokenizer(predictor: Any, max_length: int, folder: Path) -> None:
    own = predictor.tokenizer
    if not hasattr(own, "backend_tokenizer"):
        raise ModelError(
            "This model's tokenizer has no tokenizer.json, which ONNX needs beside it. Use --format hf."
        )
    own.backend_tokenizer.enable_truncation(max_length, direction=own.truncation_side)
    own.backend_tokenizer.enable_padding(pad_id=own.pad_token_id, pad_token=own.pad_token)
    own.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def _quantize(path: Path, recurrent: bool) -> None:
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer as blockwise
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx_graphs.take(path)
    if recurrent:
        # Weights of 7 bits, as processors without VNNI would overflow in sums of 8-bit products.
        quantize_dynamic(graph, path, ["LSTM"], per_channel=True, reduce_range=True)
        return
    # A transformer's activations have outliers. One scale for a whole batch, as in dynamic quantization,
    # errs ten times as much as one for each block. Level 4 multiplies in 8 bits too.
    options = blockwise.DefaultWeightOnlyQuantConfig(
        block_size=128, is_symmetric=True, accuracy_level=4, bits=8
    )
    quantizer = blockwise.MatMulNBitsQuantizer(graph, algo_config=options)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantizer log advice, and the latter gives the root logger a handler."""
    before, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
        logging.root.handlers[:] = handlers
