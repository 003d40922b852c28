"""`suggest`: active learning. Of the rows that a classifier is least sure of, it takes varied ones."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from glotfit.data import Corpus, Row
from glotfit.data.findings import counted
from glotfit.data.languages import unify
from glotfit.metrics.geometry import unit
from glotfit.metrics.groups import has_languages
from glotfit.models.backends import Executor
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.tasks.classify import model
from glotfit.tasks.classify.decisions import named
from glotfit.tasks.classify.linear import token_vectorizer
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tokens import Cuts

# Variety is sought among this many times the rows that are wanted.
CANDIDATES_FOR_A_ROW = 10
_TERMS_IN_A_VECTOR = 1024
# The similarities of all pairs among this many take 64 MB.
MOST_COMPARED = 4096


@dataclass(frozen=True)
class Candidate:
    row: Row
    text_hash: int
    uncertainty: float
    prediction: Any


class TextSet:
    """A set of texts, in 8 bytes each."""

    def __init__(self, *splits: Iterable[Row]) -> None:
        self._sorted = np.sort(np.fromiter((_text_hash(row) for rows in splits for row in rows), np.int64))

    def __contains__(self, text_hash: int) -> bool:
        place = self._sorted.searchsorted(text_hash)
        return bool(place < len(self._sorted) and self._sorted[place] == text_hash)


def _text_hash(row: Row) -> int:
    """Equal for texts that differ only in case and spacing."""
    plain = "\0".join(" ".join(text.casefold().split()) for text in row.texts)
    return int.from_bytes(blake2b(plain.encode(errors="replace"), digest_size=8).digest(), signed=True)


def known_texts(corpus: Corpus | None) -> tuple[TextSet, TextSet]:
    """The texts of a run's labelled training data, and those of its other splits."""
    if corpus is None:
        return TextSet(), TextSet()
    valid = corpus.valid or ()
    test = corpus.test or ()
    if corpus.held_out:
        return TextSet(corpus.train, valid), TextSet(test)
    return TextSet(corpus.train), TextSet(valid, test)


class Pool:
    """The rows that could be labelled, each with its text's hash. It can be read once."""

    def __init__(self, rows: Iterable[Row], trained: TextSet) -> None:
        self._rows = rows
        self._trained = trained
        self.rows = 0
        self.trained_rows = 0

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        for row in track(self._rows, "Scoring the pool"):
            self.rows += 1
            text_hash = _text_hash(row)
            if text_hash in self._trained:
                self.trained_rows += 1
            else:
                yield text_hash, row


def choose_rows(classifier: Classifier, pool: Pool, executor: Executor, count: int) -> list[Candidate]:
    """Keep each language's most uncertain rows while the pool goes by, and then pick varied ones of those."""
    kept: list[Candidate] = []
    for block in row_blocks(pool):
        kept_hashes = {each.text_hash for each in kept}
        new: dict[int, Row] = {}
        for text_hash, row in block:
            if text_hash not in kept_hashes:
                new.setdefault(text_hash, row)
        if not new:
            continue
        uncertainties, predictions = uncertainty(classifier, list(new.values()), executor)
        kept += map(Candidate, new.values(), new, uncertainties.tolist(), predictions)
        best = in_turns(*_languages_and_uncertainties(kept))[: CANDIDATES_FOR_A_ROW * count]
        kept = [kept[position] for position in best]
    if not kept:
        return []

    langs, uncertainties = _languages_and_uncertainties(kept)
    places = Counter(langs[:count].tolist())  # the languages take turns in `kept`
    vectors = text_vectors(classifier, [each.row for each in kept], executor)
    return [kept[position] for position in representatives(vectors, uncertainties, langs, places)]


def _languages_and_uncertainties(candidates: list[Candidate]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each candidate's language, however it is spelled, and its uncertainty."""
    counts = Counter(each.row.key for each in candidates)
    spelling = unify(counts)
    _, langs = np.unique([spelling[each.row.key] for each in candidates], return_inverse=True)
    return langs, np.array([each.uncertainty for each in candidates])


def uncertainty(classifier: Classifier, rows: list[Row], executor: Executor) -> tuple[np.ndarray, list[Any]]:
    """For each row, how unsure the model is, from 0 to 1, and its prediction.

    It is the runner-up's probability over the winner's. Their difference would favour junk, where no label
    is likely.
    """
    predictions = classifier.classify(rows, executor, Cuts())
    probabilities = predictions.probabilities
    if classifier.multilabel:
        second = np.minimum(probabilities, 1 - probabilities).max(1)  # of the closest yes or no
        first = 1 - second
    else:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return second / first, [named(classifier.labels, chosen) for chosen in predictions.chosen]


def text_vectors(classifier: Classifier, rows: list[Row], executor: Executor) -> np.ndarray:
    """[rows, width]: near each other for rows that the model reads alike."""
    if isinstance(classifier.backend, model.TransformerBackend):
        return model.text_vectors(classifier, rows, executor)
    # Other models give only their outputs, which tell too little of what a text is about.
    by_row, _ = classifier.windows(rows)
    terms = token_vectorizer(_TERMS_IN_A_VECTOR).fit_transform(by_row)
    return np.asarray(terms.astype(np.float32).toarray())


def summary(chosen: list[Candidate], pool: Pool) -> str:
    """How many rows were chosen in each language, and how many were left out."""
    message = f"Chose {len(chosen):,} of {counted(pool.rows, 'row')}"
    by_lang = Counter(each.row.key for each in chosen)
    if has_languages(by_lang):
        message += ": " + ", ".join(f"{lang} {count:,}" for lang, count in sorted(by_lang.items()))
    message += "."
    if pool.trained_rows:
        message += f" Left out, as the run has trained on their texts: {counted(pool.trained_rows, 'row')}."
    return message


# Choosing a few vectors that stand for many, and sharing places among groups


def _ranks_in_groups(groups: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Each item's place in its own group, from 0 for the highest priority."""
    order = np.lexsort((-priorities, groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def in_turns(groups: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """The items' positions in the order in which they are taken if each group in turn takes its best."""
    return np.lexsort((-priorities, _ranks_in_groups(groups, priorities)))


def representatives(
    vectors: np.ndarray, weights: np.ndarray, groups: np.ndarray, counts: dict[int, int]
) -> np.ndarray:
    """The positions of `counts[group]` items of each group, such that the weighty items have one near them.

    `vectors` is [items, width]. A group avoids what earlier groups have covered, such as translations.
    The groups take turns in the result, and each begins with the item that stands for most.
    """
    centred = vectors - vectors.mean(0)
    units = unit(centred)
    chosen: list[int] = []
    turns: list[float] = []
    for group, count in counts.items():
        members = np.flatnonzero(groups == group)
        parts = math.ceil(len(members) / MOST_COMPARED)
        for part in range(parts):
            items = members[part::parts]
            wanted = len(range(part, count, parts))
            covered = (units[items] @ units[chosen].T).max(1, initial=0)
            chosen += items[_cover(units[items], weights[items], covered, wanted)].tolist()
            turns += [(turn + 0.5) / wanted for turn in range(wanted)]
    return np.array(chosen, np.int64)[np.argsort(turns, kind="stable")]


def _cover(units: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> list[int]:
    """Greedy facility location: raise the weighted sum of each item's cosine to its nearest chosen one."""
    cosines = units @ units.T
    weights = weights.astype(cosines.dtype)

    def gain(item: int) -> float:
        return float((cosines[item] - covered).clip(0) @ weights)

    # A gain only shrinks as more is covered, so only the best one has to be kept up to date.
    queue = [(-gain(item), item) for item in range(len(units))]
    heapq.heapify(queue)
    chosen: list[int] = []
    while len(chosen) < count:
        _, item = heapq.heappop(queue)
        best = heapq.heappushpop(queue, (-gain(item), item))
        if best[1] == item:
            chosen.append(item)
            covered = np.maximum(covered, cosines[item])
        else:
            heapq.heappush(queue, best)
    return chosen
