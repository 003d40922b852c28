"""A classifier trained from nothing: a tokenizer learned from the data, and an LSTM."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import nn

from glotfit.config.train import TrainSettings
from glotfit.data import LabelSpace, Split
from glotfit.errors import SettingsError
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.predictor import CALIBRATING, Classifier
from glotfit.tasks.classify.settings import ClassifySettings

WEIGHTS = "model.safetensors"
TOKENIZER_ROWS = 200_000  # more add memory and no better pieces
_PAD, _UNKNOWN, _START = "<pad>", "<unk>", "<s>"

_SNIPPET = """\
import json
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
shape, weights = notes["shape"], load_file(f"{folder}/model.safetensors")
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
lstm = torch.nn.LSTM(
    shape["embedding_size"], shape["hidden_size"], shape["layers"], bidirectional=shape["bidirectional"]
)
lstm.load_state_dict({name[5:]: value for name, value in weights.items() if name.startswith("lstm.")})
pieces = [tokenizer.encode(text).ids[: notes["max_length"]] for text in texts]
states = [lstm(weights["embedding.weight"][ids])[0] for ids in pieces]
logits = torch.stack([row.amax(0) for row in states]) @ weights["output.weight"].T + weights["output.bias"]
labels = notes["labels"]["names"]
"""


def _wrap(tokenizer: Tokenizer) -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=_PAD, unk_token=_UNKNOWN, bos_token=_START
    )


def learn_tokenizer(texts: Iterable[str], pieces: int) -> Any:
    """Byte-pair merges over characters, which need no spaces between words."""
    tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    sample = list(texts)
    # Characters come on top, or a large script would leave no room for any merge.
    size = pieces + len(set().union(*sample))
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=3, special_tokens=[_PAD, _UNKNOWN, _START], show_progress=False
    )
    tokenizer.train_from_iterator(sample, trainer)
    # The start token gives even an empty text one step.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_START} $A", special_tokens=[(_START, 2)]
    )
    return _wrap(tokenizer)


class LstmClassifier(Classifier):
    network: LstmClassifierNetwork

    def __init__(self, network: LstmClassifierNetwork, *shared: Any) -> None:
        super().__init__(*shared)
        self.network, self.fast_path = network, not network.plain

    @classmethod
    def open(cls, folder: Path, notes: ModelInfo, plain: bool) -> "LstmClassifier":
        with loading(folder, "the LSTM"):
            network = LstmClassifierNetwork(LstmShape(**notes["shape"]), plain)
            network.load_state_dict(load_file(folder / WEIGHTS))
            tokenizer = _wrap(Tokenizer.from_file(str(folder / "tokenizer.json")))
        return cls(network, tokenizer, *cls.shared_arguments(notes))

    @classmethod
    def create(
        cls, train: Split, settings: ClassifySettings, labels: LabelSpace, shares: list[float]
    ) -> "LstmClassifier":
        rows = islice(train, 0, None, 1 + len(train) // TOKENIZER_ROWS)
        tokenizer = learn_tokenizer((row.text for row in rows), settings.vocabulary_size or 0)
        sizes = settings.model_dump(
            include={"embedding_size", "hidden_size", "layers", "bidirectional", "dropout"}
        )
        network = LstmClassifierNetwork(LstmShape(len(tokenizer), len(labels.names), **sizes))
        return cls(network, tokenizer, labels, shares, settings.max_length)

    def with_labels(
        self, settings: ClassifySettings, labels: LabelSpace, shares: list[float]
    ) -> "LstmClassifier":
        """This classifier's tokenizer and LSTM under a new output layer."""
        shape = replace(self.network.shape, labels=len(labels.names), dropout=settings.dropout or 0.0)
        network = LstmClassifierNetwork(shape)
        network.embedding = self.network.embedding
        network.lstm.load_state_dict(self.network.lstm.state_dict())
        return LstmClassifier(network, self.tokenizer, labels, shares, settings.max_length)

    @property
    def output_layer(self) -> nn.Linear:
        return self.network.output

    def head(self) -> list[nn.Parameter]:
        return list(self.network.output.parameters())

    def prepare_training(self, settings: TrainSettings, ids: Callable[[], np.ndarray]) -> None:
        if settings.gradient_checkpointing:
            raise SettingsError(
                "--gradient-checkpointing is for transformers. Lower --micro-batch-tokens instead."
            )
        self.network.embedding.requires_grad_(settings.freeze == "none")
        shape = self.network.shape
        named = shape.layers if settings.freeze in ("body", "encoder") else 0
        layers = int(settings.freeze) if settings.freeze.isdigit() else named
        for weights in self.network.lstm.all_weights[: layers * (1 + shape.bidirectional)]:
            for weight in weights:
                weight.requires_grad_(False)

    def save(self, folder: Path) -> dict[str, Any]:
        save_file(
            {name: t.detach().cpu().clone() for name, t in self.network.state_dict().items()},
            folder / WEIGHTS,
        )
        return super().save(folder) | {"head": "lstm", "shape": asdict(self.network.shape)}

    def snippet(self) -> str:
        return _SNIPPET + CALIBRATING
