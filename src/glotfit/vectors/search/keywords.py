"""BM25 over an inverted index of hashed terms, scaled to the share of the query that a passage matches."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from glotfit.progress import phase
from glotfit.vectors.neighbors import slices
from glotfit.vectors.search.sketches import lowest
from glotfit.vectors.search.store import hashes_of
from glotfit.vectors.search.terms import CODE, NUMBER, names_in, terms_of

_K1 = 1.2
_B = 0.75
_LEVELS = 100  # an impact is at most K1 + 1, and is stored in a byte as a multiple of 1 / LEVELS
# A word has several terms, and a number only one.
_NUMBER_WEIGHT = 3
# What a code that only one passage has adds to that one's score. All the rest of a query adds about 1.
_CODE_WEIGHT = 2.5
# The same for all the words of a name. Its vector is hardly nearer than that of a similar name.
_NAME_WEIGHT = 1
_MOST_PASSAGES_OF_A_NAME = 20_000  # with its rarest term
# Among very many passages, candidates come from a query's rarest terms, as far as they have so many postings.
_POSTINGS_FOR_CANDIDATES = 600_000
_TEXTS_AT_ONCE = 1 << 15


class Term(NamedTuple):
    """One of a query's terms in one segment."""

    passages: np.ndarray  # sorted
    impacts: np.ndarray
    weight: np.float32


class Postings:
    """For each term, the passages that have it."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        """`arrays` has those of `build`."""
        self._terms = arrays["terms"]  # sorted hashes
        self._spans = arrays["term_spans"]  # [terms, 2], in the two arrays below
        self._passages = arrays["postings"]
        self._impacts = arrays["impacts"]

    @staticmethod
    def build(texts: Sequence[str]) -> dict[str, np.ndarray]:
        from scipy.sparse import vstack

        numbers: dict[str, int] = defaultdict(count().__next__)
        blocks = []
        with phase("Indexing the keywords", len(texts), "passages") as progress:
            for part in slices(len(texts), _TEXTS_AT_ONCE):
                blocks.append(_term_counts(texts[part], numbers))
                progress.advance(part.stop - part.start)

        is_code = np.array([term.startswith(CODE) for term in numbers], bool)
        mean_length = max(1.0, sum(int(block.sum()) for block in blocks) / len(texts))
        for block in blocks:
            block.resize(block.shape[0], len(numbers))
            block.data = _impacts(block, mean_length, is_code)
        by_passage = vstack(blocks, format="csr")
        blocks.clear()
        by_term = by_passage.tocsc()
        hashes = hashes_of(numbers)
        order = np.argsort(hashes)
        return {
            "terms": hashes[order],
            "term_spans": np.column_stack([by_term.indptr[order], by_term.indptr[order + 1]]),
            "postings": by_term.indices.astype(np.int32, copy=False),
            "impacts": by_term.data,
        }

    def of(self, hashes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each term, the passages that have it and its impact on each."""
        spans = np.zeros((len(hashes), 2), np.int64)
        if len(self._terms):
            places = np.searchsorted(self._terms, hashes).clip(max=len(self._terms) - 1)
            spans = self._spans[places] * (self._terms[places] == hashes)[:, None]
        return [(self._passages[start:end], self._impacts[start:end]) for start, end in spans.tolist()]


def _term_counts(texts: Sequence[str], numbers: dict[str, int]) -> Any:
    """Sparse [texts, terms]. Most tokens recur, so the terms of each are found only once."""
    token_numbers: dict[str, int] = defaultdict(count().__next__)
    tokens = [list(map(token_numbers.__getitem__, text.split())) for text in texts]
    terms = [list(map(numbers.__getitem__, terms_of(token))) for token in token_numbers]
    return _counts(tokens, len(token_numbers)) @ _counts(terms, len(numbers))


def _counts(rows: list[list[int]], columns: int) -> Any:
    from scipy.sparse import csr_array

    indices = np.fromiter(chain.from_iterable(rows), np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return csr_array((np.ones(len(indices), np.uint16), indices, starts), (len(rows), columns))


def _impacts(counts: Any, mean_length: float, is_code: np.ndarray) -> np.ndarray:
    """BM25's factor for how often a passage has a term. A code counts in full however long the passage is."""
    damping = _K1 * (1 - _B + _B * counts.sum(1) / mean_length)
    frequencies = counts.data.astype(np.float32)
    impacts = frequencies / (frequencies + damping.astype(np.float32).repeat(np.diff(counts.indptr)))
    levels = np.ceil(impacts * np.float32((_K1 + 1) * _LEVELS)).astype(np.uint8)
    levels[is_code[counts.indices]] = _LEVELS
    return np.asarray(levels)


class Matches:
    """A query's terms in one segment. A passage of the mean length that has each of them once scores 1."""

    def __init__(self, terms: list[Term], passages: int) -> None:
        self._terms = sorted(
            (term for term in terms if len(term.passages)), key=lambda term: len(term.passages)
        )
        self._passages = passages

    def everywhere(self) -> np.ndarray:
        """The score of every passage."""
        return self._summed(self._terms)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The scores of these passages, whose positions are sorted."""
        positions = positions.astype(np.int32)  # or each search would first convert all the postings
        scores = np.zeros(len(positions), np.float32)
        for passages, impacts, weight in self._terms:
            places = passages[:-1].searchsorted(positions)
            scores += weight * impacts[places] * (passages[places] == positions)
        return scores

    def candidates(self, wanted: int, is_allowed: np.ndarray) -> np.ndarray:
        """The positions of the allowed passages that the rarest terms score highest."""
        postings = np.cumsum([len(term.passages) for term in self._terms])
        rarest = self._terms[: max(1, int(np.searchsorted(postings, _POSTINGS_FOR_CANDIDATES)))]
        scores = self._summed(rarest)
        scores *= is_allowed
        return lowest(np.negative(scores, out=scores), wanted, below=0)

    def _summed(self, terms: list[Term]) -> np.ndarray:
        scores = np.zeros(self._passages, np.float32)
        for passages, impacts, weight in terms:
            np.add.at(scores, passages, weight * impacts)
        return scores


def matches(query: str, segments: Sequence[tuple[Postings, int]]) -> list[Matches]:
    """For each segment, given with its number of passages. A term is as rare as it is in all together."""
    total = sum(passages for _, passages in segments)
    terms = _distinct_terms(query.split())
    hashes = hashes_of(terms)
    found = [postings.of(hashes) for postings, _ in segments]
    frequencies = np.sum([[len(passages) for passages, _ in own] for own in found], 0)
    weights = _weights(terms, frequencies, total) / _LEVELS
    by_segment = [[Term(*each, weight) for each, weight in zip(own, weights, strict=True)] for own in found]

    for name in filter(None, map(_distinct_terms, names_in(query))):
        named = [_having_all([own[terms.index(term)][0] for term in name]) for own in found]
        weight = np.float32(_NAME_WEIGHT * _rarity(sum(map(len, named)), total) ** 2)
        for own, passages in zip(by_segment, named, strict=True):
            own.append(Term(passages, np.ones(len(passages), np.uint8), weight))
    return [Matches(own, passages) for own, (_, passages) in zip(by_segment, segments, strict=True)]


def _distinct_terms(tokens: list[str]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(map(terms_of, tokens))))


def _having_all(postings: list[np.ndarray]) -> np.ndarray:
    common, *others = sorted(postings, key=len)
    if len(common) > _MOST_PASSAGES_OF_A_NAME:
        return common[:0]
    for passages in others:
        common = common[passages[passages[:-1].searchsorted(common)] == common]
    return common


def _rarity(frequency: Any, passages: int) -> Any:
    """The inverse document frequency, as a share of that of a term which only one passage has."""
    frequency = np.maximum(frequency, 1)
    return np.log1p((passages - frequency + 0.5) / (frequency + 0.5)) / np.log1p((passages - 0.5) / 1.5)


def _weights(terms: list[str], frequencies: np.ndarray, passages: int) -> np.ndarray:
    """A term that no passage has takes its share too. So a query in another language matches little."""
    weights = _rarity(frequencies, passages)
    weights[[term.startswith(NUMBER) for term in terms]] *= _NUMBER_WEIGHT
    is_code = np.array([term.startswith(CODE) for term in terms], bool)
    weights[~is_code] /= weights[~is_code].sum()
    weights[is_code] *= _CODE_WEIGHT
    return np.asarray(weights, np.float32)
