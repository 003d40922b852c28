"""The numpy backend, which runs a static model without torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from glotfit.errors import unreadable_export
from glotfit.metrics.geometry import unit
from glotfit.models.backends import WEIGHTS_FILE, Backend, Executor, Relevance
from glotfit.tokens.standalone import StandaloneTokenizer

PACKAGES = "numpy safetensors tokenizers"

# How the code on a static model's card begins. The task adds what calls `means` and `head`.
LOADING = '''\
import json
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer.truncation = tokenizer.padding = None
    tokenizer = tokenizer.compile()
else:
    tokenizer.no_truncation()
    tokenizer.no_padding()
model = load_file(f"{folder}/model.safetensors")


def means(texts):
    """The weighted mean of each text's token vectors."""
    rows = []
    for encoding in tokenizer.encode_batch(texts):
        if len(encoding.ids) > notes["max_length"]:
            raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
        weights = model["tokens.weights"][encoding.ids]
        shares = weights / weights.sum()
        rows.append((shares * model["tokens.scales"][encoding.ids]) @ model["tokens.vectors"][encoding.ids])
    return np.array(rows)


def head(means):
    inner = np.maximum(means @ model["up.weight"].T + model["up.bias"], 0)
    hidden = means + inner @ model["down.weight"].T + model["down.bias"]
    return hidden @ model["output.weight"].T + model["output.bias"]


'''


def named_outputs(
    names: Sequence[str], head_outputs: np.ndarray, means: np.ndarray, normalizes: bool
) -> list[np.ndarray]:
    """A static model's outputs, by the names that they have in its ONNX export."""
    if normalizes:
        head_outputs = unit(head_outputs)
    by_name = {"logits": head_outputs, "vectors": means, "sentence_embedding": head_outputs}
    return [by_name[name] for name in names]


class NumpyBackend(Backend):
    """What `StaticNetwork.save` wrote, with its tokenizer."""

    engine = "numpy"
    # Padding costs nothing here, so a batch is limited only by the processor's cache.
    batch_tokens = 16384

    def __init__(self, folder: Path, normalizes: bool = False) -> None:
        """`normalizes` is for an embedder whose vectors have length 1."""
        self.normalizes = normalizes
        with unreadable_export(folder):
            self.tokenizer = StandaloneTokenizer(folder / "tokenizer.json")
            self._arrays = load_file(folder / WEIGHTS_FILE)
            self.width = self.head(self.means([[0]])).shape[1]

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """See `Encodes.run`."""
        means = self.means(batch)
        return named_outputs(outputs, self.head(means), means, self.normalizes)

    def relevance(
        self, batch: list[list[int]], directions: np.ndarray, executor: Executor
    ) -> list[Relevance]:
        """See `Explains.relevance`. A token counts by how far it pulls the mean along the head's gradient."""
        means = self.means(batch)
        gradients = directions @ self._arrays["output.weight"]  # [sequences, width]
        inner = (gradients @ self._arrays["down.weight"]) * (self._linear("up", means) > 0)
        gradients = gradients + inner @ self._arrays["up.weight"]
        results = []
        for ids, mean, gradient, logits in zip(
            map(np.array, batch), means, gradients, self.head(means), strict=True
        ):
            weights = self._arrays["tokens.weights"][ids]
            vectors = self._arrays["tokens.vectors"][ids] * self._arrays["tokens.scales"][ids, None]
            results.append(Relevance(weights / weights.sum() * ((vectors - mean) @ gradient), logits, mean))
        return results

    def means(self, batch: list[list[int]]) -> np.ndarray:
        """[sequences, width]: the weighted mean of the vectors of each sequence of ids."""
        return np.stack([self._mean(np.array(ids, np.intp)) for ids in batch])

    def head(self, means: np.ndarray) -> np.ndarray:
        """[sequences, outputs]"""
        inner = np.maximum(self._linear("up", means), 0)
        return self._linear("output", means + self._linear("down", inner))

    def _mean(self, ids: np.ndarray) -> np.ndarray:
        weights = self._arrays["tokens.weights"][ids]
        factors = weights / weights.sum() * self._arrays["tokens.scales"][ids]
        return np.asarray(factors @ self._arrays["tokens.vectors"][ids].astype(np.float32))

    def _linear(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs @ self._arrays[f"{name}.weight"].T + self._arrays[f"{name}.bias"])
