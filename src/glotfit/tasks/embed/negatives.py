"""`--mine-negatives`: for each pair, wrong answers that the starting model ranks high."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glotfit.data import Row, Split
from glotfit.data.findings import counted
from glotfit.engine.task import TaskInputs
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.retrieval import RetrievalSet
from glotfit.vectors import neighbors

# A passage that comes this near to an answer's cosine is likely to be an answer that nobody marked.
# The share is that of NV-Retriever (Moreira et al., 2024).
RELATIVE_MARGIN = 0.05
_LEAST_MARGIN = 1e-4
_NONE = -1


class MinedNegatives:
    """They are kept in the run as positions, so that it resumes with the same ones and holds no text."""

    def __init__(self, embedder: Embedder, count: int, task_inputs: TaskInputs) -> None:
        self._train: Split = task_inputs.corpus.train
        self._retrieval = retrieval = RetrievalSet(self._train, self._train.corpora)
        kept = task_inputs.keep(
            "negatives", lambda: [{"positions": _mine(embedder, retrieval, count, task_inputs.executor)}]
        )
        self.positions: np.ndarray = kept["positions"]  # in the retrieval set's texts: [queries, count]
        found = (self.positions != _NONE).sum(1)[retrieval.query_of_row]
        self.total = int(found.sum())
        self.most_for_a_row = int(found.max())

        message = (
            f"Mined {counted(self.total, 'hard negative')} for {counted(len(found), 'pair')}, "
            f"among {counted(len(retrieval.texts), 'passage')}."
        )
        if short := int((found < count).sum()):
            message += f" Too few passages are clearly wrong for {short:,} of the pairs."
        task_inputs.notify(Notice(message, warning=not self.total))

    def rows(self) -> Iterator[Row]:
        """The training rows, with these negatives after their own."""
        for row, query in zip(self._train, self._retrieval.query_of_row, strict=True):
            mined = [
                self._retrieval.texts[position] for position in self.positions[query] if position != _NONE
            ]
            yield replace(row, negatives=tuple(dict.fromkeys([*row.negatives, *mined])))


def _mine(embedder: Embedder, retrieval: RetrievalSet, count: int, executor: Executor) -> np.ndarray:
    source_prompt, target_prompt = embedder.prompting.training_prompts
    network = embedder.torch_backend.network
    device = next(network.parameters()).device
    network.to(executor.layout.device).eval()
    query_texts = [query.row.text for query in retrieval.queries]
    queries, _ = embedder.unit_vectors(query_texts, source_prompt, executor)
    texts, _ = embedder.unit_vectors(retrieval.texts, target_prompt, executor)
    network.to(device)  # the engine places it for training
    return hard_negatives(retrieval, queries, texts, count)


def hard_negatives(retrieval: RetrievalSet, queries: np.ndarray, texts: np.ndarray, count: int) -> np.ndarray:
    """[queries, count]: the nearest texts that are clearly farther than each of the query's answers."""
    lowest = np.array(
        [
            (texts[query.answers] @ vector).min()
            for query, vector in zip(retrieval.queries, queries, strict=True)
        ]
    )
    ceilings = lowest - (RELATIVE_MARGIN * np.abs(lowest)).clip(min=_LEAST_MARGIN)
    negatives = np.full((len(queries), count), _NONE)
    for pool in retrieval.pools:
        candidates = np.unique(pool.texts)
        found = neighbors.exact_search(
            queries[pool.queries], texts[candidates], count, ceilings[pool.queries]
        )
        positions = np.where(np.isfinite(found.cosines), candidates[found.positions], _NONE)
        negatives[pool.queries, : positions.shape[1]] = positions
    return negatives
