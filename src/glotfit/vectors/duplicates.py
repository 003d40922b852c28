"""Groups of near-duplicates. Each text repeats the first of its group itself, so there are no chains.

Two texts are near if they stand out: their distance is a small part of that to their other neighbours. Such a
ratio depends neither on the model nor on how alike all the texts are. It is taken twice. By letters it finds
copies with typos or with a word more, which a model may read as another text. By the model's vectors it finds
other wordings and translations.

Around a text, the number of others within a distance grows as a power of that distance (Levina and Bickel,
2004). Its farther neighbours give that power, and so how many would come as near as a duplicate by chance.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from glotfit.data.rows.tally import numbered
from glotfit.vectors import spelling, wording
from glotfit.vectors.forest import nearest_others
from glotfit.vectors.neighbors import Neighbors, fixed_positions
from glotfit.vectors.wording import Change

NEIGHBORS = 16

# These were chosen on copies planted among CLINC150's queries, and on XQuAD's questions in two languages.
# The data chooses a ratio between two bounds.
_LETTER_RATIOS = np.linspace(0.2, 0.5, 16)
_VECTOR_RATIOS = np.linspace(0.02, 0.4, 20)
# Among unlike texts, two on one topic stand out too. So the distances themselves have limits:
_MOST_LETTER_DISTANCE = 0.25
# and, as a share of the model's distance between a text and gibberish,
_MOST_VECTOR_DISTANCE = 0.15
_MOST_DISTANCE_OF_PARTS = 0.1
# A text whose neighbours all have nearly its letters is one of many copies, and is judged as if it had none.
_CROWD_DISTANCE = 0.2
_LONE_DISTANCE = 0.8
# A power from so few neighbours is rough. By letters it varies less from text to text than it seems to.
_LETTER_SHRINKAGE = 0.5
# Joining two texts wrongly loses one, which is worse than keeping a duplicate.
_MOST_CHANCE = 1 / 3

_LEAST_TEXTS_TO_ESTIMATE = 50
_SAMPLE_TEXTS = 20_000
_GIBBERISH_CHARACTERS = 60
_ROUNDING = 1e-6  # equal vectors must pass a threshold of 1

# Gives [texts, width] unit vectors.
Embed = Callable[[list[str]], np.ndarray]
# Which of some later texts repeat a text.
Repeat = Callable[[int, np.ndarray], np.ndarray]


class Groups(NamedTuple):
    """`firsts` has for each text the position of the first of its group."""

    firsts: np.ndarray
    # The share of the texts that repeat another which chance does not explain. None if there is no telling.
    precision: float | None


def at_cosine(texts: Sequence[str], vectors: np.ndarray, threshold: float) -> Groups:
    """A text repeats another if they have the same numbers and at least this cosine."""
    threshold -= _ROUNDING
    kinds = _kinds(texts)
    near = _Neighborhoods(nearest_others(vectors, NEIGHBORS, kinds))
    links = np.hstack([near.links[:, near.distances <= 1 - threshold], _links_of_equals(vectors, kinds)])
    firsts = _stars(len(texts), links, lambda first, others: vectors[others] @ vectors[first] >= threshold)
    return Groups(firsts, near.precision_within(1 - threshold))


def from_data(texts: Sequence[str], vectors: np.ndarray, embed: Embed) -> Groups:
    """With thresholds that the texts themselves give."""
    # Texts that differ only in case, spacing and punctuation are one from here on.
    spellings = [" ".join(wording.words(text)) for text in texts]
    kinds = _kinds(texts)
    keys = numbered(list(zip(spellings, kinds.tolist(), strict=True)), {})
    _, distinct, same = np.unique(keys, return_index=True, return_inverse=True)
    spellings = [spellings[position] for position in distinct]
    kinds = kinds[distinct]

    copies = _Copies(spellings, kinds)
    rewordings = _Rewordings(
        [texts[position] for position in distinct], spellings, vectors[distinct], kinds, embed
    )

    def repeat(first: int, others: np.ndarray) -> np.ndarray:
        return np.asarray(copies.repeat(first, others) | rewordings.repeat(first, others))

    firsts = _stars(len(distinct), np.hstack([copies.links, rewordings.links]), repeat)
    if copies.precision is None or rewordings.precision is None:
        return Groups(distinct[firsts][same], None)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    reworded = sum(
        (first, text) in rewordings.pairs for first, text in zip(firsts[repeats], repeats, strict=True)
    )
    wrong = reworded * (1 - rewordings.precision) + (len(repeats) - reworded) * (1 - copies.precision)
    return Groups(distinct[firsts][same], 1 - wrong / max(len(repeats) + len(texts) - len(distinct), 1))


def _kinds(texts: Sequence[str]) -> np.ndarray:
    """Equal for texts with the same numbers. No others are compared."""
    return np.array(numbered([wording.numbers(text) for text in texts], {}), np.int64)


def _links_of_equals(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """[2, links] along each run of equal vectors, whose ties may leave their neighbours in islands."""
    sums = vectors.sum(1)
    order = np.lexsort((sums, kinds))
    is_equal = (np.diff(sums[order]) == 0) & (np.diff(kinds[order]) == 0)
    return np.stack([order[:-1], order[1:]])[:, is_equal]


def _stars(count: int, links: np.ndarray, repeat: Repeat) -> np.ndarray:
    """For each text, the earliest one that it repeats and that repeats no other, or else itself.

    A group may have more texts than a text has links. So the links are followed from member to member,
    but whatever they reach is tested against the first text.
    """
    ends = np.hstack([links, links[::-1]])
    graph = csr_array(coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count)))
    linked = np.split(graph.indices, graph.indptr[1:-1])
    firsts = np.arange(count)
    tested_against = np.full(count, -1)
    for first in np.unique(links).tolist():
        members = [first] if firsts[first] == first else []
        while members:
            reached = np.unique(np.concatenate([linked[member] for member in members]))
            is_open = (reached > first) & (firsts[reached] == reached) & (tested_against[reached] != first)
            reached = reached[is_open]
            tested_against[reached] = first
            members = reached[repeat(first, reached)].tolist()
            firsts[members] = first
    return firsts


class _Neighborhoods:
    """The pairs of neighbours, and what chance would give."""

    def __init__(self, found: Neighbors, crowd_distance: float = 0, shrinkage: float = 0) -> None:
        """`shrinkage` draws each text's power so far towards the usual one."""
        distances = (1 - found.cosines).clip(_ROUNDING)  # [texts, neighbours]
        is_full = np.isfinite(distances[:, -1]) & (distances[:, -1] > crowd_distance)
        # How far each text's neighbours reach.
        self.reaches = np.where(is_full, distances[:, -1], _LONE_DISTANCE)

        texts, ranks = np.nonzero(np.isfinite(distances))
        others = found.positions[texts, ranks]
        keys = np.minimum(texts, others) * len(distances) + np.maximum(texts, others)
        keys, places = np.unique(keys, return_index=True)
        self.links = np.stack(np.divmod(keys, len(distances)))  # [2, pairs], the earlier text first
        self.distances = distances[texts[places], ranks[places]]
        self.ratios = self.ratios_of(self.links[0], self.links[1], self.distances)

        self._is_measured = is_full[self.links].all(0)
        self._full_count = int(is_full.sum())
        sample = distances[is_full][fixed_positions(self._full_count, _SAMPLE_TEXTS)]
        self._sample_reaches = sample[:, -1]
        # The nearest ones may be duplicates, so they have no say.
        ranks = np.arange(NEIGHBORS // 4, NEIGHBORS // 2 + 2)
        growth = np.log(sample[:, -1:] / sample[:, ranks - 1]).sum(1)
        powers = np.log(NEIGHBORS / ranks).sum() / growth.clip(_ROUNDING)
        usual = np.median(powers) if len(powers) else 1
        self._powers = powers ** (1 - shrinkage) * usual**shrinkage

    def ratios_of(self, first: np.ndarray | int, second: np.ndarray, distances: np.ndarray) -> np.ndarray:
        return np.asarray(distances / np.sqrt(self.reaches[first] * self.reaches[second]))

    def best_ratio(self, ratios: np.ndarray) -> tuple[float, float | None]:
        """The one beyond which too many further pairs are there by chance, and the precision up to it."""
        if self._full_count < _LEAST_TEXTS_TO_ESTIMATE:
            return float(ratios[-1]), None
        counts = np.searchsorted(np.sort(self.ratios[self._is_measured]), ratios, side="right")
        by_chance = np.array([self._by_chance(ratio) for ratio in ratios])
        best = np.argmax(counts - by_chance / _MOST_CHANCE)
        return float(ratios[best]), _precision(counts[best], by_chance[best])

    def precision_within(self, distance: float) -> float | None:
        if self._full_count < _LEAST_TEXTS_TO_ESTIMATE:
            return None
        by_chance = self._by_chance((distance / self._sample_reaches).clip(max=1))
        return _precision((self.distances[self._is_measured] <= distance).sum(), by_chance)

    def _by_chance(self, ratios: np.ndarray | float) -> float:
        """How many pairs to expect within these parts of the texts' reaches, if there were no duplicates."""
        return float(np.mean(ratios**self._powers)) * self._full_count * NEIGHBORS / 2


def _precision(count: int, by_chance: float) -> float:
    return max(1 - by_chance / count, 0) if count else 1


class _Copies:
    """Texts that share most of their letters, and in which no word was replaced."""

    def __init__(self, spellings: list[str], kinds: np.ndarray) -> None:
        self._spellings = spellings
        self._sketches = spelling.sketches(spellings)
        found = nearest_others(self._sketches, NEIGHBORS, kinds)
        self._near = _Neighborhoods(found, _CROWD_DISTANCE, _LETTER_SHRINKAGE)
        self._most_ratio, self.precision = self._near.best_ratio(_LETTER_RATIOS)
        self.links = self._near.links[:, self._are_near(self._near.distances, self._near.ratios)]

    def repeat(self, first: int, others: np.ndarray) -> np.ndarray:
        distances = 1 - self._sketches[others] @ self._sketches[first]
        passes = self._are_near(distances, self._near.ratios_of(first, others, distances))
        words = self._spellings[first].split()
        passes[passes] = [
            wording.change(words, self._spellings[other].split()) is Change.SLIGHT for other in others[passes]
        ]
        return passes

    def _are_near(self, distances: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        return (distances <= _MOST_LETTER_DISTANCE) & (ratios <= self._most_ratio)


class _Rewordings:
    """Texts in other words that the model reads as the same."""

    def __init__(
        self, texts: list[str], spellings: list[str], vectors: np.ndarray, kinds: np.ndarray, embed: Embed
    ) -> None:
        near = _Neighborhoods(nearest_others(vectors, NEIGHBORS, kinds))
        most_ratio, self.precision = near.best_ratio(_VECTOR_RATIOS)
        is_near = near.ratios <= most_ratio
        distance_of = dict(
            zip(map(tuple, near.links.T[is_near].tolist()), near.distances[is_near], strict=True)
        )

        parts: dict[tuple[int, ...], list[str]] = {}
        for pair in list(distance_of):
            first, second = (spellings[text].split() for text in pair)
            if wording.change(first, second) is not Change.REWORDED:
                del distance_of[pair]
                continue
            # A long text hardly moves if a word or a sentence in it is replaced, so that part is read alone.
            if wording.share_words(first, second):
                parts[pair] = [" ".join(words) for words in wording.differing_parts(first, second)]

        # A model that cannot read a script puts all its texts close together, and gibberish among them.
        nonsense = {
            second: wording.gibberish(texts[second][:_GIBBERISH_CHARACTERS]) for _, second in distance_of
        }
        asked = list(dict.fromkeys([*nonsense.values(), *(part for own in parts.values() for part in own)]))
        vector_of = dict(zip(asked, embed(asked), strict=True)) if asked else {}

        self.pairs = set()
        for pair, distance in distance_of.items():
            far = 1 - vectors[pair[1]] @ vector_of[nonsense[pair[1]]]
            of_parts = 1 - vector_of[parts[pair][0]] @ vector_of[parts[pair][1]] if pair in parts else 0
            if distance < _MOST_VECTOR_DISTANCE * far and of_parts < _MOST_DISTANCE_OF_PARTS * far:
                self.pairs.add(pair)
        self.links = np.array(sorted(self.pairs), np.int64).reshape(-1, 2).T

    def repeat(self, first: int, others: np.ndarray) -> np.ndarray:
        return np.array([(first, other) in self.pairs for other in others.tolist()], bool)
