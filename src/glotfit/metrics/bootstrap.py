"""Scores under resampling. A resample is a count for each row, so many are scored in one product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from glotfit.metrics.groups import members

OVERALL = ""  # beside the languages
MOST_RESAMPLES, LEAST_RESAMPLES = 1000, 200
_AFFORDABLE_CELLS = 10**8  # resamples x rows x passes: a few seconds
_BLOCK_CELLS = 1 << 21

Scorer = Callable[[np.ndarray], np.ndarray]  # [resamples, rows] counts to [resamples] scores


@dataclass(frozen=True)
class Measure:
    over: Callable[[np.ndarray], Scorer]  # takes the positions of the rows to score
    pooled: bool = True  # else the overall score is the languages' mean, weighted by rows
    passes: int = 1  # over the rows, in scoring one resample


def of_sums(
    statistics: np.ndarray, score: Callable[[np.ndarray], np.ndarray], pooled: bool = True
) -> Measure:
    """A score of the column sums of `statistics`, [rows, columns]."""

    def over(rows: np.ndarray) -> Scorer:
        own = statistics[rows].astype(np.float64)
        return lambda counts: score(counts @ own)

    return Measure(over, pooled)


def of_ratio(above: Sequence[float] | np.ndarray, below: Sequence[float] | float = 1.0) -> Measure:
    return of_sums(np.column_stack(np.broadcast_arrays(above, below)), lambda sums: sums[:, 0] / sums[:, 1])


def _ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Gives, for each row, the count of rows with a lower value and half of those with its own."""
    order = np.argsort(values, kind="stable")
    lower, upper = (np.searchsorted(values[order], values, side) for side in ("left", "right"))

    def ranks(counts: np.ndarray) -> np.ndarray:
        running = np.pad(counts[:, order].cumsum(1), ((0, 0), (1, 0)))
        return np.asarray((running[:, lower] + running[:, upper]) / 2)

    return ranks


def _mean_where_defined(values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    return np.asarray(np.nansum(values * weights, -1) / (np.isfinite(values) * weights).sum(-1))


def macro_f1(chosen: np.ndarray, truth: np.ndarray) -> Measure:
    def score(sums: np.ndarray) -> np.ndarray:
        right, given, wanted = np.split(sums, 3, axis=1)
        return _mean_where_defined(2 * right / (given + wanted))

    return of_sums(np.hstack([chosen & truth, chosen, truth]), score)


def roc_auc(chances: np.ndarray, truth: np.ndarray) -> Measure:
    """The mean over the columns that have rows of both kinds."""

    def over(rows: np.ndarray) -> Scorer:
        labels = [(_ranker(said), true) for said, true in zip(chances[rows].T, truth[rows].T, strict=True)]

        def score(counts: np.ndarray) -> np.ndarray:
            areas = [
                (ranks(counts * ~true) * counts) @ true / ((counts @ true) * (counts @ ~true))
                for ranks, true in labels
            ]
            return _mean_where_defined(np.column_stack(areas))

        return score

    return Measure(over, passes=truth.shape[1])


def spearman(first: np.ndarray, second: np.ndarray) -> Measure:
    def over(rows: np.ndarray) -> Scorer:
        rankers = _ranker(first[rows]), _ranker(second[rows])

        def score(counts: np.ndarray) -> np.ndarray:
            a, b = (ranks(counts) - counts.sum(1, keepdims=True) / 2 for ranks in rankers)
            return np.asarray(
                (counts * a * b).sum(1) / np.sqrt((counts * a * a).sum(1) * (counts * b * b).sum(1))
            )

        return score

    return Measure(over)


def _counts(groups: dict[str, np.ndarray], rows: int, passes: int) -> Iterator[np.ndarray]:
    """First the rows as they are, then resamples within each language, always in one order."""
    yield np.ones((1, rows))
    random, count = np.random.default_rng(0), max(1, min(100, _BLOCK_CELLS // rows))
    for _ in range(0, min(MOST_RESAMPLES, max(LEAST_RESAMPLES, _AFFORDABLE_CELLS // (rows * passes))), count):
        drawn = np.hstack([own[random.integers(len(own), size=(count, len(own)))] for own in groups.values()])
        cells = (drawn + np.arange(count)[:, None] * rows).ravel()
        yield np.bincount(cells, minlength=count * rows).reshape(count, rows).astype(np.float64)


def resampled(measure: Measure, langs: Sequence[str]) -> dict[str, np.ndarray]:
    """For OVERALL and each language: the score itself, and then each resample's. Undefined is NaN."""
    groups = members(langs)
    scorers = {lang: measure.over(rows) for lang, rows in groups.items()}
    pooled = measure.over(np.arange(len(langs))) if measure.pooled and len(groups) > 1 else None
    sizes, blocks = np.array([len(rows) for rows in groups.values()]), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for counts in _counts(groups, len(langs), measure.passes):
            own = np.column_stack([scorers[lang](counts[:, rows]) for lang, rows in groups.items()])
            blocks.append(
                np.column_stack([pooled(counts) if pooled else _mean_where_defined(own, sizes), own])
            )
    return dict(zip([OVERALL, *groups], np.concatenate(blocks).T, strict=True))


def interval(scores: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of the resamples in what `resampled` gives."""
    defined = scores[1:][np.isfinite(scores[1:])]
    if not np.isfinite(scores[0]) or not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
