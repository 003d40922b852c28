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

from glotfit.tasks.embed.metrics import cosent_terms

# Queries whose similarities exist at once, so that memory grows with the batch and not with its square.
BLOCK = 512
ABSENT = -1  # the group of a slot that has no text


def positive_group_ids(text_hashes: np.ndarray, group_hashes: np.ndarray) -> np.ndarray:
    """[rows, slots]: number the texts so that equal ones and translations of one another get one number.

    `text_hashes` is [rows, slots], with 0 where a negative is absent.
    `group_hashes` is [rows], equal for translations of one sentence and 0 where that is not known.
    """
    # Each text and each known group is a node of a graph. A row with none uses its source's node.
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
    queries: Tensor, candidates: Tensor, first: int, group_ids: Tensor, temperature: float, margin: float
) -> Tensor:
    """Query i should pick candidate `first` + i. `group_ids` are the candidates'."""
    positives = torch.arange(first, first + len(queries), device=queries.device)
    is_positive = positives[:, None] == torch.arange(len(candidates), device=queries.device)
    is_false_negative = (group_ids[positives, None] == group_ids) & ~is_positive  # [queries, candidates]
    cosines = queries @ candidates.T
    logits = (cosines - torch.where(is_positive, margin, 0.0)) / temperature
    logits = logits.masked_fill(is_false_negative | (group_ids == ABSENT), -torch.inf)
    return F.cross_entropy(logits, positives, reduction="sum")


def info_nce_loss(vectors: Tensor, group_ids: Tensor, temperature: float, margin: float) -> Tensor:
    """InfoNCE with in-batch negatives and an additive margin, in both directions.

    Each source picks its target among all targets and hard negatives, and each target picks its source.
    `group_ids` come from `positive_group_ids`: a text of the answer's own group is no negative.
    """
    vectors = F.normalize(vectors, dim=-1)
    # Each direction has its queries, its candidates and their groups. The rows' own candidates come first.
    to_targets = (vectors[:, 0], vectors[:, 1:].transpose(0, 1).flatten(0, 1), group_ids[:, 1:].T.flatten())
    to_sources = (vectors[:, 1], vectors[:, 0], group_ids[:, 0])

    block_loss: Callable[..., Tensor] = _block_loss
    if len(vectors) > BLOCK and vectors.device.type != "xla":  # torch's checkpoint does not run on XLA
        block_loss = partial(checkpoint, _block_loss, use_reentrant=False)
    parts = []
    for queries, candidates, candidate_groups in (to_targets, to_sources):
        for first in range(0, len(vectors), BLOCK):
            block = queries[first : first + BLOCK]
            parts.append(block_loss(block, candidates, first, candidate_groups, temperature, margin))
    return torch.stack(parts).sum() / 2


def cosent_loss(vectors: Tensor, ratings: Tensor, temperature: float) -> Tensor:
    """CoSENT: of any two pairs, the one rated higher should have the higher cosine."""
    logits = F.cosine_similarity(vectors[:, 0], vectors[:, 1]) / temperature  # [rows]
    ratings, order = ratings.sort(descending=False, stable=True)
    terms = cosent_terms(logits[order], ratings)
    loss = torch.cat([terms.new_zeros(1), terms]).logsumexp(0)
    return loss * len(vectors)  # as the engine divides by the rows


def distillation_loss(vectors: Tensor, teacher: Tensor) -> Tensor:
    """The mean of each side's distance from the teacher's vector."""
    return relative_distances(vectors[:, :2], teacher[:, None]).mean(1).sum()


def relative_distances(vectors: Tensor, teacher: Tensor) -> Tensor:
    """Each squared distance from the teacher's vector, relative to that vector's own square."""
    return (vectors - teacher).square().sum(-1) / teacher.square().sum(-1).clamp(min=1e-12)
