"""Character language models as features: each word gets their state after it. They do not learn."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.errors import ModelError
from glotfit.models.loading import hub
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent import flair
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape
from glotfit.models.sequences import BatchLayout, Sequences
from glotfit.predictor import LanguageModel, row_blocks
from glotfit.runs.records import find_model_info
from glotfit.tasks import task_spec
from glotfit.tasks.tag.features import CharInput, WordInputs
from glotfit.tasks.tag.info import CharModelInfo

WEIGHTS_FILE = "char_models.safetensors"
_BATCH_TEXTS = 64
_SLICE_CHARACTERS = 128  # of each text are in the network at a time


class CharModels:
    """They are no part of the tagger's network, so that no back end shards them or looks for gradients."""

    def __init__(self, infos: list[CharModelInfo]) -> None:
        self.infos = infos
        shapes = [LanguageShape(**info.shape) for info in infos]
        self.networks: Any = nn.ModuleList(map(LanguageNetwork, shapes))
        for network in self.networks:
            del network.decoder  # no character is predicted
        self.networks.requires_grad_(False).eval()
        self.width = sum(shape.projection_size or shape.hidden_size for shape in shapes)

    @classmethod
    def read(cls, names: list[str]) -> Self:
        """From `lm` runs and Flair files."""
        sources = [_read(name) for name in names]
        models = cls([_describe(source) for source in sources])
        for name, network, source in zip(names, models.networks, sources, strict=True):
            with loading(Path(name), "the language model"):
                network.load_state_dict(_without_decoder(source.weights))
        return models

    @classmethod
    def open(cls, folder: Path, infos: list[CharModelInfo]) -> Self:
        """What `save` wrote."""
        models = cls(infos)
        if infos:
            models.networks.load_state_dict(load_file(folder / WEIGHTS_FILE))
        return models

    def save(self, folder: Path) -> list[dict[str, Any]]:
        if self.infos:
            weights = {name: tensor.cpu().clone() for name, tensor in self.networks.state_dict().items()}
            save_file(weights, folder / WEIGHTS_FILE)
        return [info.model_dump() for info in self.infos]

    @torch.no_grad()
    def vectors(self, texts: list[WordInputs], device: torch.device) -> list[np.ndarray]:
        """For each text, [words, width]."""
        vectors = [np.empty((len(text.features), self.width), np.float32) for text in texts]
        if not self.infos:
            return vectors
        self.networks.to(device)
        by_length = sorted(range(len(texts)), key=lambda position: len(texts[position].characters[0].ids))
        for positions in row_blocks(by_length, _BATCH_TEXTS):
            batch = [texts[position] for position in positions]
            with torch.autocast(device.type, enabled=False):
                by_model = [
                    _states(network, [text.characters[number] for text in batch], device)
                    for number, network in enumerate(self.networks)
                ]
            by_text = torch.cat(by_model, 1).cpu().split([len(text.features) for text in batch])
            for position, states in zip(positions, by_text, strict=True):
                vectors[position][:] = states.numpy()
        return vectors


def _states(network: LanguageNetwork, batch: list[CharInput], device: torch.device) -> Tensor:
    """[words, width] for the words of all the texts."""
    layout = BatchLayout(device)
    ids, steps_by_text = zip(*batch, strict=True)
    padded = Sequences(ids, layout).padded_ids(0).T  # [time, texts]
    steps = np.concatenate(steps_by_text)
    text_of_word = np.repeat(np.arange(len(batch)), list(map(len, steps_by_text)))

    state = network.blank_state(len(batch))
    states = torch.empty(
        len(steps), network.shape.projection_size or network.shape.hidden_size, device=device
    )
    for first in range(0, len(padded), _SLICE_CHARACTERS):
        outputs, state = network.features(padded[first : first + _SLICE_CHARACTERS], state)
        here = np.flatnonzero((steps >= first) & (steps < first + _SLICE_CHARACTERS))
        states[layout.put(here)] = outputs[layout.put(steps[here] - first), layout.put(text_of_word[here])]
    return states


def _read(name: str) -> flair.FlairModel:
    path = hub.find_local(name)
    model = None
    if path and path.is_file():
        model = flair.read_model(path)
    elif path and (info := find_model_info(path)):
        predictor = task_spec(info.task).task_class().open(path, info, False)
        if isinstance(predictor, LanguageModel):
            model = predictor.as_flair()
    if model is None:
        raise ModelError(f"{name} is no language model. --char-model takes an lm run or a Flair .pt file.")
    if model.dictionary.level != "char":
        raise ModelError(f"{name} is a model of words. --char-model takes one that has --level char.")
    return model


def _without_decoder(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith("decoder.")}


def _describe(model: flair.FlairModel) -> CharModelInfo:
    digest = hashlib.sha256()
    for _, tensor in sorted(model.weights.items()):
        digest.update(tensor.detach().float().numpy().tobytes())
    return CharModelInfo(
        shape=asdict(model.shape),
        backward=model.backward,
        delimiter=model.dictionary.delimiter,
        dictionary=model.dictionary.items,
        digest=digest.hexdigest(),
    )
