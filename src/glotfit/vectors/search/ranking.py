"""The best rows for a query, by their passages' vectors and keywords together.

    score = cosine + (1 - mean cosine) * keywords

`keywords` is the share of the query that the passage matches, so a few chance matches move little. The mean
is that of the query's cosines over the corpus. So for any model, matching all keywords is worth as much as
having the query's very vector. The rule was chosen on the validation queries of benchmarks/search.py.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glotfit.config.ranking import Match
from glotfit.progress import pause
from glotfit.vectors.neighbors import slices
from glotfit.vectors.search import keywords
from glotfit.vectors.search.index import Index, Segment
from glotfit.vectors.search.sketches import lowest

# A passage in another language than the query's can match no keywords, however well it answers. It is
# credited with this share of them if its vector equals the query's, and with less as that is farther.
FOREIGN_CREDIT = 0.9
DECIMALS = 6  # scores that agree to so many are a tie, which the earlier row wins

_LEAST_SCALE = 0.05  # for a corpus in which every text is as good as the query
# In a large segment, vectors and keywords each propose so many passages, or more for many hits.
_LEAST_CANDIDATES = 400
_CANDIDATES_FOR_A_HIT = 10
_SKETCHES_FOR_A_CANDIDATE = 10
_QUERIES_AT_ONCE = 64


class Hit(NamedTuple):
    row: int
    score: float
    cosine: float
    start: int  # of the row's best passage
    end: int


class _Candidates(NamedTuple):
    """An array for each fact about some passages."""

    segments: np.ndarray
    positions: np.ndarray  # in the segment
    rows: np.ndarray
    languages: np.ndarray
    cosines: np.ndarray
    keywords: np.ndarray


class _Scope:
    """The passages of one segment that a filter allows."""

    def __init__(self, number: int, index: Index, passes: np.ndarray | None) -> None:
        self.number = number
        self.segment: Segment = index.segments[number]
        self.rows = index.rows[number]
        self.languages = index.language_numbers[number]
        self.is_allowed = index.is_live[number]
        if passes is not None:
            self.is_allowed = self.is_allowed & passes[self.rows]
        self.size = int(np.count_nonzero(self.is_allowed))

    def is_searched_whole(self, depth: int) -> bool:
        return self.segment.sketches is None or self.size <= depth * _SKETCHES_FOR_A_CANDIDATE

    def all_cosines(self, vectors: np.ndarray) -> np.ndarray | list[None]:
        """[queries, passages] for a small segment, as one product for many queries is far faster."""
        return [None] * len(vectors) if self.segment.sketches else vectors @ self.segment.vectors.T

    def candidates(
        self, vector: np.ndarray, cosines: np.ndarray | None, matches: keywords.Matches | None, depth: int
    ) -> _Candidates:
        if self.is_searched_whole(depth):
            positions = np.flatnonzero(self.is_allowed)
        else:
            positions = self._proposed(vector, matches, depth)
        if cosines is None:
            cosines = self.segment.vectors[positions] @ vector
            scores = matches.at(positions) if matches else np.zeros_like(cosines)
        else:
            cosines = cosines[positions]
            scores = matches.everywhere()[positions] if matches else np.zeros_like(cosines)
        languages = self.languages[self.segment.languages[positions]]
        segments = np.full(len(positions), self.number)
        return _Candidates(segments, positions, self.rows[positions], languages, cosines, scores)

    def _proposed(self, vector: np.ndarray, matches: keywords.Matches | None, depth: int) -> np.ndarray:
        assert self.segment.sketches
        near = self.segment.sketches.nearest(vector, depth * _SKETCHES_FOR_A_CANDIDATE, self.is_allowed)
        near.sort()
        nearest = near[lowest(-(self.segment.vectors[near] @ vector), depth, below=np.inf)]
        return np.union1d(nearest, matches.candidates(depth, self.is_allowed) if matches else nearest)


def ranked(
    index: Index,
    queries: Sequence[str],
    vectors: np.ndarray,
    count: int,
    match: Match,
    passes: np.ndarray | None = None,
) -> Iterator[list[Hit]]:
    """The `count` best rows for each query, among those that `passes` is true of."""
    scopes = [_Scope(number, index, passes) for number in range(len(index.segments))]
    postings = [(segment.postings, len(segment)) for segment in index.segments]
    for part in slices(len(queries), _QUERIES_AT_ONCE):
        cosines = zip(*(scope.all_cosines(vectors[part]) for scope in scopes), strict=True)
        for query, vector, known in zip(queries[part], vectors[part], cosines, strict=True):
            pause()
            matches = [None] * len(scopes) if match == "vectors" else keywords.matches(query, postings)
            depth = max(_LEAST_CANDIDATES, _CANDIDATES_FOR_A_HIT * count)
            while True:
                parts = zip(scopes, known, matches, strict=True)
                proposed = [scope.candidates(vector, *own, depth) for scope, *own in parts]
                found = _Candidates(*map(np.concatenate, zip(*proposed, strict=True)))
                # The passages of a few long texts may have taken all the places.
                if all(scope.is_searched_whole(depth) for scope in scopes) or _has_rows(found, count):
                    break
                depth *= 8
            yield _best_rows(index, found, _scores(found, index.segments[0].sample @ vector, match), count)


def _has_rows(found: _Candidates, count: int) -> bool:
    return len(np.unique(found.rows)) >= 2 * count


def _scores(found: _Candidates, usual_cosines: np.ndarray, match: Match) -> np.ndarray:
    """-inf for a passage that is no hit at all."""
    if match == "vectors":
        return found.cosines
    if match == "keywords":
        return np.where(found.keywords > 0, found.keywords, -np.inf)
    mean = float(usual_cosines.mean())
    credit = FOREIGN_CREDIT * _foreignness(found) * (found.cosines - mean)
    return np.asarray(found.cosines + np.maximum(max(1 - mean, _LEAST_SCALE) * found.keywords, credit))


def _foreignness(found: _Candidates) -> np.ndarray | float:
    """0 for the language whose passages match the query best, and 1 for one whose passages match nothing.

    This needs no guess at the language of a query of two words.
    """
    if not found.keywords.any():
        return 0.0
    means = np.bincount(found.languages, found.keywords) / np.bincount(found.languages).clip(1)
    return np.asarray(1 - means / means.max())[found.languages]


def _best_rows(index: Index, found: _Candidates, scores: np.ndarray, count: int) -> list[Hit]:
    """A row scores as its best passage does."""
    scores = scores.astype(float).round(DECIMALS)
    places = np.flatnonzero(scores > -np.inf)
    enough = _CANDIDATES_FOR_A_HIT * count
    if len(places) > enough:
        high = np.flatnonzero(scores >= np.partition(scores, -enough)[-enough])
        places = high if len(np.unique(found.rows[high])) >= count else places
    places = places[np.lexsort((found.rows[places], -scores[places]))]
    _, firsts = np.unique(found.rows[places], return_index=True)

    hits = []
    for place in places[np.sort(firsts)[:count]].tolist():
        start, end = index.segments[found.segments[place]].bounds[found.positions[place]].tolist()
        hits.append(
            Hit(int(found.rows[place]), float(scores[place]), float(found.cosines[place]), start, end)
        )
    return hits
