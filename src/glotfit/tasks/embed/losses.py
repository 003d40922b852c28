"""Losses over sentence vectors, each summed over the rows of a batch."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Queries whose similarities exist at once, so that memory grows with the batch and not with its square.
BLOCK = 512
ABSENT = -1


def meanings(texts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the texts so that equal ones and translations of one another get one number.

    `texts` is [rows, source + target + negatives] of hashes, 0 where a negative is absent.
    `groups` is [rows], equal for translations of one sentence and 0 where that is not known.
    """
    keys = np.column_stack([texts, np.where(groups == 0, texts[:, 0], groups)])
    nodes = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    links = np.tile(nodes[:, 0], 2), np.concatenate([nodes[:, 1], nodes[:, -1]])
    graph = coo_array((np.ones(len(links[0])), links), shape=(nodes.max() + 1,) * 2)
    return np.where(texts == 0, ABSENT, connected_components(graph, directed=False)[1][nodes[:, :-1]])


def _pick_own(
    queries: Tensor, candidates: Tensor, first: int, meaning: Tensor, temperature: float, margin: float
) -> Tensor:
    """Query i should pick candidate `first` + i. `meaning` is the candidates'."""
    own = torch.arange(first, first + len(queries), device=queries.device)
    is_own = own[:, None] == torch.arange(len(candidates), device=queries.device)
    hidden = ((meaning[own, None] == meaning) & ~is_own) | (meaning == ABSENT)
    logits = (queries @ candidates.T - margin * is_own) / temperature
    return F.cross_entropy(logits.masked_fill(hidden, -torch.inf), own, reduction="sum")


def contrastive(vectors: Tensor, meaning: Tensor, temperature: float, margin: float) -> Tensor:
    """`vectors` is [rows, source + target + negatives, width]; `meaning` comes from `meanings`."""
    vectors = F.normalize(vectors, dim=-1)
    forward = vectors[:, 0], vectors[:, 1:].transpose(0, 1).flatten(0, 1), meaning[:, 1:].T.flatten()
    backward = vectors[:, 1], vectors[:, 0], meaning[:, 0]
    recomputes = (
        len(vectors) > BLOCK and vectors.device.type != "xla"
    )  # torch's checkpoint does not run on XLA
    pick = partial(checkpoint, _pick_own, use_reentrant=False) if recomputes else _pick_own
    parts = [
        pick(queries[first : first + BLOCK], candidates, first, known, temperature, margin)
        for queries, candidates, known in (forward, backward)
        for first in range(0, len(vectors), BLOCK)
    ]
    return torch.stack(parts).sum() / 2


def ranking(vectors: Tensor, ratings: Tensor, temperature: float) -> Tensor:
    """CoSENT: of any two pairs, the one rated higher should have the higher cosine."""
    cosines = F.cosine_similarity(vectors[:, 0], vectors[:, 1]) / temperature
    # In order of rating, a running sum gives all that is rated lower without comparing every two rows.
    ratings, order = ratings.sort(descending=False, stable=True)
    cosines, lower = cosines[order], torch.searchsorted(ratings, ratings)
    misordered = (cosines.logcumsumexp(0)[lower - 1] - cosines)[lower > 0]
    return torch.cat([cosines.new_zeros(1), misordered]).logsumexp(0) * len(vectors)


def imitation(vectors: Tensor, teacher: Tensor) -> Tensor:
    """Each side's squared distance from the teacher's vector, relative to that vector's own square."""
    distances = (vectors[:, :2] - teacher[:, None]).square().sum(-1).mean(1)
    return (distances / teacher.square().sum(-1).clamp(min=1e-12)).sum()
