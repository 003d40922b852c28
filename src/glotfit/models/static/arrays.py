"""A static model in use. It needs numpy alone."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from glotfit.errors import unreadable_export
from glotfit.tokens.standalone import StandaloneTokenizer

WEIGHTS_FILE = "model.safetensors"
# Padding costs nothing here, so a batch is limited only by the processor's cache.
BATCH_TOKENS = 16384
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
tokenizer.enable_truncation(notes["max_length"])
tokenizer.no_padding()
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
model = load_file(f"{folder}/model.safetensors")


def means(texts):
    """The weighted mean of each text's token vectors."""
    rows = []
    for encoding in tokenizer.encode_batch(texts):
        weights = model["tokens.weights"][encoding.ids]
        shares = weights / weights.sum()
        rows.append((shares * model["tokens.scales"][encoding.ids]) @ model["tokens.vectors"][encoding.ids])
    return np.array(rows)


def head(means):
    inner = np.maximum(means @ model["up.weight"].T + model["up.bias"], 0)
    hidden = means + inner @ model["down.weight"].T + model["down.bias"]
    return hidden @ model["output.weight"].T + model["output.bias"]


'''


class StaticModel:
    """What `StaticNetwork.save` wrote, with its tokenizer."""

    def __init__(self, folder: Path) -> None:
        with unreadable_export(folder):
            self.tokenizer = StandaloneTokenizer(folder / "tokenizer.json")
            self._arrays = load_file(folder / WEIGHTS_FILE)
            self.width = self.head(self.means([[0]])).shape[1]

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
