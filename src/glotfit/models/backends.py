"""A backend runs a model: token ids in, arrays out. All else that an answer needs is the predictor's.

This module does not import torch, as an export answers without it.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    from torch import nn

    from glotfit.models.sequences import BatchLayout

Item = TypeVar("Item")
Result = TypeVar("Result")

WEIGHTS_FILE = "model.safetensors"

_WEIGHTS_SNIPPET = """\
from safetensors.torch import load_file

weights = load_file(f"{folder}/model.safetensors")
"""


class Executor(Protocol):
    """Runs inference: the engine chooses the batches, the precision and which process takes which."""

    @property
    def layout(self) -> BatchLayout: ...

    @property
    def processes(self) -> int: ...

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """Call `function` on batches of the items, and give one result for each, in the items' order.

        `tokens` is what each item costs.
        """


class Backend(ABC):
    """A model on one engine."""

    engine: ClassVar[str]  # "torch", "onnx", "numpy" or "ctranslate2"
    # Off torch, the most tokens in a batch, with its padding. On torch the device decides.
    batch_tokens: ClassVar[int] = 2048


class Encodes(Protocol):
    """A backend that reads each sequence in one pass, as those of classifiers, taggers and embedders do."""

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """The outputs of these names, such as "logits". The names are those of the model's ONNX export."""


class Relevance(NamedTuple):
    """What `Explains.relevance` finds for one sequence."""

    tokens: np.ndarray  # [length or more]: how much each adds
    logits: np.ndarray  # [labels]
    vector: np.ndarray  # [width]


@runtime_checkable
class Explains(Protocol):
    """A classifier's backend that can tell which tokens its logits come from."""

    def relevance(
        self, batch: list[list[int]], directions: np.ndarray, executor: Executor
    ) -> list[Relevance]:
        """For each sequence's sum of logits, weighted by its row of the [sequences, labels] directions."""


class TorchBackend(Backend):
    """A torch network. It is the only kind of backend that can be trained and saved."""

    engine = "torch"
    # The library's model. A packed network needs it, to be checked against the plain forward pass.
    model: Any
    # Whether the network is one of glotfit's packed ones, and if not, why, unless `plain` was asked for.
    fast_path: bool = False
    fallback: str | None = None
    overflows_in_fp16: bool = False
    # Whether rows may be added to fill up a batch of static shape. Its task's `loss` then gives each row's.
    static: bool = False
    # What `snippet` needs installed, if not what the task's other models need.
    packages: ClassVar[str | None] = None

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return the keys of glotfit.json that describe them."""
        save_weights(self.network, folder)
        return {}

    def snippet(self) -> str:
        """Python for the card, which uses the saved model without glotfit. It reads `folder` and `texts`."""
        return _WEIGHTS_SNIPPET


def save_weights(network: nn.Module, folder: Path) -> None:
    """Write a network that has no library to save it."""
    from safetensors.torch import save_file

    # On a GPU an LSTM's weights are views of one buffer, which safetensors refuses.
    weights = {name: tensor.detach().cpu().clone() for name, tensor in network.state_dict().items()}
    save_file(weights, folder / WEIGHTS_FILE)


def load_weights(network: nn.Module, folder: Path) -> None:
    """Read what `save_weights` wrote."""
    from safetensors.torch import load_file

    network.load_state_dict(load_file(folder / WEIGHTS_FILE))
