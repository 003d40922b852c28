"""Which rows a run uses: both directions, caps, and the fixed sample that validation generates for."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from glotfit.data import Row
from glotfit.tasks.seq2seq.settings import Seq2SeqSettings


@dataclass(frozen=True)
class Selection:
    """Can be read any number of times, as a split can."""

    rows: Iterable[Row]
    settings: Seq2SeqSettings
    first: int | None = None  # rows of each pair

    def __iter__(self) -> Iterator[Row]:
        seen: Counter[str] = Counter()
        for row in self.rows:
            seen[row.key] += 1
            if self.first and seen[row.key] > self.first:
                continue
            yield row
            if getattr(self.settings, "both_directions", False):
                yield replace(
                    row, text=row.targets[0], targets=(row.text,), lang=row.target_lang, target_lang=row.lang
                )


def sample(rows: Iterable[Row], size: int) -> list[Row]:
    """The same rows every time, whatever the run's seed, in their own order."""
    total = sum(1 for _ in rows)
    chosen = set(np.random.default_rng(0).choice(total, min(size, total), replace=False).tolist())
    return [row for position, row in enumerate(rows) if position in chosen]
