"""Scores under resampling. A resample is a count for each row, so many are scored in one product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from glotfit.metrics.groups import members
from glotfit.metrics.ranks import RocAuc, Spearman, mean_where_defined

OVERALL = ""  # the key of all rows, beside the languages
MOST_RESAMPLES = 1000
LEAST_RESAMPLES = 200
_AFFORDABLE_CELLS = 10**8  # resamples x rows x passes: a few seconds
_COUNTS_AT_ONCE = 1 << 21

Scorer = Callable[[np.ndarray], np.ndarray]  # [resamples, rows] counts to [resamples] scores


@dataclass(frozen=True)
class Measure:
    """A score as a function of stored rows, which gives it intervals and lets `compare` use it."""

    over: Callable[[np.ndarray], Scorer]  # takes the positions of the rows to score
    pooled: bool = True  # if not, the overall score is the languages' mean, weighted by rows
    passes: int = 1  # over the rows, in scoring one resample


def of_sums(
    statistics: np.ndarray, score: Callable[[np.ndarray], np.ndarray], pooled: bool = True
) -> Measure:
    """A score of the column sums of `statistics`, [rows, columns]."""

    def over(rows: np.ndarray) -> Scorer:
        selected = statistics[rows].astype(np.float64)
        return lambda counts: score(counts @ selected)

    return Measure(over, pooled)


def of_ratio(numerators: Sequence[float] | np.ndarray, denominators: Sequence[float] | np.ndarray) -> Measure:
    """The sum of the rows' numerators over the sum of their denominators."""
    return of_sums(np.column_stack([numerators, denominators]), lambda sums: sums[:, 0] / sums[:, 1])


def of_mean(values: Sequence[float] | np.ndarray) -> Measure:
    """The mean of one value for each row."""
    return of_ratio(values, np.ones(len(values)))


def macro_f1(chosen: np.ndarray, truth: np.ndarray) -> Measure:
    """The mean F1 over the labels that are chosen or true in any row. Both arrays are [rows, labels]."""
    from scipy import sparse

    def over(rows: np.ndarray) -> Scorer:
        occurs = (chosen[rows] | truth[rows]).any(0)
        # Sparse, as a row has few of what may be thousands of labels.
        is_chosen = sparse.csr_array(chosen[rows][:, occurs]).astype(np.float64)
        is_true = sparse.csr_array(truth[rows][:, occurs]).astype(np.float64)
        right = is_chosen * is_true
        involved = is_chosen + is_true
        return lambda counts: mean_where_defined(2 * (counts @ right) / (counts @ involved))

    return Measure(over)


def roc_auc(probabilities: np.ndarray, truth: np.ndarray) -> Measure:
    """The mean ROC AUC over the labels that have rows of both kinds. Both arrays are [rows, labels]."""
    return Measure(lambda rows: RocAuc(probabilities, truth, rows), passes=truth.shape[1])


def spearman(first: np.ndarray, second: np.ndarray) -> Measure:
    """The correlation of the ranks of two values of each row."""
    return Measure(lambda rows: Spearman(first[rows], second[rows]))


def _counts(groups: dict[str, np.ndarray], rows: int, passes: int) -> Iterator[np.ndarray]:
    """First the rows as they are, then blocks of resamples within each language, always in one order."""
    yield np.ones((1, rows))
    random = np.random.default_rng(0)
    resamples = int(np.clip(_AFFORDABLE_CELLS // (rows * passes), LEAST_RESAMPLES, MOST_RESAMPLES))
    at_once = int(np.clip(_COUNTS_AT_ONCE // rows, 1, 100))
    for _ in range(0, resamples, at_once):
        drawn = [group[random.integers(len(group), size=(at_once, len(group)))] for group in groups.values()]
        cells = np.hstack(drawn) + np.arange(at_once)[:, None] * rows
        counts = np.bincount(cells.ravel(), minlength=at_once * rows)
        yield counts.reshape(at_once, rows).astype(np.float64)


def resampled(measure: Measure, langs: Sequence[str]) -> dict[str, np.ndarray]:
    """For OVERALL and each language: the score itself, and then each resample's. Undefined is NaN."""
    groups = members(langs)
    sizes = np.array([len(rows) for rows in groups.values()])
    scorers = {lang: measure.over(rows) for lang, rows in groups.items()}
    pooled_scorer = None
    if measure.pooled and len(groups) > 1:
        pooled_scorer = measure.over(np.arange(len(langs)))

    blocks = []  # each [resamples, 1 + languages]
    with np.errstate(divide="ignore", invalid="ignore"):
        for counts in _counts(groups, len(langs), measure.passes):
            by_lang = np.column_stack([scorers[lang](counts[:, rows]) for lang, rows in groups.items()])
            overall = pooled_scorer(counts) if pooled_scorer else mean_where_defined(by_lang, sizes)
            blocks.append(np.column_stack([overall, by_lang]))
    return dict(zip([OVERALL, *groups], np.concatenate(blocks).T, strict=True))


def interval(scores: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of the resamples in what `resampled` gives."""
    resamples = scores[1:][np.isfinite(scores[1:])]
    if not np.isfinite(scores[0]) or not len(resamples):
        return None
    low, high = np.percentile(resamples, [2.5, 97.5])
    return float(low), float(high)
