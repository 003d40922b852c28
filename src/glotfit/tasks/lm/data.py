"""Running text: how it is read, which documents are held out, and their order in each epoch."""

from collections.abc import Iterable, Iterator

import numpy as np

from glotfit.data import Row
from glotfit.data.formats import Expect
from glotfit.data.rows import holdout
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.spec import DataSpec, Spelling

_MAX_RUNS = 4
_MIN_RUN_DOCUMENTS = 100
BLOCK_CHARACTERS = 1 << 16
# With `--random-case`, the share of documents that go to lower case, and also that of those that go to upper.
CASE_SHARE = 0.01


class LmDataSpec(DataSpec):
    own_settings = ("document_delimiter",)
    row_name = "document"
    compares_rows = False  # Memory stays flat, however large the corpus.

    def expects(self, labelled: bool) -> Expect:
        return "documents" if labelled else "lines"

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        return held_runs(train.tally.size, seed)


def held_runs(documents: int, seed: int) -> list[int]:
    """A few unbroken runs of documents, one in each stretch of the corpus, so that each has its context."""
    wanted = holdout.quota(documents)
    generator = holdout.seeded_generator(seed)
    runs = max(1, min(_MAX_RUNS, wanted // _MIN_RUN_DOCUMENTS))
    held: list[int] = []
    for run in range(runs):
        size = (wanted + run) // runs
        offset = int(generator.integers(documents // runs - size + 1))
        start = documents * run // runs + offset
        held += range(start, start + size)
    return held


DATA_SPEC = LmDataSpec("lm")


def passages(rows: Iterable[Row], characters: int) -> Iterator[list[Row]]:
    """Neighbouring rows of one named language, in lists of about this many characters."""
    passage: list[Row] = []
    size = 0
    for row in rows:
        if passage and (size >= characters or row.named_key != passage[-1].named_key):
            yield passage
            passage = []
            size = 0
        passage.append(row)
        size += len(row.text) + 1
    if passage:
        yield passage


class ShuffledText:
    """The training text of one epoch as a ring of tokens, of which only the blocks being read are in memory.

    Each epoch shuffles the blocks, which are passages of the corpus, and the documents within each.
    """

    def __init__(
        self, arrays: dict[str, np.ndarray], seed: int, case_maps: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        """`case_maps` take each id to that of its lower-case form, and of its upper-case form."""
        self.ids = arrays["ids"]
        self.document_lengths = arrays["ids_lengths"]
        self.seed = seed
        self.case_maps = case_maps
        # Where each block begins, counted in documents and in tokens: [blocks + 1].
        self.first_documents = np.cumsum([0, *arrays["block_documents"]])
        self.first_tokens = np.cumsum([0, *arrays["block_tokens"]])
        self._begin_epoch(0)

    def _begin_epoch(self, epoch: int) -> None:
        block_sizes = np.diff(self.first_tokens)
        self._epoch = epoch
        # A slot is a place for a block on the ring.
        self._block_in_slot = np.random.default_rng([self.seed, epoch]).permutation(len(block_sizes))
        self._slot_starts = np.cumsum([0, *block_sizes[self._block_in_slot]])
        self._loaded: dict[int, np.ndarray] = {}  # by slot; the first is the longest unused

    def read(self, epoch: int, starts: np.ndarray, count: int) -> np.ndarray:
        """[len(starts), count] tokens from these positions on the ring."""
        if epoch != self._epoch:
            self._begin_epoch(epoch)
        positions = (starts[:, None] + np.arange(count)) % len(self.ids)
        slots = np.searchsorted(self._slot_starts, positions, side="right") - 1
        tokens = np.empty(positions.shape, np.int64)
        for slot in np.unique(slots).tolist():
            in_slot = slots == slot
            tokens[in_slot] = self._load(slot)[positions[in_slot] - self._slot_starts[slot]]
        # A stream is in one block, and may be about to need the next.
        while len(self._loaded) > 2 * len(starts):
            del self._loaded[next(iter(self._loaded))]
        return tokens

    def _load(self, slot: int) -> np.ndarray:
        tokens = self._loaded.pop(slot, None)
        if tokens is None:
            tokens = self._shuffled(int(self._block_in_slot[slot]))
        self._loaded[slot] = tokens  # at the end, as the latest used
        return tokens

    def _shuffled(self, block: int) -> np.ndarray:
        ids = self.ids[self.first_tokens[block] : self.first_tokens[block + 1]]
        lengths = self.document_lengths[self.first_documents[block] : self.first_documents[block + 1]]
        documents = np.split(ids, np.cumsum(lengths)[:-1])
        random = np.random.default_rng([self.seed, self._epoch, block + 1])
        order = random.permutation(len(documents))
        if self.case_maps:
            # 0 is lower case, 1 is upper case, and any higher number leaves the document as it is.
            cases = (random.random(len(documents)) / CASE_SHARE).astype(int)
            for position in np.flatnonzero(cases < 2):
                documents[position] = self.case_maps[cases[position]][documents[position]]
        return np.concatenate([documents[position] for position in order])
