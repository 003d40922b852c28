"""Scores under resampling. A resample is a count for each row, so many are scored in one product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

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


def macro_f1(chosen: np.ndarray, truth: np.ndarray, unseen: Any = None) -> Measure:
    """The mean F1 over the labels that are chosen or true in any row. Both arrays are [rows, labels].

    `unseen` is a sparse [rows, further labels] of true labels that the model lacks. Their F1 is 0.
    """
    from scipy import sparse

    def over(rows: np.ndarray) -> Scorer:
        occurs = (chosen[rows] | truth[rows]).any(0)
        # Sparse, as a row has few of what may be thousands of labels.
        is_chosen = sparse.csr_array(chosen[rows][:, occurs]).astype(np.float64)
        is_true = sparse.csr_array(truth[rows][:, occurs]).astype(np.float64)
        if unseen is not None:
            is_true = sparse.hstack([is_true, unseen[rows]], format="csr")
            is_chosen.resize(is_true.shape)
        right = is_chosen * is_true
        involved = is_chosen + is_true
        return lambda counts: mean_where_defined(2 * (counts @ right) / (counts @ involved))

    return Measure(over)


def roc_auc(probabilities: np.ndarray, truth: np.ndarray, unseen: Any = None) -> Measure:
    """The mean ROC AUC over the labels that have rows of both kinds. The arrays are as for `macro_f1`."""
    return Measure(lambda rows: RocAuc(probabilities, truth, rows, unseen), passes=truth.shape[1])


def spearman(first: np.ndarray, second: np.ndarray) -> Measure:
    """The correlation of the ranks of two values of each row."""
    return Measure(lambda rows: Spearman(first[rows], second[rows]))


def _strata(by_lang: dict[str, np.ndarray], groups: np.ndarray) -> list[np.ndarray]:
    """The sets of groups that are resampled apart: each language's, or all as one.

    Translations must be drawn together, and a language's only group would be drawn every time.
    """
    strata = [np.unique(groups[rows]) for rows in by_lang.values()]
    count = groups.max() + 1
    if sum(map(len, strata)) > count or min(map(len, strata)) < 2:
        return [np.arange(count)]
    return strata


def _counts(strata: list[np.ndarray], groups: np.ndarray, passes: int) -> Iterator[np.ndarray]:
    """First the rows as they are, then blocks of resamples, always in one order."""
    rows = len(groups)
    yield np.ones((1, rows))
    random = np.random.default_rng(0)
    resamples = int(np.clip(_AFFORDABLE_CELLS // (rows * passes), LEAST_RESAMPLES, MOST_RESAMPLES))
    at_once = int(np.clip(_COUNTS_AT_ONCE // rows, 1, 100))
    count = groups.max() + 1
    for _ in range(0, resamples, at_once):
        drawn = [stratum[random.integers(len(stratum), size=(at_once, len(stratum)))] for stratum in strata]
        cells = np.hstack(drawn) + np.arange(at_once)[:, None] * count
        by_group = np.bincount(cells.ravel(), minlength=at_once * count).reshape(at_once, count)
        yield by_group.astype(np.float64).take(groups, axis=1)


def resampled(
    measure: Measure, langs: Sequence[str], groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """For OVERALL and each language: the score itself, and then each resample's. Undefined is NaN.

    `groups` has a number for each row. Rows of one number, such as a text's translations, are right or
    wrong together, so they are drawn together: a cluster bootstrap. By default each row is alone.
    """
    groups = np.arange(len(langs)) if groups is None else np.unique(groups, return_inverse=True)[1]
    by_lang = members(langs)
    sizes = np.array([len(rows) for rows in by_lang.values()])
    scorers = {lang: measure.over(rows) for lang, rows in by_lang.items()}
    pooled_scorer = None
    if measure.pooled and len(by_lang) > 1:
        pooled_scorer = measure.over(np.arange(len(langs)))

    def language_scores(lang: str, counts: np.ndarray) -> np.ndarray:
        own = counts[:, by_lang[lang]]
        return np.where(own.any(1), scorers[lang](own), np.nan)

    blocks = []  # each [resamples, 1 + languages]
    with np.errstate(divide="ignore", invalid="ignore"):
        for counts in _counts(_strata(by_lang, groups), groups, measure.passes):
            scores = np.column_stack([language_scores(lang, counts) for lang in by_lang])
            overall = pooled_scorer(counts) if pooled_scorer else mean_where_defined(scores, sizes)
            blocks.append(np.column_stack([overall, scores]))
    resamples = dict(zip([OVERALL, *by_lang], np.concatenate(blocks).T, strict=True))
    for lang, count in group_counts(langs, groups).items():
        if count == 1:  # its resamples are all alike, which would pass for certainty
            resamples[lang][1:] = np.nan
    return resamples


def group_counts(langs: Sequence[str], groups: np.ndarray) -> dict[str, int]:
    """For OVERALL and each language, how many independent groups its rows are."""
    by_lang = {lang: len(np.unique(groups[rows])) for lang, rows in members(langs).items()}
    return {OVERALL: len(np.unique(groups)), **by_lang}


def interval(scores: np.ndarray) -> tuple[float, float] | None:
    """The middle 95% of the resamples in what `resampled` gives."""
    resamples = scores[1:][np.isfinite(scores[1:])]
    if not np.isfinite(scores[0]) or not len(resamples):
        return None
    low, high = np.percentile(resamples, [2.5, 97.5])
    return float(low), float(high)
