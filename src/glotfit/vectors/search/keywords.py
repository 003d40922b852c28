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
from glotfit.vectors.search.terms import CODE, NUMBER, terms_of

_K1 = 1.2
_B = 0.75
_LEVELS = 100  # an impact is at most K1 + 1, and is stored in a byte as a multiple of 1 / LEVELS
# A word has several terms, and a number only one.
_NUMBER_WEIGHT = 3
# What a code that only one passage has adds to that one's score. All the rest of a query adds about 1.
_CODE_WEIGHT = 2.5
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
        self.passages = arrays["postings"]
        self.impacts = arrays["impacts"]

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

    def spans(self, hashes: np.ndarray) -> np.ndarray:
        """[hashes, 2]: where each term's postings start and end."""
        if not len(self._terms):
            return np.zeros((len(hashes), 2), np.int64)
        places = np.searchsorted(self._terms, hashes).clip(max=len(self._terms) - 1)
        return np.asarray(self._spans[places] * (self._terms[places] == hashes)[:, None])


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
        self._terms = sorted(terms, key=lambda term: len(term.passages))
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
    terms = list(dict.fromkeys(chain.from_iterable(map(terms_of, query.split()))))
    hashes = hashes_of(terms)
    spans = [postings.spans(hashes) for postings, _ in segments]
    frequencies = np.sum([own[:, 1] - own[:, 0] for own in spans], 0)
    weights = _weights(terms, frequencies, sum(passages for _, passages in segments)) / _LEVELS

    found = []
    for (postings, passages), own in zip(segments, spans, strict=True):
        present = [
            Term(postings.passages[start:end], postings.impacts[start:end], weight)
            for (start, end), weight in zip(own.tolist(), weights, strict=True)
            if start < end
        ]
        found.append(Matches(present, passages))
    return found


def _weights(terms: list[str], frequencies: np.ndarray, passages: int) -> np.ndarray:
    """A term that no passage has takes its share too. So a query in another language matches little."""

    def idf(frequency: Any) -> Any:
        return np.log1p((passages - frequency + 0.5) / (frequency + 0.5))

    weights = idf(frequencies.clip(1)) / idf(1)
    weights[[term.startswith(NUMBER) for term in terms]] *= _NUMBER_WEIGHT
    is_code = np.array([term.startswith(CODE) for term in terms], bool)
    weights[~is_code] /= weights[~is_code].sum()
    weights[is_code] *= _CODE_WEIGHT
    return np.asarray(weights, np.float32)
