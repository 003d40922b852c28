"""Scores of sentence vectors, as pure functions. There is one for each kind of data.

`pair_scores` is for translations or paraphrases, `similarity_scores` for rated pairs, and `ranking_scores`
for a query that is searched for in a corpus.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from glotfit.metrics.blocks import row_slices
from glotfit.metrics.groups import Scores, defined
from glotfit.tasks.long_texts import Array, library_of

RANKING_DEPTH = 10
RANKING_SCORES = ("ndcg_at_10", "recall_at_1", "recall_at_10", "mrr_at_10")

# Sources at once: enough for the matrix product to run at full speed, unless that takes too much memory.
_BLOCK_ROWS = 256
BLOCK_CELLS = 1 << 26
# exp(x) and sums of millions of them keep their precision in float32 for x within this distance of 0.
_SAFE_EXPONENT = 70


@dataclass(frozen=True)
class PairMatches:
    """What each pair's texts retrieved. A false pair has neither this pair's source nor its target."""

    nearest_target: np.ndarray  # the row whose target the source retrieved
    source_found: np.ndarray  # whether that is a right answer
    target_found: np.ndarray  # the same for the search from the target
    rival_cosine: np.ndarray  # the source's highest cosine with a false target; -inf if there is none
    false_cosine: np.ndarray  # its cosine with the target half the set away; NaN if that is a right answer
    loss: np.ndarray  # the mean of both directions


class _PairIds:
    """Which rows have the same source or the same target."""

    def __init__(self, texts: Sequence[tuple[str, str]]) -> None:
        self.count = len(texts)
        self.source_ids = _ids([source for source, _ in texts])
        self.target_ids = _ids([target for _, target in texts])
        source_repeats = np.bincount(self.source_ids)[self.source_ids] > 1
        target_repeats = np.bincount(self.target_ids)[self.target_ids] > 1
        self.repeats = source_repeats | target_repeats

    def share_a_text(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        same_source = self.source_ids[rows] == self.source_ids[others]
        return np.asarray(same_source | (self.target_ids[rows] == self.target_ids[others]))

    def true_cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells of a [rows, all targets] matrix that are no false pairs."""
        # Most rows share no text with another, so only those that do are compared.
        alone = np.flatnonzero(~self.repeats[rows])
        repeated = np.flatnonzero(self.repeats[rows])
        others = np.flatnonzero(self.repeats)
        lines, columns = np.nonzero(self.share_a_text(rows[repeated, None], others))
        return np.concatenate([alone, repeated[lines]]), np.concatenate([rows[alone], others[columns]])

    def are_pairs(self, source_rows: np.ndarray, target_rows: np.ndarray) -> np.ndarray:
        """Whether any row pairs these texts. So a repeated text, or another translation, is right too."""
        pairs = self.source_ids * self.count + self.target_ids
        return np.isin(self.source_ids[source_rows] * self.count + self.target_ids[target_rows], pairs)


def _ids(texts: Sequence[str]) -> np.ndarray:
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(text, len(ids)) for text in texts])


def pair_scores(
    sources: np.ndarray,
    targets: np.ndarray,
    texts: Sequence[tuple[str, str]],
    temperature: float,
    advance: Callable[[int], None] = lambda rows: None,
) -> tuple[Scores, PairMatches]:
    """Search all targets from each source, and all sources from each target.

    `sources` and `targets` are unit vectors, [pairs, width]. One pass over the matrix of cosines serves
    both directions, a block of sources at a time. `advance` is told how many sources each block had.
    """
    count = len(sources)
    rows = np.arange(count)
    pairs = _PairIds(texts)
    far_rows = (rows + count // 2) % count
    own_cosine = (sources * targets).sum(1)

    nearest_target = np.zeros(count, int)
    nearest_source = np.zeros(count, int)
    nearest_source_cosine = np.full(count, -np.inf)
    rival_cosine = np.empty(count)
    far_cosine = np.empty(count)
    # For the InfoNCE loss: the log of the sum of exp(cosine / temperature) over each text's false pairs.
    source_rivals = np.empty(count)
    target_rivals = np.full(count, -np.inf)
    true_sum = 0.0
    true_count = 0

    blocks = list(row_slices(count, count, min(_BLOCK_ROWS * count, BLOCK_CELLS)))
    buffer = np.empty((blocks[0].stop, count), sources.dtype)  # reused, as fresh memory is slow to touch
    for block in blocks:
        lines = np.arange(block.stop - block.start)
        cosines = np.matmul(sources[block], targets.T, out=buffer[: len(lines)])  # [block, pairs]
        far_cosine[block] = cosines[lines, far_rows[block]]

        nearest_target[block] = cosines.argmax(1)
        column_maxima = cosines.max(0)
        nearer = np.flatnonzero(column_maxima > nearest_source_cosine)
        nearest_source[nearer] = block.start + _rows_of(cosines, column_maxima)[nearer]
        nearest_source_cosine[nearer] = column_maxima[nearer]

        true_cells = pairs.true_cells(rows[block])
        true_sum += cosines[true_cells].sum(dtype=float)
        true_count += len(true_cells[0])
        cosines[true_cells] = -np.inf
        rival_cosine[block] = cosines.max(1)
        source_rivals[block], by_column = _log_sum_exps(cosines, temperature, float(own_cosine.min()))
        target_rivals = np.logaddexp(target_rivals, by_column)
        advance(len(lines))

    own_logits = own_cosine.astype(float) / temperature
    losses = np.logaddexp(own_logits, [source_rivals, target_rivals]) - own_logits
    matches = PairMatches(
        nearest_target,
        source_found=pairs.are_pairs(rows, nearest_target),
        target_found=pairs.are_pairs(nearest_source, rows),
        rival_cosine=rival_cosine,
        false_cosine=np.where(pairs.share_a_text(rows, far_rows), np.nan, far_cosine),
        loss=losses.mean(0),
    )
    positive = float(own_cosine.mean())
    negative = np.nan
    if true_count < count * count:
        sum_of_all = sources.sum(0, dtype=float) @ targets.sum(0, dtype=float)
        negative = (sum_of_all - true_sum) / (count * count - true_count)
    scores = {
        "rows": count,
        "loss": defined(losses.mean()),
        "retrieval_accuracy": float(matches.source_found.mean() + matches.target_found.mean()) / 2,
        "positive_cosine": defined(positive),
        "negative_cosine": defined(negative),
        "alignment_error": defined(1 - positive + negative),
        "spearman": None,
    }
    return scores, matches


def _rows_of(matrix: np.ndarray, column_maxima: np.ndarray) -> np.ndarray:
    """`matrix.argmax(0)`, which is many times slower because it transposes the matrix."""
    lines, columns = np.divmod(np.flatnonzero(matrix == column_maxima), matrix.shape[1])
    first = np.full(matrix.shape[1], len(matrix))
    np.minimum.at(first, columns, lines)
    return first


def _log_sum_exps(cosines: np.ndarray, temperature: float, lowest: float) -> tuple[np.ndarray, np.ndarray]:
    """The log-sum-exp of `cosines / temperature` for each row and each column. It overwrites `cosines`.

    Cosines far below `lowest`, that of the worst true pair, add nothing to a loss and may underflow.
    """
    from scipy.special import logsumexp

    cosines *= 1 / temperature
    if (1 - lowest) / temperature > 2 * _SAFE_EXPONENT:
        return logsumexp(cosines, axis=1), logsumexp(cosines, axis=0)
    # One shift suits every row and column, so one exponential serves both.
    shift = max(0.0, 1 / temperature - _SAFE_EXPONENT)
    if shift:
        cosines -= shift
    np.exp(cosines, out=cosines)
    rows, columns = cosines.shape
    by_row = cosines @ np.ones(columns, cosines.dtype)
    by_column = np.ones(rows, cosines.dtype) @ cosines
    with np.errstate(divide="ignore"):  # a text with no false pair has the log of 0
        return np.log(by_row, dtype=float) + shift, np.log(by_column, dtype=float) + shift


def similarity_scores(cosines: np.ndarray, ratings: np.ndarray, temperature: float) -> Scores:
    """Scores of rated pairs. They are no translations, so retrieval is undefined."""
    from scipy.special import logsumexp
    from scipy.stats import spearmanr

    order = np.argsort(ratings)
    terms = cosent_terms(cosines[order].astype(float) / temperature, ratings[order])
    correlation = None
    if np.ptp(cosines) > 0 and np.ptp(ratings) > 0:
        correlation = defined(spearmanr(cosines, ratings).statistic)
    return {
        "rows": len(cosines),
        "loss": defined(logsumexp(np.append(terms, 0.0))),
        "retrieval_accuracy": None,
        "positive_cosine": None,
        "negative_cosine": None,
        "alignment_error": None,
        "spearman": correlation,
    }


def cosent_terms(logits: Array, ratings: Array) -> Array:
    """The CoSENT loss is log(1 + sum(exp(terms))). Training gives torch tensors, and scoring numpy arrays.

    `logits` are the pairs' cosines over the temperature, and the pairs are in ascending order of `ratings`.
    A pair's term is the log of the sum of exp(other logit - its own) over the pairs that are rated lower.
    A running sum gives those without comparing every two rows.
    """
    library = library_of(logits)
    running = np.logaddexp.accumulate(logits) if library is np else logits.logcumsumexp(0)
    rated_lower = library.searchsorted(ratings, ratings)  # how many rows, for each row
    # Selecting the rows that have any would wait for the device.
    return library.where(rated_lower == 0, -math.inf, running[rated_lower - 1] - logits)


def ranking_scores(ranked: Sequence[float], relevant: Sequence[float]) -> dict[str, float]:
    """One query's scores, as trec_eval defines them. A gain is the grade itself.

    `ranked` has the grade of each hit, best first, with 0 for one that is not relevant.
    `relevant` has the grades of all that is relevant, whether it was found or not.
    """
    ranks = [rank for rank, grade in enumerate(ranked[:RANKING_DEPTH], 1) if grade > 0]
    return {
        "ndcg_at_10": _discounted_gain(ranked) / _discounted_gain(sorted(relevant, reverse=True)),
        "recall_at_1": ranks.count(1) / len(relevant),
        "recall_at_10": len(ranks) / len(relevant),
        "mrr_at_10": 1 / ranks[0] if ranks else 0.0,
    }


def _discounted_gain(grades: Sequence[float]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades[:RANKING_DEPTH], 1))
