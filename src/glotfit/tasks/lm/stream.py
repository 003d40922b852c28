"""The training text of one epoch as a ring of tokens, of which only the pieces being read are in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from glotfit.data import Row

BLOCK_CHARACTERS = 1 << 16
CASE_SHARE = 0.01


def passages(rows: Iterable[Row], characters: int) -> Iterator[list[Row]]:
    """Neighbouring rows of one language, in lists of about this many characters."""
    passage: list[Row] = []
    size = 0
    for row in rows:
        if passage and (size >= characters or row.key != passage[-1].key):
            yield passage
            passage = []
            size = 0
        passage.append(row)
        size += len(row.text) + 1
    if passage:
        yield passage


class Stream:
    """Each epoch shuffles the blocks (runs of neighbouring documents) and the documents within each."""

    def __init__(
        self, arrays: dict[str, np.ndarray], seed: int, cases: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        self.ids, self.lengths, self.seed, self.cases = arrays["ids"], arrays["ids_lengths"], seed, cases
        self.documents, self.tokens = (
            np.cumsum([0, *arrays[name]]) for name in ("block_documents", "block_tokens")
        )
        self._epoch = -1
        self._open: dict[int, np.ndarray] = {}

    def read(self, epoch: int, starts: np.ndarray, count: int) -> np.ndarray:
        """[len(starts), count] tokens from these places on the ring."""
        if epoch != self._epoch:
            self._epoch, self._open = epoch, {}
            self._order = np.random.default_rng([self.seed, epoch]).permutation(len(self.tokens) - 1)
            self._starts = np.cumsum([0, *np.diff(self.tokens)[self._order]])
        places = (starts[:, None] + np.arange(count)) % len(self.ids)
        owners = np.searchsorted(self._starts, places, side="right") - 1
        tokens = np.empty(places.shape, np.int64)
        for owner in np.unique(owners).tolist():
            # Put back at the end, so that the first entry is always the one longest unused.
            block = self._open[owner] = (
                self._open.pop(owner) if owner in self._open else self._shuffled(owner)
            )
            tokens[owners == owner] = block[places[owners == owner] - self._starts[owner]]
        while len(self._open) > 2 * len(starts):
            del self._open[next(iter(self._open))]
        return tokens

    def _shuffled(self, owner: int) -> np.ndarray:
        block = int(self._order[owner])
        lengths = self.lengths[self.documents[block] : self.documents[block + 1]]
        documents = np.split(self.ids[self.tokens[block] : self.tokens[block + 1]], np.cumsum(lengths)[:-1])
        random = np.random.default_rng([self.seed, self._epoch, block + 1])
        order = random.permutation(len(documents))
        if self.cases:
            kinds = (random.random(len(documents)) / CASE_SHARE).astype(int)
            for position in np.flatnonzero(kinds < 2):
                documents[position] = self.cases[kinds[position]][documents[position]]
        return np.concatenate([documents[position] for position in order])
