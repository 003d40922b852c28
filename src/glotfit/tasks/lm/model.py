"""A language model on torch: the backend that can be trained, and opening a saved one."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glotfit.models.backends import Executor, TorchBackend, load_weights
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.dictionary import UNKNOWN_ID, Dictionary
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.runs.records import ModelInfo
from glotfit.tasks.lm.info import LanguageModelInfo
from glotfit.tasks.lm.predictor import LmBackend, LmPredictor

# Only this many tokens of each sequence are in the network at a time.
_SLICE_TOKENS = 128

_SNIPPET = """\
import json
import torch
from safetensors.torch import load_file

with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
shape = notes["shape"]
weights = load_file(f"{folder}/model.safetensors")
cell = torch.nn.LSTM if shape["cell"] == "lstm" else torch.nn.GRU
rnn = cell(shape["embedding_size"], shape["hidden_size"], shape["layers"])
rnn.load_state_dict({name: weights[f"rnn.{name}"] for name in rnn.state_dict()})
token_ids = {token: position for position, token in enumerate(notes["dictionary"])}

losses = []  # of each text, in nats a token
for text in texts:
    if notes["level"] == "char":
        tokens = list(text)
        delimiter = list(notes["delimiter"])
    else:
        tokens = text.split()
        delimiter = [notes["delimiter"]]
    if notes["backward"]:
        tokens.reverse()
        delimiter.reverse()
    # A text begins after a delimiter and ends with one. An unknown token has the id 0.
    ids = torch.tensor([token_ids.get(token, 0) for token in delimiter[-1:] + tokens + delimiter])
    states, _ = rnn(weights["encoder.weight"][ids[:-1]])  # [tokens, hidden size]
    if shape["projection_size"]:
        states = states @ weights["proj.weight"].T + weights["proj.bias"]
    logits = states @ weights["decoder.weight"].T + weights["decoder.bias"]
    losses.append(torch.nn.functional.cross_entropy(logits, ids[1:]).item())
"""


def open_predictor(folder: Path, info: ModelInfo, plain: bool) -> LmPredictor:
    """Open what `LmPredictor.save` wrote."""
    info = LanguageModelInfo.of(info)
    with loading(folder, "the language model"):
        network = LanguageNetwork(LanguageShape(**info.shape), plain)
        load_weights(network, folder)
    dictionary = Dictionary(info.dictionary, info.level, info.delimiter)
    return LmPredictor(TorchLm(network), dictionary, info.backward)


class TorchLm(TorchBackend, LmBackend):
    """An LSTM or a GRU."""

    network: LanguageNetwork

    def __init__(self, network: LanguageNetwork) -> None:
        super().__init__(network)
        self.fast_path = not network.plain

    def save(self, folder: Path) -> dict[str, Any]:
        return super().save(folder) | {"shape": asdict(self.network.shape)}

    def snippet(self) -> str:
        return _SNIPPET

    def token_losses(self, batch: list[np.ndarray], executor: Executor) -> np.ndarray:
        ids = Sequences(batch, executor.layout).padded_ids(UNKNOWN_ID).T  # [time, sequences]
        state = self.network.blank_state(len(batch))
        slices = []
        for inputs, labels in zip(ids[:-1].split(_SLICE_TOKENS), ids[1:].split(_SLICE_TOKENS), strict=True):
            losses, state = self.network(inputs, labels, state)
            slices.append(losses.cpu())
        return torch.cat(slices).T.double().numpy()

    @torch.no_grad()
    def next_logits(self, ids: list[int], state: Tensor | None) -> tuple[np.ndarray, Tensor]:
        if state is None:
            state = self.network.blank_state(1)
        stream = torch.tensor(ids, device=state.device)[:, None]  # [time, 1]
        outputs, state = self.network.features(stream, state)
        return self.network.decoder(outputs[-1, 0]).cpu().double().numpy(), state

    @torch.no_grad()
    def hidden_states(self, batch: list[np.ndarray]) -> np.ndarray:
        ids = Sequences(batch, BatchLayout(self.network.encoder.weight.device)).padded_ids(UNKNOWN_ID).T
        outputs, _ = self.network.features(ids, self.network.blank_state(len(batch)))
        return outputs.transpose(0, 1).cpu().numpy()
