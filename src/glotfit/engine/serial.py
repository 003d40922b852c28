"""Inference for a model that does not use torch: one batch after another, in this process."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from glotfit.engine.batching import by_length
from glotfit.models.backends import Item, Result
from glotfit.progress import phase


class SerialExecutor:
    """The tasks' `Executor` for such a model. `budget` is the most tokens in a batch, with its padding."""

    layout: Any = None  # only torch has one
    processes = 1

    def __init__(self, budget: int) -> None:
        self._budget = budget

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        """See `Executor.map`."""
        results: dict[int, Result] = {}
        with phase("Running the model", len(items)) as progress:
            for batch in by_length(tokens, self._budget, padded=True):
                positions = batch.tolist()
                batch_results = function([items[position] for position in positions])
                results.update(zip(positions, batch_results, strict=True))
                progress.advance(len(positions))
        return [results[position] for position in range(len(items))]
