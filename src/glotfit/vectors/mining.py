"""The translations between two collections, down to a precision that is estimated from the texts themselves.

A pair scores by how much nearer its texts are to each other than to their other neighbours. That is a ratio
of distances, so it does not depend on the range of a model's cosines.

The estimate is by decoys, as in a target-decoy search (Elias and Gygi, 2007). Each collection is matched with
itself, where no text has a translation. Those pairs show how high texts score that are merely alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from glotfit.vectors import margin
from glotfit.vectors.forest import without_selves
from glotfit.vectors.neighbors import Neighbors

# A smaller collection gives no decoys.
LEAST_TEXTS = 10
# Without decoys, a pair must be half as far apart as its texts are from their neighbours.
_FIXED_SCORE = np.log(2)

# The next three were chosen on XQuAD's questions, STSb, xSID and Multi30k.
# This share of a usual neighbour's distance is added to all distances, so that no ratio explodes.
_DISTANCE_FLOOR = 0.1
_LENGTH_WEIGHT = 0.5
# Near-copies in one language come nearer than any translation. Decoys keep this share of its distance.
_LANGUAGE_GAP = 0.5

_SUREST_PAIRS = 20  # they show that distance
_TAIL_SHARE = 0.1
_LEAST_TAIL = 5
_SMOOTHED_PAIRS = 25
# True pairs are counted above this share of the decoys. Lower down, an error in the count would feed itself.
_HIGH_QUANTILE = 0.8
_ROUNDS = 10


class Side(NamedTuple):
    """One collection. `within` has a neighbour more than `across`, as each text finds itself."""

    texts: Sequence[str]
    across: Neighbors
    within: Neighbors


class Mined(NamedTuple):
    matches: list[margin.Match]
    # The expected share of true pairs among them. None if there are too few texts to tell, or no matches.
    precision: float | None


class _Pairs(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    cosines: np.ndarray
    scores: np.ndarray


def at_precision(source: Side, target: Side, least_precision: float) -> Mined:
    """The pairs that keep this expected precision, the highest margin first."""
    pairs = _matched(source.across, target.across, _lengths(source), _lengths(target))
    wrong = _expected_wrong(pairs, source, target)
    if wrong is None:
        return Mined(_with_margins(pairs, source, target, np.flatnonzero(pairs.scores >= _FIXED_SCORE)), None)

    counts = np.arange(1, len(wrong) + 1)
    allowed = np.flatnonzero(wrong <= (1 - least_precision) * counts)
    if not len(allowed):
        return Mined([], None)
    # Where the true pairs run out first, wrong ones must not fill the rest of the allowance.
    most_chance = max(0.5, 1 - least_precision)  # of a further pair, to be wrong
    last = allowed[np.argmax((counts - wrong / most_chance)[allowed])]
    return Mined(_with_margins(pairs, source, target, np.arange(last + 1)), 1 - wrong[last] / (last + 1))


def at_margin(source: Side, target: Side, threshold: float) -> Mined:
    """The pairs with at least this margin, the highest first."""
    matches = margin.matches(source.across, target.across, threshold)
    pairs = _matched(source.across, target.across, _lengths(source), _lengths(target))
    wrong = _expected_wrong(pairs, source, target)
    if wrong is None or not matches:
        return Mined(matches, None)
    chances = 1 - uniform_filter1d(np.diff(wrong, prepend=0), _SMOOTHED_PAIRS).clip(0, 1)
    # A match that is not among these pairs has lost to a better one.
    chance_of = dict(
        zip(zip(pairs.sources.tolist(), pairs.targets.tolist(), strict=True), chances, strict=True)
    )
    return Mined(matches, float(np.mean([chance_of.get(match[:2], 0) for match in matches])))


def _lengths(side: Side) -> np.ndarray:
    """The logarithm of each text's length, relative to the others of its collection."""
    lengths = np.log([len(text) + 3 for text in side.texts])
    return np.asarray(lengths - np.median(lengths))


def _matched(
    forward: Neighbors,
    backward: Neighbors,
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    gap: float = 0,
) -> _Pairs:
    """Each text with at most one of its neighbours, the best pair first. No distance is below `gap`."""
    source_count, target_count = len(source_lengths), len(target_lengths)
    sources = np.append(np.arange(source_count).repeat(forward.positions.shape[1]), backward.positions)
    targets = np.append(forward.positions, np.arange(target_count).repeat(backward.positions.shape[1]))
    cosines = np.append(forward.cosines, backward.cosines)

    # Neighbours in the larger collection are nearer, as are those of the decoys.
    share = target_count**2 / (source_count**2 + target_count**2)
    around = 1 - share * forward.cosines.mean(1)[sources] - (1 - share) * backward.cosines.mean(1)[targets]
    floor = _DISTANCE_FLOOR * np.median(around) + 1e-5
    scores = np.log((np.hypot(around, gap) + floor) / (np.hypot(1 - cosines, gap) + floor))
    scores -= _LENGTH_WEIGHT * np.square(source_lengths[sources] - target_lengths[targets]).clip(max=1)

    kept = margin.one_to_one(sources, targets, scores)
    return _Pairs(sources[kept], targets[kept], cosines[kept], scores[kept])


def _expected_wrong(pairs: _Pairs, source: Side, target: Side) -> np.ndarray | None:
    """For each pair, how many wrong ones to expect down to it."""
    sides = [side for side in (source, target) if len(side.texts) >= LEAST_TEXTS]
    if not sides:
        return None
    gap = _LANGUAGE_GAP * float(np.median(1 - pairs.cosines[:_SUREST_PAIRS]))
    decoys = np.sort(np.concatenate([_decoy_scores(side, gap) for side in sides]))
    sizes = np.array([len(source.texts), len(target.texts)])
    without_partners = (
        _count_above(decoys, pairs.scores) * sizes.min() / sum(len(side.texts) for side in sides)
    )

    # A wrong pair needs two texts that have no partner, so the more true pairs, the fewer wrong ones.
    counts = np.arange(1, len(pairs.scores) + 1)
    is_high = pairs.scores > np.quantile(decoys, _HIGH_QUANTILE)
    wrong = without_partners
    for _ in range(_ROUNDS):
        true = (counts - wrong)[is_high].max(initial=0)
        wrong = without_partners * np.prod(1 - true / sizes)
    return np.asarray(wrong)


def _decoy_scores(side: Side, gap: float) -> np.ndarray:
    found = without_selves(side.within)
    lengths = _lengths(side)
    return _matched(found, found, lengths, lengths, gap).scores


def _count_above(decoys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How many of the sorted decoys reach each score. An exponential stands for the highest few."""
    tail = decoys[-max(_LEAST_TAIL, int(_TAIL_SHARE * len(decoys))) :]
    scale = max(tail.mean() - tail[0], 1e-6)
    smooth = len(tail) * np.exp(-(scores - tail[0]).clip(0) / scale)
    return np.where(scores > tail[0], smooth, len(decoys) - np.searchsorted(decoys, scores))


def _with_margins(pairs: _Pairs, source: Side, target: Side, kept: np.ndarray) -> list[margin.Match]:
    sources, targets = pairs.sources[kept], pairs.targets[kept]
    means = source.across.cosines[sources].mean(1), target.across.cosines[targets].mean(1)
    margins = margin.ratios(pairs.cosines[kept], *means)
    matches = map(margin.Match, sources.tolist(), targets.tolist(), margins.tolist())
    return sorted(matches, key=lambda match: -match.margin)
