"""A classifier trained from nothing: a tokenizer learned from the data, and an LSTM."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import nn

from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace, Split
from glotfit.errors import SettingsError
from glotfit.models.backends import load_weights, save_weights
from glotfit.models.loading.pretrained import loading
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.progress import phase
from glotfit.tasks import sizes
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ResolvedLstmSettings

TOKENIZER_ROWS = 200_000  # more add memory and no better pieces
# Each merge rewrites every word that has its pair, so learning slows with the length of words.
# Text without spaces or punctuation is learned in words of this many characters. No real word is as long.
LONGEST_WORD = 256
CHEAP_PIECES = 100_000
_PAD = "<pad>"
_UNKNOWN = "<unk>"
_BOS = "<s>"


def learn_tokenizer(texts: Iterable[str], pieces: int) -> Any:
    """Byte-pair merges over characters, which need no spaces between words."""
    sample = list(texts)
    tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    into_words = [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]

    # The trainer reserves memory for as many pieces as it is allowed, however few the texts can give.
    pieces = min(pieces, max(sum(map(len, sample)), CHEAP_PIECES))
    # Characters come on top, or a large script would fill the vocabulary before any merge.
    characters = len(set().union(*sample))
    trainer = trainers.BpeTrainer(
        vocab_size=pieces + characters,
        min_frequency=3,
        special_tokens=[_PAD, _UNKNOWN, _BOS],
        show_progress=False,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*into_words, pre_tokenizers.FixedLength(LONGEST_WORD)])
    with phase("Learning a vocabulary"):
        tokenizer.train_from_iterator(sample, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(into_words)

    # The BOS token gives even an empty text one step, and marks where the second text of a pair begins.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_BOS} $A", pair=f"{_BOS} $A {_BOS} $B", special_tokens=[(_BOS, tokenizer.token_to_id(_BOS))]
    )
    return _for_transformers(tokenizer)


def _for_transformers(tokenizer: Tokenizer) -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=_PAD, unk_token=_UNKNOWN, bos_token=_BOS
    )


def _check_size(shape: LstmShape, settings: ResolvedLstmSettings) -> None:
    directions = 2 if shape.bidirectional else 1
    weights = shape.vocabulary_size * shape.embedding_size
    weights += sizes.recurrent_weights(
        "lstm", shape.embedding_size, shape.hidden_size, shape.layers, directions
    )
    weights += directions * shape.hidden_size * shape.labels
    sizes.require_trainable(weights, settings, ["hidden_size", "embedding_size", "layers"])


class LstmClassifier(Classifier):
    network: LstmClassifierNetwork

    def __init__(
        self,
        network: LstmClassifierNetwork,
        tokenizer: Any,
        labels: LabelSpace,
        shares: list[float],
        max_length: int,
    ) -> None:
        super().__init__(tokenizer, labels, shares, max_length)
        self.network = network
        self.fast_path = not network.plain

    @classmethod
    def open(cls, folder: Path, info: ClassifierInfo, plain: bool) -> Self:
        """The classifier that `save` wrote."""
        with loading(folder, "the LSTM"):
            network = LstmClassifierNetwork(LstmShape(**info.shape), plain)
            load_weights(network, folder)
            tokenizer = _for_transformers(Tokenizer.from_file(str(folder / "tokenizer.json")))
        return cls(network, tokenizer, info.label_space, info.shares, info.max_length)

    @classmethod
    def create(
        cls, train: Split, settings: ResolvedLstmSettings, labels: LabelSpace, shares: list[float]
    ) -> Self:
        """A new tokenizer, learned from the training texts, and a new network."""
        sample = islice(train, 0, None, 1 + len(train) // TOKENIZER_ROWS)
        tokenizer = learn_tokenizer((text for row in sample for text in row.texts), settings.vocabulary_size)
        shape = LstmShape(
            vocabulary_size=len(tokenizer),
            labels=len(labels.names),
            embedding_size=settings.embedding_size,
            hidden_size=settings.hidden_size,
            layers=settings.layers,
            bidirectional=settings.bidirectional,
            dropout=settings.dropout,
        )
        _check_size(shape, settings)
        return cls(LstmClassifierNetwork(shape), tokenizer, labels, shares, settings.max_length)

    def with_labels(self, settings: ResolvedLstmSettings, labels: LabelSpace, shares: list[float]) -> Self:
        """This classifier's tokenizer and LSTM under a new output layer."""
        shape = replace(self.network.shape, labels=len(labels.names), dropout=settings.dropout)
        network = LstmClassifierNetwork(shape)
        network.embedding = self.network.embedding
        network.lstm.load_state_dict(self.network.lstm.state_dict())
        return type(self)(network, self.tokenizer, labels, shares, settings.max_length)

    @property
    def output_layer(self) -> nn.Linear:
        return self.network.output

    def head(self) -> list[nn.Parameter]:
        return list(self.network.output.parameters())

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        if settings.gradient_checkpointing:
            raise SettingsError(
                "--gradient-checkpointing is for transformers. Lower --micro-batch-tokens instead."
            )
        if settings.freeze == "none":
            return
        self.network.embedding.requires_grad_(False)
        shape = self.network.shape
        if settings.freeze == "embeddings":
            frozen_layers = 0
        elif settings.freeze in ("body", "encoder"):
            frozen_layers = shape.layers
        else:
            frozen_layers = int(settings.freeze)
        directions = 2 if shape.bidirectional else 1
        for weights in self.network.lstm.all_weights[: frozen_layers * directions]:
            for weight in weights:
                weight.requires_grad_(False)

    def save_network(self, folder: Path) -> dict[str, Any]:
        save_weights(self.network, folder)
        return {"head": "lstm", "shape": asdict(self.network.shape)}

    def snippet(self) -> str:
        return snippets.LSTM + snippets.ending(self.labels)
