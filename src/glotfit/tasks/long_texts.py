"""A text beyond the length limit: a network reads each window alone, and a `Join` combines the outputs."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from glotfit.models.backends import Executor
from glotfit.predictor import BLOCK_ROWS
from glotfit.tokens import Cuts

if TYPE_CHECKING:
    from torch import Tensor


# A torch tensor in training, and a numpy array in prediction.
Array: TypeAlias = Any
# One text's windows, each as its ids. A text that fits, or is cut, has one.
Windows = Iterable[list[int]]

_LEAST_SQUARED_LENGTH = 1e-24


def library_of(array: Array) -> Any:
    """numpy or torch. A join uses only the functions that both have, so an export needs no torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


class Join(ABC):
    """How the outputs of a text's windows become the text's. Gradients pass through it."""

    @abstractmethod
    def summary(self, outputs: Array) -> Array:
        """A few rows that can stand for these [windows, width] outputs, also among further ones."""

    @abstractmethod
    def result(self, summary: Array, windows: int) -> Array:
        """[width], from the summary of so many windows."""

    def by_text(self, outputs: Tensor, counts: np.ndarray) -> Tensor:
        """[windows, width] to [texts, width]. `counts` says how many windows each text has."""
        if len(counts) == len(outputs):
            return outputs
        joined = []
        for windows in outputs.float().split(counts.tolist()):
            joined.append(
                windows[0] if len(windows) == 1 else self.result(self.summary(windows), len(windows))
            )
        return library_of(outputs).stack(joined)


class MeanOfWindows(Join):
    """A text's vector is the mean of its windows'. It has length 1 if theirs have."""

    def __init__(self, normalizes: bool) -> None:
        self._normalizes = normalizes

    def summary(self, outputs: Array) -> Array:
        return outputs.sum(0)[None]

    def result(self, summary: Array, windows: int) -> Array:
        mean = summary[0] / windows
        if not self._normalizes:
            return mean
        return mean / (mean * mean).sum().clip(min=_LEAST_SQUARED_LENGTH) ** 0.5


def joined_outputs(
    texts: Sequence[Windows], run: Callable[[list[list[int]]], np.ndarray], join: Join, executor: Executor
) -> np.ndarray:
    """[texts, width]. `run` gives a batch's outputs. However long a text is, few of its windows are held."""
    numbered = ((position, ids) for position, windows in enumerate(texts) for ids in windows)
    summaries: dict[int, np.ndarray] = {}
    counts = [0] * len(texts)
    while block := list(islice(numbered, BLOCK_ROWS)):
        sequences = [ids for _, ids in block]
        outputs = executor.map(run, sequences, [len(ids) for ids in sequences])
        for position, places in groupby(range(len(block)), lambda place: block[place][0]):
            new = [outputs[place] for place in places]
            counts[position] += len(new)
            summary = np.array([*summaries.get(position, ()), *new])
            if counts[position] > 1:
                summary = join.summary(summary)
            summaries[position] = summary

    results = []
    for summary, count in zip(summaries.values(), counts, strict=True):
        results.append(summary[0] if count == 1 else join.result(summary, count))
    return np.array(results)


def tokens_in(texts: Sequence[Windows]) -> list[int]:
    """How many tokens each text has in all its windows."""
    return [sum(map(len, windows)) for windows in texts]


def cut_messages(cuts: Cuts, what: str, limit: int) -> list[str]:
    """The notice about texts that were cut, if any were."""
    return cuts.messages(what, limit, advice="Without --long-texts cut, each is read whole.")
