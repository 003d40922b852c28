"""Losses over sentence vectors, each summed over the rows of a batch.

`vectors` is always [rows, slots, width]. The slots are the source, the target, and any hard negatives.
"""

from collections.abc import Callable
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
ABSENT = -1  # the meaning of a slot that has no text


def meanings(text_hashes: np.ndarray, group_hashes: np.ndarray) -> np.ndarray:
    """[rows, slots]: number the texts so that equal ones and translations of one another get one number.

    `text_hashes` is [rows, slots], with 0 where a negative is absent.
    `group_hashes` is [rows], equal for translations of one sentence and 0 where that is not known.
    """
    # Each text and each group is a node of a graph. A row without a group stands in its source's.
    groups = np.where(group_hashes == 0, text_hashes[:, 0], group_hashes)
    hashes = np.column_stack([text_hashes, groups])
    unique, nodes = np.unique(hashes, return_inverse=True)
    nodes = nodes.reshape(hashes.shape)
    text_nodes = nodes[:, :-1]
    group_nodes = nodes[:, -1]
    # A source is linked to its target and to its group.
    starts = np.concatenate([text_nodes[:, 0], text_nodes[:, 0]])
    ends = np.concatenate([text_nodes[:, 1], group_nodes])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(unique), len(unique)))
    _, components = connected_components(graph, directed=False)
    return np.where(text_hashes == 0, ABSENT, components[text_nodes])


def _block_loss(
    queries: Tensor, candidates: Tensor, first: int, meaning: Tensor, temperature: float, margin: float
) -> Tensor:
    """Query i should pick candidate `first` + i. `meaning` is the candidates'."""
    positives = torch.arange(first, first + len(queries), device=queries.device)
    is_positive = positives[:, None] == torch.arange(len(candidates), device=queries.device)
    is_false_negative = (meaning[positives, None] == meaning) & ~is_positive  # [queries, candidates]
    cosines = queries @ candidates.T
    logits = (cosines - torch.where(is_positive, margin, 0.0)) / temperature
    logits = logits.masked_fill(is_false_negative | (meaning == ABSENT), -torch.inf)
    return F.cross_entropy(logits, positives, reduction="sum")


def contrastive(vectors: Tensor, meaning: Tensor, temperature: float, margin: float) -> Tensor:
    """Each source picks its target among all targets and negatives, and each target picks its source.

    `meaning` comes from `meanings`.
    """
    vectors = F.normalize(vectors, dim=-1)
    # Each direction has its queries, its candidates and their meanings. The rows' own candidates come first.
    to_targets = (vectors[:, 0], vectors[:, 1:].transpose(0, 1).flatten(0, 1), meaning[:, 1:].T.flatten())
    to_sources = (vectors[:, 1], vectors[:, 0], meaning[:, 0])

    block_loss: Callable[..., Tensor] = _block_loss
    if len(vectors) > BLOCK and vectors.device.type != "xla":  # torch's checkpoint does not run on XLA
        block_loss = partial(checkpoint, _block_loss, use_reentrant=False)
    parts = []
    for queries, candidates, candidate_meaning in (to_targets, to_sources):
        for first in range(0, len(vectors), BLOCK):
            block = queries[first : first + BLOCK]
            parts.append(block_loss(block, candidates, first, candidate_meaning, temperature, margin))
    return torch.stack(parts).sum() / 2


def ranking(vectors: Tensor, ratings: Tensor, temperature: float) -> Tensor:
    """CoSENT: of any two pairs, the one rated higher should have the higher cosine."""
    cosines = F.cosine_similarity(vectors[:, 0], vectors[:, 1]) / temperature  # [rows]
    # In order of rating, a running sum gives all that is rated lower without comparing every two rows.
    ratings, order = ratings.sort(descending=False, stable=True)
    cosines = cosines[order]
    rated_lower = torch.searchsorted(ratings, ratings)  # how many rows, for each row
    violations = cosines.logcumsumexp(0)[rated_lower - 1] - cosines
    violations = violations.masked_fill(rated_lower == 0, -torch.inf)  # selecting would wait for the device
    loss = torch.cat([cosines.new_zeros(1), violations]).logsumexp(0)  # log(1 + sum of exp)
    return loss * len(vectors)  # as the engine divides by the rows


def distillation(vectors: Tensor, teacher: Tensor) -> Tensor:
    """The mean of each side's distance from the teacher's vector."""
    return relative_distances(vectors[:, :2], teacher[:, None]).mean(1).sum()


def relative_distances(vectors: Tensor, teacher: Tensor) -> Tensor:
    """Each squared distance from the teacher's vector, relative to that vector's own square."""
    return (vectors - teacher).square().sum(-1) / teacher.square().sum(-1).clamp(min=1e-12)
