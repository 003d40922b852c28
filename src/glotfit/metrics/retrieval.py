"""Scores of sentence vectors. All pairs of rows are compared, a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Search:
    """Of each query."""

    nearest: np.ndarray  # the candidate that it retrieved
    found: np.ndarray  # whether that is a right answer
    rival: np.ndarray  # its highest cosine with a wrong one; -inf if there is none
    stranger: np.ndarray  # its cosine with the candidate half the set away; NaN if that is a right answer
    loss: float
    false_cosine: float | None  # the mean over all false pairs


def _search(
    queries: np.ndarray,
    candidates: np.ndarray,
    query_ids: np.ndarray,
    candidate_ids: np.ndarray,
    temperature: float,
) -> Search:
    parts, loss, false_sum, false_count, count = [], 0.0, 0.0, 0, len(queries)
    for block in _blocks(count):
        cosines = queries[block] @ candidates.T
        false = (query_ids[block, None] != query_ids) & (candidate_ids[block, None] != candidate_ids)
        false_sum += float(cosines.sum(where=false, dtype=float))
        false_count += false.sum()
        rivals, own = np.where(false, cosines, -np.inf), np.diagonal(cosines, block.start) / temperature
        loss += float((np.logaddexp(own, logsumexp(rivals / temperature, axis=1)) - own).sum())
        far = np.arange(len(own)), (np.arange(count)[block] + count // 2) % count
        parts.append((cosines.argmax(1), rivals.max(1), np.where(false[far], cosines[far], np.nan)))
    nearest, rival, stranger = map(np.concatenate, zip(*parts, strict=True))
    # A repeated text, or another translation that the set gives for it, is a right answer too.
    found = np.isin(query_ids * count + candidate_ids[nearest], query_ids * count + candidate_ids)
    return Search(
        nearest, found, rival, stranger, loss / count, false_sum / false_count if false_count else None
    )


def retrieval(
    sources: np.ndarray, targets: np.ndarray, texts: Sequence[tuple[str, str]], temperature: float
) -> tuple[Scores, tuple[Search, Search]]:
    """Scores of unit vectors for true pairs, and the searches from the sources and from the targets."""
    source_ids, target_ids = (_text_ids(side) for side in zip(*texts, strict=True))
    forward = _search(sources, targets, source_ids, target_ids, temperature)
    backward = _search(targets, sources, target_ids, source_ids, temperature)
    positive, negative = float((sources * targets).sum(1).mean()), forward.false_cosine
    scores = {
        "rows": len(sources),
        "loss": defined((forward.loss + backward.loss) / 2),
        "retrieval_accuracy": float(forward.found.mean() + backward.found.mean()) / 2,
        "positive_cosine": defined(positive),
        "negative_cosine": defined(negative),
        "alignment_error": None if negative is None else defined(1 - positive + negative),
        "spearman": None,
    }
    return scores, (forward, backward)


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
