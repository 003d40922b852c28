"""Pairs between two collections, by the ratio margin of Artetxe and Schwenk (2019).

A cosine is divided by the mean cosine of both texts with their nearest neighbours. So a text that is
near to everything does not attract pairs, and one threshold serves long and short texts.
"""

from typing import NamedTuple

import numpy as np

from glotfit.vectors.neighbors import Neighbors

NEIGHBORS = 4
# Below this mean cosine, a text has no neighbours to speak of, and the ratio would explode.
_LEAST_MEAN_COSINE = 0.05


class Match(NamedTuple):
    source: int
    target: int
    margin: float


def matches(forward: Neighbors, backward: Neighbors, threshold: float) -> list[Match]:
    """The pairs with at least this margin, the best first. No text is in two of them.

    `forward` has each source's nearest targets, and `backward` each target's nearest sources.
    """
    source_means = forward.cosines.mean(1)
    target_means = backward.cosines.mean(1)
    best_targets, forward_margins = _best(forward, source_means, target_means)
    best_sources, backward_margins = _best(backward, target_means, source_means)
    sources = np.concatenate([np.arange(len(best_targets)), best_sources])
    targets = np.concatenate([best_targets, np.arange(len(best_sources))])
    margins = np.concatenate([forward_margins, backward_margins])

    passing = np.flatnonzero(margins >= threshold)
    kept = passing[one_to_one(sources[passing], targets[passing], margins[passing])]
    return list(map(Match, sources[kept].tolist(), targets[kept].tolist(), margins[kept].tolist()))


def one_to_one(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The positions of the pairs whose texts are in no better pair that is kept, the best first."""
    order = np.argsort(-scores, kind="stable")
    kept = []
    paired_sources = set()
    paired_targets = set()
    for pair, source, target in zip(
        *(array.tolist() for array in (order, sources[order], targets[order])), strict=True
    ):
        if source not in paired_sources and target not in paired_targets:
            kept.append(pair)
            paired_sources.add(source)
            paired_targets.add(target)
    return np.array(kept, np.int64)


def ratios(cosines: np.ndarray, source_means: np.ndarray, target_means: np.ndarray) -> np.ndarray:
    """The margins of pairs, from their cosines and their texts' mean cosines with their neighbours."""
    return np.asarray(cosines / ((source_means + target_means) / 2).clip(min=_LEAST_MEAN_COSINE))


def _best(found: Neighbors, own_means: np.ndarray, other_means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's neighbour with the highest margin, and that margin."""
    margins = ratios(found.cosines, own_means[:, None], other_means[found.positions])
    rows = np.arange(len(margins))
    best = margins.argmax(1)
    return found.positions[rows, best], margins[rows, best]
