"""A classifier's torch backends: a pretrained encoder with a head, an LSTM, and a static student."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.config.train import ResolvedSettings
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError
from glotfit.models import folding, heads
from glotfit.models.backends import Executor, Relevance, TorchBackend, load_weights, save_weights
from glotfit.models.heads import FoldedHead, MeanHead, MeanPooled
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.models.relevance import Pass, lstm_relevance, transformer_relevance
from glotfit.models.sequences import Ids, Sequences
from glotfit.models.static import arrays
from glotfit.models.static.network import StaticNetwork
from glotfit.models.trainable import prepare_training
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.bpe import load_learned_tokenizer
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.long_texts import MeanOfWindows, joined_outputs

HEAD_FILE = "head.safetensors"
FOLD_HEADS_FILE = "fold_heads.safetensors"
STOCK_CLASS = "AutoModelForSequenceClassification"


def open_classifier(folder: Path, info: ModelInfo, plain: bool) -> Classifier:
    """The classifier that `Classifier.save` wrote, on the backend that its glotfit.json names."""
    info = ClassifierInfo.of(info)
    backend: ClassifierBackend
    if info.head == "lstm":
        backend, tokenizer = LstmBackend.open(folder, info, plain)
    elif info.head == "static":
        backend = StaticStudentBackend(StaticNetwork.open(folder), info.label_space)
        tokenizer = pretrained.load_tokenizer(folder)
    else:
        backend, tokenizer = TransformerBackend.open(folder, info, plain)
    backend.use_standard_units()
    return Classifier.from_info(backend, tokenizer, info)


def text_vectors(classifier: Classifier, rows: list[Row], executor: Executor) -> np.ndarray:
    """[rows, width]: a transformer's normalised mean of each text's tokens, averaged over its windows."""
    backend = classifier.backend
    assert isinstance(backend, TransformerBackend)

    def run(texts: list[list[int]]) -> np.ndarray:
        batch = Sequences(texts, executor.layout)
        return executor.layout.fetch(heads.normalised_mean(backend.network.encoder(batch), batch.mask))

    by_row, _ = classifier.windows(rows)
    return joined_outputs(by_row, run, MeanOfWindows(normalizes=False), executor)


def backend_of(classifier: Classifier) -> "ClassifierBackend":
    """`Classifier.torch_backend`, with the type that has an output layer."""
    assert isinstance(classifier.backend, ClassifierBackend)
    return classifier.backend


@dataclass(frozen=True)
class Units:
    """A regression's label is `offset + scale * output`.

    In memory the output layer gives standard units, so that one learning rate and 16 bits suit labels of any
    size. In files it gives the label's own scale, so that they need no glotfit.
    """

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def standard(cls, labels: LabelSpace, layer: nn.Linear) -> Self:
        if layer.bias is None:  # Such a layer, as a decoder's, has nowhere to keep an offset.
            return cls(0.0, float(np.hypot(labels.mean, labels.spread)))
        return cls(labels.mean, labels.spread)

    def to_labels(self, outputs: np.ndarray) -> np.ndarray:
        return self.offset + self.scale * outputs.astype(np.float64)

    def to_outputs(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.offset) / self.scale

    def adopt(self, layer: nn.Linear) -> None:
        """Make a layer that gives labels give outputs in these units."""
        layer.weight.detach().div_(self.scale)
        if layer.bias is not None:
            layer.bias.detach().sub_(self.offset).div_(self.scale)

    @contextmanager
    def giving_labels(self, layer: nn.Linear) -> Iterator[None]:
        """Undo `adopt` for a while. Afterwards the layer has the very same weights again."""
        before = [parameter.detach().clone() for parameter in layer.parameters()]
        layer.weight.detach().mul_(self.scale)
        if layer.bias is not None:
            layer.bias.detach().mul_(self.scale).add_(self.offset)
        try:
            yield
        finally:
            for parameter, value in zip(layer.parameters(), before, strict=True):
                parameter.detach().copy_(value)


class ClassifierBackend(TorchBackend):
    """A network from `Sequences` to [rows, labels] logits, whose `with_vectors` also gives their inputs."""

    network: Any
    static = True

    def __init__(self, network: nn.Module, labels: LabelSpace) -> None:
        super().__init__(network)
        self.labels = labels
        self.is_regression = labels.kind == "regression"
        self.units = Units()
        # In the starting model of a run with folds: the output layer's parameters for each, stacked.
        self.fold_heads: dict[str, Tensor] | None = None

    @property
    @abstractmethod
    def output_layer(self) -> nn.Linear:
        """The last layer, which has a row for each label."""

    @abstractmethod
    def head_parameters(self) -> list[nn.Parameter]:
        """The parameters that learn at `head_lr`."""

    @abstractmethod
    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        """Freeze what the settings ask. `ids` gives the distinct tokens of the training texts."""

    @abstractmethod
    def save_network(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return the keys of glotfit.json that describe them."""

    def run(
        self, batch: Sequence[Ids], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """The "logits", which for a regression are in the label's own scale, and the "vectors"."""
        layout = executor.layout
        sequences = Sequences(batch, layout)
        by_name = {}
        if "vectors" in outputs:
            logits, vectors = self.network.with_vectors(sequences)
            by_name["vectors"] = layout.fetch(vectors)
        else:
            logits = self.network(sequences)
        by_name["logits"] = layout.fetch(logits)
        if self.is_regression:
            by_name["logits"] = self.units.to_labels(by_name["logits"])
        return [by_name[name] for name in outputs]

    def save(self, folder: Path) -> dict[str, Any]:
        with self.in_label_scale():
            return self.save_network(folder)

    def use_standard_units(self) -> None:
        """Make a regression's network, as it came from its files, give standard units."""
        if self.is_regression:
            self.units = Units.standard(self.labels, self.output_layer)
            self.units.adopt(self.output_layer)

    def in_label_scale(self) -> AbstractContextManager[None]:
        """Within this, the network is as its files hold it."""
        return self.units.giving_labels(self.output_layer) if self.is_regression else nullcontext()


class ExplainingBackend(ClassifierBackend):
    """One that `Explains`."""

    @abstractmethod
    def token_relevance(self, batch: Sequences, directions: Tensor) -> Pass:
        """See `models/relevance.py`."""

    def relevance(
        self, batch: list[list[int]], directions: np.ndarray, executor: Executor
    ) -> list[Relevance]:
        """A regression's is in the label's own scale."""
        layout = executor.layout
        with torch.inference_mode(False), torch.no_grad():  # the caller may have forbidden gradients
            found = self.token_relevance(Sequences(batch, layout), layout.put(directions))
        tokens, logits, vectors = map(layout.fetch, found)
        return list(map(Relevance, self.units.scale * tokens, self.units.to_labels(logits), vectors))


class TransformerBackend(ExplainingBackend):
    """A pretrained encoder with a folded, a stock or a mean head. Each kind of network has an `encoder`."""

    def __init__(
        self,
        model: Any,
        mean_head: MeanHead | FoldedHead | None,
        labels: LabelSpace,
        tokenizer: Any,
        plain: bool,
    ) -> None:
        """With a `mean_head`, `model` is a bare encoder. Without, it has the library's own head."""
        self.model = model
        self.mean_head = mean_head
        self.fallback = None if plain else why_not_packed(model.config)
        if model.config.is_encoder_decoder and not plain:
            self.fallback = "an encoder-decoder has none as a classifier"
        self.fast_path = not plain and not self.fallback
        tokenizer.padding_side = "right"
        if mean_head is None:
            network = heads.stock_network(model, tokenizer.pad_token_id, self.fast_path)
        else:
            network = MeanPooled(encoder_network(model, tokenizer.pad_token_id, self.fast_path), mean_head)
        super().__init__(network, labels)

    @classmethod
    def open(cls, folder: Path, info: ClassifierInfo, plain: bool) -> tuple[Self, Any]:
        """The backend that `save` wrote, and its tokenizer."""
        config = pretrained.load_config(folder)
        mean_head: MeanHead | FoldedHead | None = None
        if info.head == "mean":
            mean_head = MeanHead(config.hidden_size, config.num_labels, info.head_dropout)
            load_mean_head(mean_head, folder)
            model = pretrained.load_model("AutoModel", folder, config)
        else:
            model = pretrained.load_model(STOCK_CLASS, folder, config, needs_head=True)
            if folding.is_folded(model):
                first_token = folding.reads_first_token(model)
                model, output = folding.unfold(model)
                mean_head = FoldedHead(output, info.head_dropout, config, first_token)
        tokenizer = pretrained.load_tokenizer(folder)
        backend = cls(model, mean_head, info.label_space, tokenizer, plain)
        if (folder / FOLD_HEADS_FILE).exists():
            with pretrained.loading(folder, "the folds' heads"):
                backend.fold_heads = load_file(folder / FOLD_HEADS_FILE)
        return backend, tokenizer

    @property
    def head_kind(self) -> str:
        """As `--head` names it."""
        if self.mean_head is None:
            return "stock"
        return "folded" if isinstance(self.mean_head, FoldedHead) else "mean"

    @property
    def output_layer(self) -> nn.Linear:
        if self.mean_head:
            return self.mean_head.output
        _, layer = heads.stock_output(self.model)
        return layer

    def token_relevance(self, batch: Sequences, directions: Tensor) -> Pass:
        return transformer_relevance(self.network, self.model, batch, directions)

    def head_parameters(self) -> list[nn.Parameter]:
        if self.mean_head:
            return list(self.mean_head.parameters())
        return heads.stock_head_parameters(self.model)

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        prepare_training(self.model, self.network, settings, ids, cache_frozen=self.head_kind == "folded")

    def save_network(self, folder: Path) -> dict[str, Any]:
        if isinstance(self.mean_head, FoldedHead):
            folding.save_folded(self.model, self.mean_head.output, self.mean_head.reads_first_token, folder)
        else:
            self.model.save_pretrained(folder)
        if isinstance(self.mean_head, MeanHead):
            save_file(self.mean_head.state_dict(), folder / HEAD_FILE)
        if self.fold_heads:
            save_file(self.fold_heads, folder / FOLD_HEADS_FILE)
        keys: dict[str, Any] = {"head": self.head_kind}
        if self.mean_head:
            keys["head_dropout"] = self.mean_head.dropout.p
        return keys

    def snippet(self) -> str:
        logits = snippets.MEAN_HEAD if self.head_kind == "mean" else snippets.STOCK_HEAD
        return logits + snippets.ending(self.labels)


def load_mean_head(mean_head: MeanHead, folder: Path) -> None:
    with pretrained.loading(folder, "the head"):
        mean_head.load_state_dict(load_file(folder / HEAD_FILE))


class LstmBackend(ExplainingBackend):
    network: LstmClassifierNetwork

    def __init__(self, network: LstmClassifierNetwork, labels: LabelSpace) -> None:
        super().__init__(network, labels)
        self.fast_path = not network.plain

    @classmethod
    def open(cls, folder: Path, info: ClassifierInfo, plain: bool) -> tuple[Self, Any]:
        """The backend that `save` wrote, and its tokenizer."""
        with pretrained.loading(folder, "the LSTM"):
            network = LstmClassifierNetwork(LstmShape(**info.shape), plain)
            load_weights(network, folder)
            return cls(network, info.label_space), load_learned_tokenizer(folder)

    def with_labels(self, labels: LabelSpace, dropout: float) -> Self:
        """These embeddings and this LSTM under a new output layer."""
        network = LstmClassifierNetwork(
            replace(self.network.shape, labels=len(labels.names), dropout=dropout)
        )
        network.embedding = self.network.embedding
        network.lstm.load_state_dict(self.network.lstm.state_dict())
        return type(self)(network, labels)

    @property
    def output_layer(self) -> nn.Linear:
        return self.network.output

    def token_relevance(self, batch: Sequences, directions: Tensor) -> Pass:
        return lstm_relevance(self.network, batch, directions)

    def head_parameters(self) -> list[nn.Parameter]:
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


class StaticStudentBackend(ClassifierBackend):
    """A static student while it is trained or exported. It answers on `NumpyBackend`."""

    network: StaticNetwork
    packages = arrays.PACKAGES

    @property
    def output_layer(self) -> nn.Linear:
        return self.network.head.output

    def head_parameters(self) -> list[nn.Parameter]:
        return self.network.shared_parameters()

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        self.network.prepare_training(settings, ids)

    def save_network(self, folder: Path) -> dict[str, Any]:
        self.network.save(folder)
        return {"head": "static"}

    def snippet(self) -> str:
        return arrays.LOADING + (snippets.STATIC_REGRESSION if self.is_regression else snippets.STATIC)
