"""A static model as a torch network, to train and to export. `arrays.py` computes the same with numpy."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from glotfit.config.train import ResolvedSettings
from glotfit.models.backends import WEIGHTS_FILE, Executor, TorchBackend
from glotfit.models.loading.pretrained import loading
from glotfit.models.packed.rows_in_use import RowsInUse
from glotfit.models.quantized import int8_rows
from glotfit.models.sequences import Sequences
from glotfit.models.static.arrays import LOADING, PACKAGES, named_outputs

INNER_WIDTH = 256
_PADDING = 0  # any id serves, as the mask hides it
# Keeps the weights, and their sums, finite and above 0 in fp32.
_MOST_LOG_WEIGHT = 20.0


class StaticHead(nn.Module):
    """From a text's [width] mean vector to its outputs. It starts as its linear layer alone."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, INNER_WIDTH)
        self.down = nn.Linear(INNER_WIDTH, width)
        self.output = nn.Linear(width, outputs)
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.down.bias)

    def forward(self, means: Tensor) -> Tensor:
        return self.output(means + self.down(F.relu(self.up(means))))


class StaticNetwork(nn.Module):
    """Token sequences in, `[rows, outputs]` out."""

    def __init__(self, vectors: Tensor, log_weights: Tensor, outputs: int) -> None:
        """`vectors` is [vocabulary, width], and `log_weights` [vocabulary]."""
        super().__init__()
        width = vectors.shape[1]
        table = torch.cat([vectors, log_weights[:, None]], 1)
        self.tokens: nn.Embedding = nn.Embedding.from_pretrained(table, freeze=False)
        # It adds to every token's log weight, so what it learns holds for the tokens of other languages too.
        self.query = nn.Parameter(torch.zeros(width))
        self.head = StaticHead(width, outputs)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """The network that `save` wrote."""
        with loading(folder, "the static model"):
            tensors = load_file(folder / WEIGHTS_FILE)
            vectors = tensors.pop("tokens.vectors") * tensors.pop("tokens.scales")[:, None]
            network = cls(vectors, tensors.pop("tokens.weights").log(), len(tensors["output.bias"]))
            network.head.load_state_dict(tensors)
        return network

    def save(self, folder: Path) -> None:
        head = {name: tensor.cpu().contiguous() for name, tensor in self.head.state_dict().items()}
        tokens = {f"tokens.{name}": tensor.contiguous() for name, tensor in self.stored_tokens().items()}
        save_file(tokens | head, folder / WEIGHTS_FILE)

    @torch.no_grad()
    def stored_tokens(self) -> dict[str, Tensor]:
        """By token: the `vectors` in 8 bits, their `scales`, and the `weights` with the query in them."""
        table = self.tokens.table if isinstance(self.tokens, RowsInUse) else self.tokens.weight.cpu()
        vectors, scales = int8_rows(table[:, :-1])
        weights = self._weights(vectors * scales, table[:, -1])
        return {"vectors": vectors, "scales": scales[:, 0], "weights": weights}

    def prepare_training(self, settings: ResolvedSettings, ids: Callable[[], np.ndarray]) -> None:
        """Keep gradients and optimizer state only for the tokens that `ids()` gives."""
        if not settings.plain and settings.optimizer != "adafactor":
            self.tokens = RowsInUse(self.tokens, np.union1d(ids(), [_PADDING]))

    def shared_parameters(self) -> list[nn.Parameter]:
        """All but the tokens' own."""
        return [self.query, *self.head.parameters()]

    def means(self, batch: Sequences) -> Tensor:
        """[rows, width]: the weighted mean of each text's vectors."""
        rows = self.tokens(batch.padded_ids(_PADDING)).float()  # [rows, length, width + 1]
        vectors, log_weights = rows[..., :-1], rows[..., -1]
        if not self.training:  # score the model as its files will hold it
            rounded, scales = int8_rows(vectors)
            vectors = rounded * scales
        return _weighted_mean(vectors, self._weights(vectors, log_weights) * batch.mask)

    def with_vectors(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The outputs, and the means that they came from."""
        with torch.autocast(batch.device.type, enabled=False):  # it is too small to gain from 16 bits
            means = self.means(batch)
            return self.head(means), means

    def forward(self, batch: Sequences) -> Tensor:
        return self.with_vectors(batch)[0]

    def _weights(self, vectors: Tensor, log_weights: Tensor) -> Tensor:
        log_weights = log_weights + vectors @ self.query.to(vectors)
        return log_weights.clamp(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT).exp()


class StaticBackend(TorchBackend):
    """A static model on torch. A task's subclass adds its own part to `snippet`, and its keys to `save`."""

    network: StaticNetwork
    packages = PACKAGES

    def __init__(self, network: StaticNetwork, normalizes: bool = False) -> None:
        """`normalizes` is for an embedder whose vectors have length 1."""
        super().__init__(network)
        self.normalizes = normalizes

    @property
    def width(self) -> int:
        return self.network.head.output.out_features

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """See `Encodes.run`."""
        layout = executor.layout
        head_outputs, means = self.network.with_vectors(Sequences(batch, layout))
        return named_outputs(outputs, layout.fetch(head_outputs), layout.fetch(means), self.normalizes)

    def save(self, folder: Path) -> dict[str, Any]:
        self.network.save(folder)
        return {}

    def snippet(self) -> str:
        return LOADING


class StoredStaticNetwork(nn.Module):
    """The network as its files hold it, from padded ids and a mask. It is what an export traces."""

    def __init__(self, network: StaticNetwork) -> None:
        super().__init__()
        tokens = network.stored_tokens()
        self.vectors = nn.Buffer(tokens["vectors"])
        self.scales = nn.Buffer(tokens["scales"][:, None])
        self.weights = nn.Buffer(tokens["weights"][:, None])
        self.head = network.head

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """As `StaticNetwork.with_vectors`."""
        vectors = F.embedding(ids, self.vectors).float() * F.embedding(ids, self.scales)
        means = _weighted_mean(vectors, F.embedding(ids, self.weights)[..., 0] * mask)
        return self.head(means), means


def _weighted_mean(vectors: Tensor, weights: Tensor) -> Tensor:
    """[rows, length, width] and [rows, length] to [rows, width]."""
    shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
    return (shares[:, None] @ vectors)[:, 0]
