"""The training rows as token ids: tokenized once, cached as arrays, and taken a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np
from torch import nn

from glotfit.config.models import LongTexts
from glotfit.config.train import ResolvedSettings
from glotfit.data import Row, Split
from glotfit.data.rows.cache import Chunks, Ragged, ragged
from glotfit.engine.task import TaskInputs
from glotfit.events import Notice, Notify
from glotfit.models.backends import Executor
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.frozen_outputs import MOST_BYTES, FrozenOutputs
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.plan import ExamplePlan
from glotfit.predictor import row_blocks
from glotfit.tasks.long_texts import Windows
from glotfit.tokens import Cuts, segments_of, with_segments
from glotfit.tokens.words import WordMemo, by_words

# A training step holds the activations of all a text's windows at once, so their tokens are limited.
MOST_TRAINING_TOKENS = 8192
# Frozen outputs are computed many rows at a time, which would take too much memory for texts of more windows.
_MOST_CACHED_WINDOWS = 16
_FP32_BYTES = 4
# From this share of rows beyond the length limit on, training reads windows. On validation rows, that gained
# nothing over cutting with 7% of long rows, and as much with 22% as with 57%.
MANY_LONG_ROWS = 0.2
_MEASURED_ROWS = 1000
# Among fewer rows than so many blocks have, too few words recur for a memo of them to pay.
_BLOCKS_OF_SMALL_DATA = 4


class HasLanguage(Protocol):
    @property
    def key(self) -> str:
        """A language such as `de`, or two such as `en-de`."""


AnyRow = TypeVar("AnyRow", bound=HasLanguage)


class TrainingTokens:
    """The arrays that `tokenize` makes of the rows, by name, with each row's language.

    `tokenize` is given a block of rows at a time, and only if the cache has nothing under `key`. The key is
    JSON, and names all that decides the arrays apart from the model's own files.
    """

    def __init__(
        self,
        task_inputs: TaskInputs,
        key: object,
        rows: Iterable[AnyRow],
        tokenize: Callable[[list[AnyRow]], dict[str, np.ndarray]],
    ) -> None:
        def build() -> Chunks:
            numbers: dict[str, int] = {}
            word_memos: dict[int, WordMemo | None] = {}
            for count, block in enumerate(row_blocks(rows)):
                langs = [numbers.setdefault(row.key, len(numbers)) for row in block]
                with by_words(word_memos) if count >= _BLOCKS_OF_SMALL_DATA else nullcontext():
                    arrays = tokenize(block)
                yield arrays | {"lang": np.array(langs, np.int32)}
            yield {"lang_names": np.array(list(numbers))}

        self.arrays = task_inputs.cache.arrays(["tokens", key], build)
        self.langs = self.arrays["lang"]  # [rows] of positions in `lang_names`
        self.lang_names = self.arrays["lang_names"]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def cuts(self, name: str = "cut", rows: slice | np.ndarray = slice(None)) -> Cuts:
        """How many of these rows were cut in each language, by the boolean array of this name."""
        return Cuts.from_arrays(self.lang_names, self.langs[rows], self.arrays[name][rows])


def default_long_texts(train: Split, are_long: Callable[[list[Row]], list[bool]]) -> LongTexts:
    """How training reads these rows. Windows take several times as long, which pays where many are long."""
    sample = np.random.default_rng(0).choice(len(train), min(len(train), _MEASURED_ROWS), replace=False)
    return "windows" if np.mean(are_long(train.at(sample))) >= MANY_LONG_ROWS else "cut"


def trainable(long_texts: LongTexts, task_inputs: TaskInputs) -> LongTexts:
    """`long_texts`, unless the device cannot train in that way."""
    if long_texts == "windows" and task_inputs.executor.layout.static_lengths:
        task_inputs.notify(Notice("XLA needs batches of a fixed size, so it cannot train on windows."))
        return "cut"
    return long_texts


def report_long_texts(
    cuts: Cuts, slots: list["StoredWindows"], what: str, limit: int, notify: Notify
) -> None:
    """Say how training reads the texts beyond the limit, if there are any. Even windows end somewhere."""
    has_windows = np.any([slot.counts > 1 for slot in slots], axis=0)  # [rows]
    if not has_windows.any():
        for message in cuts.messages(what, limit, advice="Scoring and predicting read the whole of a text."):
            notify(Notice(message))
        return
    message = (
        f"{has_windows.sum():,} of {cuts.seen.total():,} {what} are longer than {limit} tokens, "
        "so training reads them in windows. --long-texts cut is faster, and learns only their beginnings."
    )
    notify(Notice(message))
    if cuts.cut.total():
        message = (
            f"{cuts.cut.total():,} of {cuts.seen.total():,} {what} are learnt from their first windows "
            f"alone, which hold {MOST_TRAINING_TOKENS:,} tokens. Scoring and predicting read every window."
        )
        notify(Notice(message))


def window_arrays(name: str, texts: Sequence[Windows]) -> tuple[dict[str, np.ndarray], np.ndarray]:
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
    if isinstance(windows, list) and len(windows) == 1:  # as nearly all texts have
        return windows, False
    kept: list[list[int]] = []
    tokens = 0
    for window in windows:
        if tokens >= MOST_TRAINING_TOKENS:
            return kept, True
        kept.append(window)
        tokens += len(window)
    return kept, False


class StoredWindows:
    """The training texts' ids. A row has one sequence for each of its windows."""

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


class EncoderInputs:
    """An encoder's training batches. Each row has one text in each slot, such as source and target."""

    def __init__(self, slots: list[StoredWindows]) -> None:
        self.slots = slots
        self._frozen_outputs: FrozenOutputs | None = None

    def distinct(self) -> np.ndarray:
        """The ids of all tokens that occur, sorted."""
        return np.unique(np.concatenate([slot.distinct() for slot in self.slots]))

    def batch(self, rows: np.ndarray, layout: BatchLayout) -> Sequences:
        """The rows' texts, slot after slot."""
        batch = Sequences(self._ids(rows), layout)
        if self._frozen_outputs:
            batch.frozen_outputs = self._frozen_outputs.take(rows)
        return batch

    def cache_frozen_outputs(
        self, network: nn.Module, plan: ExamplePlan, settings: ResolvedSettings, executor: Executor
    ) -> None:
        """From here on, pass each text through the encoder's frozen layers only once, where that pays."""
        encoder = next((module for module in network.modules() if isinstance(module, PackedEncoder)), None)
        if encoder is None or not encoder.frozen_layers:
            return
        ends_in_first_epoch = settings.max_steps is not None and settings.max_steps <= plan.steps_in(0)
        if settings.epochs == 1 or ends_in_first_epoch:
            return
        # A GPU computes faster than it reads, and several processes would each need all the outputs.
        if executor.layout.device.type != "cpu" or executor.processes > 1:
            return
        if any(slot.counts.max() > _MOST_CACHED_WINDOWS for slot in self.slots):
            return
        lengths = np.stack([slot.lengths for slot in self.slots])  # [slots, rows]
        if lengths.sum(dtype=np.int64) * encoder.width * _FP32_BYTES <= MOST_BYTES:
            self._frozen_outputs = FrozenOutputs(encoder, lengths, plan.order(0), self._ids)

    def _ids(self, rows: np.ndarray) -> list[Ids]:
        return [ids for slot in self.slots for ids in slot.take(rows)]
