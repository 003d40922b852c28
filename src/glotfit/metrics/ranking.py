"""Scores of a ranked list against graded judgments, as trec_eval defines them."""

import math
from collections.abc import Sequence

DEPTH = 10
NAMES = ("ndcg_at_10", "recall_at_1", "recall_at_10", "mrr_at_10")


def ranking_scores(ranked: Sequence[float], relevant: Sequence[float]) -> dict[str, float]:
    """One query's scores. A gain is the grade itself.

    `ranked` has the grade of each hit, best first, with 0 for one that is not relevant.
    `relevant` has the grades of all that is relevant, whether it was found or not.
    """
    ranks = [rank for rank, grade in enumerate(ranked[:DEPTH], 1) if grade > 0]
    return {
        "ndcg_at_10": _discounted_gain(ranked) / _discounted_gain(sorted(relevant, reverse=True)),
        "recall_at_1": ranks.count(1) / len(relevant),
        "recall_at_10": len(ranks) / len(relevant),
        "mrr_at_10": 1 / ranks[0] if ranks else 0.0,
    }


def _discounted_gain(grades: Sequence[float]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades[:DEPTH], 1))
