"""Groups of translations among texts in several languages, by an encoder's vectors.

One language after another is matched with the groups that the others form. A group takes one text of each
language, so no chain can swallow the data, and only texts with its own label.

A match must be clear, unless a language's matches show that it is parallel. Then its other texts are likely
to be translations too, which the encoder reads badly, and are shared out among the groups that lack them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, product

import numpy as np
from scipy.sparse import csr_array

from glotfit.metrics.geometry import unit
from glotfit.vectors import margin, spelling
from glotfit.vectors.neighbors import Neighbors, exact_search, fixed_positions

# The cosines are of whitened vectors, among which unrelated texts lie near 0 whatever the encoder.
CLEAR_COSINE = 0.55
SURE_COSINE = 0.7
LEAST_MARGIN = 1.15
# The lengths of translations go together, and those of texts that only share a topic do not.
PARALLEL_CORRELATION = 0.75

_LEAST_DEVIATIONS = 5  # above the cosine of unrelated texts, which in few dimensions varies widely
_SHRINKAGE = 10  # whitening takes full effect with this many texts for each dimension
_LEAST_TEXTS_TO_CENTRE = 10
_LEAST_PAIRS_TO_CORRELATE = 8

# Judging a sample
_LEAST_SURE_PAIRS = 5
_BEST_PAIRS = 20
_MOST_OVERLAP_ACROSS_LANGUAGES = 0.1

# Matching all texts
_SWEEPS = 2
_MOST_INCOMPLETE_SHARE = 0.2
_MOST_ASSIGNED = 2000  # an assignment takes time with the cube of this
_LEAST_PROGRESS = 0.2  # the share of the texts that a round must match for another to follow
_LEARNING_ROUNDS = 8
_LENGTH_VARIANCE = 0.02  # of the logarithm of a translation's length, around its original's
_IMPOSSIBLE = -1e6

# Gives so many nearest vectors of each query.
Search = Callable[[np.ndarray, np.ndarray, int], Neighbors]


@dataclass(frozen=True)
class Texts:
    """Each array has an entry for each text. Equal numbers stand for the same language, label or split."""

    beginnings: list[str]
    lengths: np.ndarray
    vectors: np.ndarray
    languages: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    languages_are_guessed: bool = False


def has_translations(texts: Texts) -> bool:
    """Whether a sample has enough pairs of translations for a search of all texts to be worth its time."""
    vectors = _whitened(texts.vectors, texts.languages)
    nearest = {}
    for members in _by_language(texts):
        others = np.flatnonzero(texts.languages != texts.languages[members[0]])
        found = exact_search(vectors[members], vectors[others], 1)
        neighbors = others[found.positions[:, 0]]
        for one, other, cosine in zip(members, neighbors, found.cosines[:, 0], strict=True):
            if texts.labels[one] == texts.labels[other]:
                nearest[min(one, other), max(one, other)] = cosine
    sure_cosine = _above_chance(SURE_COSINE, vectors)
    least_sure = _LEAST_SURE_PAIRS
    pairs = sorted(nearest, key=nearest.__getitem__, reverse=True)
    if texts.languages_are_guessed:
        # They may be topics of one language, whose paraphrases share words as translations do not.
        least_sure = max(least_sure, sum(nearest[pair] >= sure_cosine for pair in pairs) // 4)
        overlaps = (spelling.overlap(texts.beginnings[one], texts.beginnings[other]) for one, other in pairs)
        pairs = list(compress(pairs, (share <= _MOST_OVERLAP_ACROSS_LANGUAGES for share in overlaps)))
    if sum(nearest[pair] >= sure_cosine for pair in pairs) >= least_sure:
        return True
    best = np.array(pairs[:_BEST_PAIRS], int).reshape(-1, 2)
    return _lengths_agree(*_relative_lengths(texts)[best.T])


def translation_groups(texts: Texts, search: Search) -> tuple[np.ndarray, np.ndarray]:
    """For each text, a number that is equal for translations, and whether it may belong to another group.

    There must be two languages or more.
    """
    matcher = _Matcher(texts, search)
    languages = _by_language(texts)
    for count, members in enumerate(languages[1:], 1):
        matcher.match(members, np.concatenate(languages[:count]), completes=False)
    # The mean of a group says more than one text, so each language is matched again, with all the others.
    for _ in range(_SWEEPS):
        matcher.join_halves()
        for members in languages:
            others = np.flatnonzero(texts.languages != texts.languages[members[0]])
            matcher.match(members, others, completes=True)
    for _ in range(_SWEEPS):
        matcher.join_halves()
    return matcher.groups, matcher.is_unsure | _is_incomplete(matcher.groups, texts.splits)


def _is_incomplete(groups: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Where nearly all groups of a split have one size, a smaller one has probably lost a text."""
    is_incomplete = np.zeros(len(groups), bool)
    for split in np.unique(splits):
        own = groups[splits == split]
        sizes = np.bincount(own)[own]
        is_smaller = sizes < np.median(sizes)
        is_incomplete[splits == split] = is_smaller & (is_smaller.mean() <= _MOST_INCOMPLETE_SHARE)
    return is_incomplete


def _by_language(texts: Texts) -> list[np.ndarray]:
    """The positions of each language's texts, the commonest language first."""
    positions = [np.flatnonzero(texts.languages == language) for language in np.unique(texts.languages)]
    return sorted(positions, key=len, reverse=True)


def _above_chance(cosine: float, vectors: np.ndarray) -> float:
    return max(cosine, _LEAST_DEVIATIONS / math.sqrt(vectors.shape[1]))


def _relative_lengths(texts: Texts) -> np.ndarray:
    return _centred(np.log1p(texts.lengths), texts.languages)


def _lengths_agree(first: np.ndarray, second: np.ndarray) -> bool:
    if len(first) < _LEAST_PAIRS_TO_CORRELATE or not (np.ptp(first) and np.ptp(second)):
        return False
    return bool(np.corrcoef(first, second)[0, 1] >= PARALLEL_CORRELATION)


def _whitened(vectors: np.ndarray, languages: np.ndarray) -> np.ndarray:
    """Without what a language's texts share, and with the directions of broad topics damped."""
    vectors = _centred(unit(vectors), languages)
    variances, directions = np.linalg.eigh(vectors.T @ vectors)
    # Among few texts, the main directions are those of single groups, so there they are damped less.
    floor = variances.mean() * (1 + _SHRINKAGE * vectors.shape[1] / len(vectors)) + 1e-6
    return unit(vectors @ (directions / np.sqrt(variances + floor)))


def _centred(values: np.ndarray, languages: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    for language in np.flatnonzero(np.bincount(languages) >= _LEAST_TEXTS_TO_CENTRE):
        centred[languages == language] -= centred[languages == language].mean(0)
    return np.asarray(centred)


@dataclass(frozen=True)
class _Groups:
    """The groups that a language's texts may join."""

    numbers: np.ndarray
    labels: np.ndarray
    splits: np.ndarray  # of each one's first text
    sizes: np.ndarray
    vectors: np.ndarray
    lengths: np.ndarray
    means: csr_array  # [groups, texts]: its product with the texts' values gives each group's mean


class _Matcher:
    def __init__(self, texts: Texts, search: Search) -> None:
        self.groups = np.arange(len(texts.vectors))
        self.is_unsure = np.zeros(len(texts.vectors), bool)
        self._texts = texts
        self._search = search
        self._vectors = _whitened(texts.vectors, texts.languages)
        self._lengths = _relative_lengths(texts)

    def match(self, members: np.ndarray, others: np.ndarray, *, completes: bool) -> None:
        """Take the texts of one language out of their groups, and put them into those of the `others`."""
        self.is_unsure[members] = False
        groups = self._groups_of(others)
        splits = self._texts.splits
        partners = self._matches(members, groups, np.arange(len(groups.numbers)), LEAST_MARGIN)
        # Each two splits are judged apart, as a test file may be new where the training file is parallel.
        for split, other_split in product(np.unique(splits[members]), np.unique(splits[others])):
            is_own = splits[members] == split
            matched = np.flatnonzero(is_own & (partners >= 0) & (groups.splits[partners] == other_split))
            cosines = np.einsum(
                "tw,tw->t", self._vectors[members[matched]], groups.vectors[partners[matched]]
            )
            least_cosine = CLEAR_COSINE if split == other_split else SURE_COSINE
            doubtful = matched[cosines < _above_chance(least_cosine, self._vectors)]
            is_parallel = _lengths_agree(self._lengths[members[doubtful]], groups.lengths[partners[doubtful]])
            if not is_parallel:
                partners[doubtful] = -1
            if not completes or split != other_split:
                continue

            # A text that most other languages have is probably in this one too.
            languages = len(np.unique(self._texts.languages[others[splits[others] == split]]))
            is_open = (groups.splits == split) & (groups.sizes > max(languages / 2, 0 if is_parallel else 1))
            if is_parallel:
                partners[doubtful[is_open[partners[doubtful]]]] = -1  # the assignment decides them better
            is_open[partners[partners >= 0]] = False
            partners[is_own] = self._completed(members[is_own], partners[is_own], groups, is_open)
        new_numbers = self.groups.max() + 1 + np.arange(len(members))
        self.groups[members] = np.where(partners >= 0, groups.numbers[partners], new_numbers)

    def join_halves(self) -> None:
        """Two groups that are clearly each other's nearest, and have no language in common, are one."""
        groups = self._groups_of(np.arange(len(self.groups)))
        found = self._search(groups.vectors, groups.vectors, 2)  # the first is the group itself
        own, nearest = np.arange(len(groups.numbers)), found.positions[:, -1]
        joins = (nearest[nearest] == own) & (nearest < own)
        joins &= groups.sizes[nearest] + groups.sizes > 2  # two lone texts have been judged by their margin
        joins &= found.cosines[:, -1] >= _above_chance(CLEAR_COSINE, self._vectors)
        joins &= (groups.labels[nearest] == groups.labels) & (groups.splits[nearest] == groups.splits)
        # A text that was taken for another language has found its place filled, so guesses do not count.
        if not self._texts.languages_are_guessed:
            positions = np.arange(len(self.groups))
            languages = groups.means @ csr_array(
                (np.ones(len(positions)), (positions, self._texts.languages))
            )
            joins &= (languages * languages[nearest]).sum(1) == 0
        self.groups = np.where(joins, nearest, own)[np.searchsorted(groups.numbers, self.groups)]

    def _groups_of(self, positions: np.ndarray) -> _Groups:
        numbers, firsts, group_of, sizes = np.unique(
            self.groups[positions], return_index=True, return_inverse=True, return_counts=True
        )
        shares = (1 / sizes[group_of]).astype(np.float32)
        means = csr_array((shares, (group_of, positions)), (len(numbers), len(self.groups)))
        labels, splits = self._texts.labels[positions[firsts]], self._texts.splits[positions[firsts]]
        return _Groups(
            numbers, labels, splits, sizes, unit(means @ self._vectors), means @ self._lengths, means
        )

    def _matches(
        self, members: np.ndarray, groups: _Groups, among: np.ndarray, least_margin: float
    ) -> np.ndarray:
        """Each text's group by the ratio margin, or -1."""
        sources, targets = self._vectors[members], groups.vectors[among]
        forward = self._search(sources, targets, margin.NEIGHBORS)
        backward = self._search(targets, sources, margin.NEIGHBORS)
        partners = np.full(len(members), -1)
        sure_cosine = _above_chance(SURE_COSINE, sources)
        for source, target, ratio in margin.matches(forward, backward, threshold=1):
            text, group = members[source], among[target]
            # Among texts of one pattern, even an exact translation has little margin.
            is_sure = (
                self._texts.splits[text] == groups.splits[group]
                and sources[source] @ targets[target] >= sure_cosine
            )
            if self._texts.labels[text] == groups.labels[group] and (ratio >= least_margin or is_sure):
                partners[source] = group
        return partners

    def _completed(
        self, members: np.ndarray, partners: np.ndarray, groups: _Groups, is_open: np.ndarray
    ) -> np.ndarray:
        """The partners, with open groups for the texts that had none."""
        while True:
            rest, among = np.flatnonzero(partners < 0), np.flatnonzero(is_open)
            if not len(rest) or not len(among):
                return partners
            if len(rest) * len(among) <= _MOST_ASSIGNED**2 and len(rest) <= 2 * _MOST_ASSIGNED:
                partners[rest] = self._assigned(members, partners, groups, among)
                return partners
            found = self._matches(members[rest], groups, among, least_margin=1)
            partners[rest] = found
            is_open[found[found >= 0]] = False
            if (found >= 0).mean() < _LEAST_PROGRESS:
                return partners

    def _assigned(
        self, members: np.ndarray, partners: np.ndarray, groups: _Groups, among: np.ndarray
    ) -> np.ndarray:
        """The best one-to-one assignment of the texts without a partner, by vectors, lengths and words.

        What the language's words mean is learned from the matches so far, by kernel ridge regression from
        a text's letters to its group's vector. So it serves a language that the encoder never saw.
        """
        from scipy.optimize import linear_sum_assignment

        matched = np.flatnonzero(partners >= 0)
        known = matched[fixed_positions(len(matched), _MOST_ASSIGNED)]
        rest = members[partners < 0]
        candidates = groups.vectors[among]
        is_possible = self._texts.labels[rest, None] == groups.labels[among]
        # A cosine of unrelated unit vectors has a standard deviation of 1 / sqrt(width).
        scale = np.sqrt(candidates.shape[1])
        scores = scale * self._vectors[rest] @ candidates.T
        scores -= (self._lengths[rest, None] - groups.lengths[among]) ** 2 / (2 * _LENGTH_VARIANCE)
        scores[~is_possible] = _IMPOSSIBLE

        own = np.concatenate([rest, members[known]])
        theirs = np.unique(groups.means[among].indices)
        letters = spelling.letter_vectors([self._texts.beginnings[position] for position in (*own, *theirs)])
        letters, their_letters = letters[: len(own)], groups.means[among][:, theirs] @ letters[len(own) :]
        shared = (letters[: len(rest)] @ their_letters.T).toarray()  # such as names and numbers
        scores += shared / max(shared.std(), 1e-3)

        inverse = np.linalg.inv((letters @ letters.T).toarray() + np.eye(len(own), dtype=np.float32))
        meanings = np.concatenate([self._vectors[rest], groups.vectors[partners[known]]])
        totals = scores
        rows, columns = linear_sum_assignment(totals, maximize=True)
        for _ in range(_LEARNING_ROUNDS):
            meanings[rows] = (meanings[rows] + candidates[columns]) / 2  # by halves, or the rounds oscillate
            # Each text's meaning as the other texts predict it, so that a wrong match cannot confirm itself.
            predicted = (meanings - inverse @ meanings / inverse.diagonal()[:, None])[: len(rest)]
            totals = scores + scale * unit(predicted) @ candidates.T
            rows, columns = linear_sum_assignment(totals, maximize=True)

        rows, columns = rows[is_possible[rows, columns]], columns[is_possible[rows, columns]]
        self.is_unsure[rest[rows]] = (totals.argmax(1)[rows] != columns) | (totals.argmax(0)[columns] != rows)
        found = np.full(len(rest), -1)
        found[rows] = among[columns]
        return found
