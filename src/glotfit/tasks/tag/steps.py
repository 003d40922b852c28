"""The steps of a linear-chain CRF, from one word's tag to the next one's.

Two rules say which are possible. Any tag may be followed by its continuation, as B-PER by I-PER. And unless
the next word is joined to this one, it may have any tag that can begin a text.
"""

from typing import Protocol

import numpy as np

# Up to so many tags, a matrix of all steps is fastest. Beyond, learned steps count from this many tags.
MOST_DENSE_TAGS = 128


class Steps(Protocol):
    """Every array is [tags]."""

    def best(self, scores: np.ndarray, is_joined: bool) -> tuple[np.ndarray, np.ndarray]:
        """For Viterbi: the best score with which each next tag is reached, and from which tag."""

    def forward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        """The summed weight with which each next tag is reached."""

    def backward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        """The summed weight of the next tags that each tag reaches."""


def make_steps(may_begin: np.ndarray, continuations: np.ndarray, learned: np.ndarray | None) -> Steps:
    """`learned` is [tags, tags], from and to. Without it, every possible step scores 0."""
    kind = DenseSteps if len(may_begin) <= MOST_DENSE_TAGS else SparseSteps
    return kind(may_begin, continuations, learned)


class DenseSteps:
    """A word costs the square of the number of tags."""

    def __init__(self, may_begin: np.ndarray, continuations: np.ndarray, learned: np.ndarray | None) -> None:
        continues = continuations[:, None] == np.arange(len(may_begin))
        allowed = (may_begin | continues, continues)  # to a free word, and to a joined one
        self._scores = [np.where(own, 0.0 if learned is None else learned, -np.inf) for own in allowed]
        self._weights = [np.exp(scores) for scores in self._scores]

    def best(self, scores: np.ndarray, is_joined: bool) -> tuple[np.ndarray, np.ndarray]:
        candidates = scores[:, None] + self._scores[is_joined]  # [from, to]
        return candidates.max(0), candidates.argmax(0)

    def forward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        return weights @ self._weights[is_joined]

    def backward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        return self._weights[is_joined] @ weights


class SparseSteps:
    """A word's cost grows with the number of tags, and not with its square.

    That is exact for a transformer. Learned steps are a beam search: the likeliest tags stand for all.
    """

    def __init__(self, may_begin: np.ndarray, continuations: np.ndarray, learned: np.ndarray | None) -> None:
        self._tags = np.arange(len(may_begin))
        self._beginnings = np.flatnonzero(may_begin)
        self._continuations = continuations
        self._continues_only = ~may_begin[continuations]
        self._own_scores = np.zeros(len(may_begin)) if learned is None else learned[self._tags, continuations]
        self._own_weights = np.exp(self._own_scores)
        self._has_learned = learned is not None
        if learned is not None:
            self._scores = np.ascontiguousarray(learned[:, self._beginnings])  # [from, beginnings]
            self._weights = np.exp(self._scores)
            self._weights_back = np.ascontiguousarray(self._weights.T)

    def best(self, scores: np.ndarray, is_joined: bool) -> tuple[np.ndarray, np.ndarray]:
        continued = scores + self._own_scores
        best = np.full(len(scores), -np.inf)
        np.maximum.at(best, self._continuations, continued)
        pointers = np.zeros(len(scores), int)
        winners = np.flatnonzero(continued == best[self._continuations])
        pointers[self._continuations[winners]] = winners
        if is_joined:
            return best, pointers
        if self._has_learned:
            beam = _largest(scores)
            candidates = scores[beam, None] + self._scores[beam]  # [beam, beginnings]
            best[self._beginnings], pointers[self._beginnings] = candidates.max(0), beam[candidates.argmax(0)]
        else:
            best[self._beginnings], pointers[self._beginnings] = scores.max(), scores.argmax()
        return best, pointers

    def forward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        reached = np.bincount(self._continuations, weights * self._own_weights, len(weights))
        if not is_joined:
            reached[self._beginnings] = (
                _product(weights, self._weights) if self._has_learned else weights.sum()
            )
        return reached

    def backward(self, weights: np.ndarray, is_joined: bool) -> np.ndarray:
        continued = weights[self._continuations] * self._own_weights
        if is_joined:
            return continued
        beginning = weights[self._beginnings]
        begun = _product(beginning, self._weights_back) if self._has_learned else beginning.sum()
        return continued * self._continues_only + begun


def _largest(values: np.ndarray) -> np.ndarray:
    count = min(len(values), MOST_DENSE_TAGS)
    return np.argpartition(values, -count)[-count:]


def _product(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`weights @ matrix`, in which the largest weights take on the share of the others."""
    beam = _largest(weights)
    return weights[beam] @ matrix[beam] * (weights.sum() / (weights[beam].sum() or 1))
