"""Scores of sentence vectors. All pairs of rows are compared, a block at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from glotfit.metrics.groups import Scores, defined

BLOCK_CELLS = 1 << 22


def _blocks(rows: int) -> Iterator[slice]:
    size = max(1, BLOCK_CELLS // rows)
    return (slice(start, start + size) for start in range(0, rows, size))


def _text_ids(texts: Sequence[str]) -> np.ndarray:
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(text, len(ids)) for text in texts])


def _search(
    queries: np.ndarray,
    candidates: np.ndarray,
    query_ids: np.ndarray,
    candidate_ids: np.ndarray,
    temperature: float,
) -> tuple[np.ndarray, float, float, float | None]:
    """Each query's nearest candidate; the accuracy; the loss; the mean cosine of false pairs."""
    nearest, loss, false_sum, false_count = [], 0.0, 0.0, 0
    for block in _blocks(len(queries)):
        cosines = queries[block] @ candidates.T
        nearest.append(cosines.argmax(1))
        false = (query_ids[block, None] != query_ids) & (candidate_ids[block, None] != candidate_ids)
        false_sum, false_count = (
            false_sum + float(cosines.sum(where=false, dtype=float)),
            false_count + false.sum(),
        )
        own = np.diagonal(cosines, block.start) / temperature
        rivals = logsumexp(np.where(false, cosines / temperature, -np.inf), axis=1)
        loss += float((np.logaddexp(own, rivals) - own).sum())
    found = np.concatenate(nearest)
    # A repeated text, or another translation that the set gives for it, is a right answer too.
    true_pairs = query_ids * len(found) + candidate_ids
    accuracy = np.isin(query_ids * len(found) + candidate_ids[found], true_pairs).mean()
    return found, float(accuracy), loss / len(found), false_sum / false_count if false_count else None


def retrieval(
    sources: np.ndarray, targets: np.ndarray, texts: Sequence[tuple[str, str]], temperature: float
) -> tuple[Scores, np.ndarray]:
    """Scores of unit vectors for true pairs, and the target that each source retrieved."""
    source_ids, target_ids = (_text_ids(side) for side in zip(*texts, strict=True))
    found, forward, forward_loss, negative = _search(sources, targets, source_ids, target_ids, temperature)
    _, backward, backward_loss, _ = _search(targets, sources, target_ids, source_ids, temperature)
    positive = float((sources * targets).sum(1).mean())
    scores = {
        "rows": len(sources),
        "loss": defined((forward_loss + backward_loss) / 2),
        "retrieval_accuracy": (forward + backward) / 2,
        "positive_cosine": defined(positive),
        "negative_cosine": defined(negative),
        "alignment_error": None if negative is None else defined(1 - positive + negative),
        "spearman": None,
    }
    return scores, found


def similarity(cosines: np.ndarray, ratings: np.ndarray, temperature: float) -> Scores:
    """Scores of rated pairs. They are no translations, so retrieval is undefined."""
    from scipy.stats import spearmanr

    scaled = cosines.astype(float) / temperature
    misordered = [
        logsumexp(np.where(ratings[block, None] > ratings, scaled - scaled[block, None], -np.inf))
        for block in _blocks(len(cosines))
    ]
    varies = np.ptp(cosines) > 0 and np.ptp(ratings) > 0
    return {
        "rows": len(cosines),
        "loss": defined(logsumexp([0.0, *misordered])),
        **dict.fromkeys(["retrieval_accuracy", "positive_cosine", "negative_cosine", "alignment_error"]),
        "spearman": defined(spearmanr(cosines, ratings).statistic) if varies else None,
    }
