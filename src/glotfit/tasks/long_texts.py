"""`--long-texts windows`: a network reads each window of a text alone, and a `Join` combines the outputs."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from glotfit.config.models import LongTexts
from glotfit.data.rows.cache import Ragged, ragged
from glotfit.errors import SettingsError
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.predictor import BLOCK_ROWS
from glotfit.runs.records import find_model_info
from glotfit.tokens import Cuts, segments_of, with_segments

if TYPE_CHECKING:
    from torch import Tensor

    from glotfit.models.sequences import BatchLayout, Ids

# A torch tensor in training, and a numpy array in prediction.
Array: TypeAlias = Any
# One text's windows, each as its ids. A text that fits, or is cut, has one.
Windows = Iterable[list[int]]

# A training step holds the activations of all a text's windows at once, so their tokens are limited.
MOST_TRAINING_TOKENS = 8192
_TRY_WINDOWS = "--long-texts windows reads the whole of each."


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


def as_trained(folder: Path) -> LongTexts:
    """How the model in this folder reads long texts. A run that starts from it goes on in that way."""
    info = find_model_info(folder)
    return "windows" if info and info.to_json().get("long_texts") == "windows" else "cut"


def cut_messages(cuts: Cuts, what: str, limit: int) -> list[str]:
    """The notice about texts that were cut, if any were."""
    return cuts.messages(what, limit, advice=_TRY_WINDOWS)


def training_notices(cuts: Cuts, what: str, limit: int, long_texts: LongTexts) -> list[Notice]:
    """The same for training, where even windows end somewhere."""
    if long_texts == "cut":
        return [Notice(message) for message in cut_messages(cuts, what, limit)]
    if not cuts.cut.total():
        return []
    message = (
        f"{cuts.cut.total():,} of {cuts.seen.total():,} {what} are learnt from their first windows alone, "
        f"which hold {MOST_TRAINING_TOKENS:,} tokens. Scoring and predicting read every window."
    )
    return [Notice(message)]


def refuse_static_shapes(long_texts: LongTexts, layout: BatchLayout) -> None:
    if long_texts == "windows" and layout.static_lengths:
        raise SettingsError(
            "XLA needs batches of a fixed size, so it cannot train with --long-texts windows.\n"
            "Leave the flag out here, and give it to evaluate and predict."
        )


def training_arrays(name: str, texts: Sequence[Windows]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A chunk of the token cache, which `StoredWindows` reads back, and whether each text lost windows."""
    by_text, has_more = zip(*map(first_windows, texts), strict=True)
    sequences = list(chain.from_iterable(by_text))
    arrays = {
        **ragged(name, sequences),
        **ragged(f"{name}_segments", [segments_of(ids) for ids in sequences]),
        f"{name}_windows": np.array([len(windows) for windows in by_text], np.int32),
    }
    return arrays, np.array(has_more)


def first_windows(windows: Windows) -> tuple[list[list[int]], bool]:
    """As many as training can hold, and whether there are more."""
    kept: list[list[int]] = []
    tokens = 0
    for window in windows:
        if tokens >= MOST_TRAINING_TOKENS:
            return kept, True
        kept.append(window)
        tokens += len(window)
    return kept, False


class StoredWindows:
    """The training texts' ids. It serves as a slot of `Texts`, in which a row may have several sequences."""

    def __init__(self, arrays: dict[str, np.ndarray], name: str) -> None:
        self._ids = Ragged(arrays, name)
        self._segments = Ragged(arrays, f"{name}_segments")
        self.counts = arrays[f"{name}_windows"]  # [rows]
        self._firsts = np.cumsum(self.counts, dtype=np.int64) - self.counts
        self.lengths = np.add.reduceat(self._ids.lengths, self._firsts, dtype=np.int32)  # tokens in each row

    def take(self, rows: Iterable[int]) -> list[Ids]:
        """The rows' windows, one row after another."""
        windows = list(self._windows_of(rows))
        taken: list[Ids] = []
        for ids, segments in zip(self._ids.take(windows), self._segments.take(windows), strict=True):
            taken.append(with_segments(ids.tolist(), segments.tolist()) if len(segments) else ids)
        return taken

    def distinct(self) -> np.ndarray:
        return self._ids.distinct()

    def _windows_of(self, rows: Iterable[int]) -> Iterator[int]:
        for row in rows:
            yield from range(self._firsts[row], self._firsts[row] + self.counts[row])
