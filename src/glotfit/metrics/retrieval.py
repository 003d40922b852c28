"""Scores of sentence vectors: how well each text finds its pair, or how well cosines follow ratings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from glotfit.metrics.blocks import row_blocks
from glotfit.metrics.groups import Scores, defined

# Sources at once: enough for the matrix product to run at full speed, unless that takes too much memory.
_BLOCK_ROWS = 256
BLOCK_CELLS = 1 << 26
# exp(x) and sums of millions of them keep their precision in float32 for x within this distance of 0.
_SAFE_EXPONENT = 70


@dataclass(frozen=True)
class Searches:
    """What each pair's texts retrieved. A false pair has neither this pair's source nor its target."""

    nearest_target: np.ndarray  # the row whose target the source retrieved
    source_found: np.ndarray  # whether that is a right answer
    target_found: np.ndarray  # the same for the search from the target
    rival_cosine: np.ndarray  # the source's highest cosine with a false target; -inf if there is none
    false_cosine: np.ndarray  # its cosine with the target half the set away; NaN if that is a right answer


class _Texts:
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


def retrieval(
    sources: np.ndarray,
    targets: np.ndarray,
    texts: Sequence[tuple[str, str]],
    temperature: float,
    advance: Callable[[int], None] = lambda rows: None,
) -> tuple[Scores, Searches]:
    """Search all targets from each source, and all sources from each target.

    `sources` and `targets` are unit vectors, [pairs, width]. One pass over the matrix of cosines serves
    both directions, a block of sources at a time. `advance` is told how many sources each block had.
    """
    count = len(sources)
    rows = np.arange(count)
    pairs = _Texts(texts)
    far_rows = (rows + count // 2) % count
    own_cosine = (sources * targets).sum(1)

    nearest_target = np.zeros(count, int)
    nearest_source = np.zeros(count, int)
    nearest_source_cosine = np.full(count, -np.inf)
    rival_cosine = np.empty(count)
    far_cosine = np.empty(count)
    # For the loss: the log of the sum of exp(cosine / temperature) over each text's false pairs.
    source_rivals = np.empty(count)
    target_rivals = np.full(count, -np.inf)
    true_sum = 0.0
    true_count = 0

    blocks = list(row_blocks(count, count, min(_BLOCK_ROWS * count, BLOCK_CELLS)))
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

    searches = Searches(
        nearest_target,
        source_found=pairs.are_pairs(rows, nearest_target),
        target_found=pairs.are_pairs(nearest_source, rows),
        rival_cosine=rival_cosine,
        false_cosine=np.where(pairs.share_a_text(rows, far_rows), np.nan, far_cosine),
    )
    own_logits = own_cosine.astype(float) / temperature
    losses = np.logaddexp(own_logits, [source_rivals, target_rivals]) - own_logits
    positive = float(own_cosine.mean())
    negative = np.nan
    if true_count < count * count:
        sum_of_all = sources.sum(0, dtype=float) @ targets.sum(0, dtype=float)
        negative = (sum_of_all - true_sum) / (count * count - true_count)
    scores = {
        "rows": count,
        "loss": defined(losses.mean()),
        "retrieval_accuracy": float(searches.source_found.mean() + searches.target_found.mean()) / 2,
        "positive_cosine": defined(positive),
        "negative_cosine": defined(negative),
        "alignment_error": defined(1 - positive + negative),
        "spearman": None,
    }
    return scores, searches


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


def similarity(cosines: np.ndarray, ratings: np.ndarray, temperature: float) -> Scores:
    """Scores of rated pairs. They are no translations, so retrieval is undefined."""
    from scipy.special import logsumexp
    from scipy.stats import spearmanr

    # The CoSENT loss sums exp(lower - higher) over all pairs of rows, with `lower` from the lower rating.
    # In the order of the ratings, that is one running sum.
    order = np.argsort(ratings)
    scaled = cosines[order].astype(float) / temperature
    running = np.logaddexp.accumulate(np.concatenate([[-np.inf], scaled]))
    rated_lower = np.searchsorted(ratings[order], ratings[order])
    loss = logsumexp(np.append(running[rated_lower] - scaled, 0.0))

    correlation = None
    if np.ptp(cosines) > 0 and np.ptp(ratings) > 0:
        correlation = defined(spearmanr(cosines, ratings).statistic)
    return {
        "rows": len(cosines),
        "loss": defined(loss),
        "retrieval_accuracy": None,
        "positive_cosine": None,
        "negative_cosine": None,
        "alignment_error": None,
        "spearman": correlation,
    }
