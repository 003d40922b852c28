"""Sorts texts into named classes by their vectors alone, as a mixture model that is fitted by EM.

Three things speak for a text's class: how like the class's definition it is, how near to the class's centre
it lies, and the classes of its nearest neighbours. TransCLIP does much the same for images.
"""

from typing import Any

import numpy as np

from glotfit.metrics.blocks import row_slices
from glotfit.metrics.classification import probabilities
from glotfit.metrics.geometry import unit
from glotfit.metrics.groups import members

ROUNDS = 12
# The weights of the three terms. Similarities count in standard deviations, which suits every encoder.
DEFINITION_WEIGHT = 1.5
CENTRE_WEIGHT = 1.5
NEIGHBOUR_WEIGHT = 4.0
# Classes are drawn only a little towards one size, as real ones are uneven.
BALANCING = 0.25
# The classes' shared covariance gains so many times its mean variance in every direction.
SHRINKAGE = 3.0
DIMENSIONS = 256
MOST_NEIGHBOURS = 50
# A language's own mean is taken from its texts if it has so many for each class.
LEAST_TEXTS_OF_A_CLASS = 5
# Beside the words that define a class, one labelled text counts this much.
EXAMPLE_WEIGHT = 0.15
_BLOCK_CELLS = 1 << 22


def assign(
    texts: list[np.ndarray], definitions: list[np.ndarray], langs: list[str], known: np.ndarray
) -> np.ndarray:
    """[texts, classes] probabilities. `known` has a one at each labelled text's class, which it keeps.

    For each encoder, there are [texts, width] vectors in `texts` and [classes, width] in `definitions`.
    A class that no words define has zeros there.
    """
    classes = known.shape[1]
    points = _joined([_centred(vectors, langs, LEAST_TEXTS_OF_A_CLASS * classes) for vectors in texts])
    anchors = _joined([_centred_definitions(vectors) for vectors in definitions])
    anchors = unit(anchors + EXAMPLE_WEIGHT * known.T @ points)
    likeness = _standardized(points @ anchors.T)
    neighbours = _neighbour_graph(points, classes)
    points = _principal_components(points)

    is_known = known.any(1, keepdims=True)
    shares = np.where(is_known, known, _balanced(DEFINITION_WEIGHT * likeness))
    for _ in range(ROUNDS):
        logits = DEFINITION_WEIGHT * likeness
        logits += CENTRE_WEIGHT * _standardized(_nearness(points, shares))
        logits += NEIGHBOUR_WEIGHT * (neighbours @ shares)
        shares = np.where(is_known, known, _balanced(logits))
    return shares


def _centred(vectors: np.ndarray, langs: list[str], least_texts: int) -> np.ndarray:
    """Without what all texts share, or all texts of a language."""
    centred = vectors - vectors.mean(0)
    for rows in members(langs).values():
        if len(rows) >= least_texts:
            centred[rows] -= centred[rows].mean(0)
    return centred


def _centred_definitions(vectors: np.ndarray) -> np.ndarray:
    """Names are much shorter than texts, so they are taken relative to their own centre."""
    is_defined = vectors.any(1, keepdims=True)
    if is_defined.sum() < 2:
        return np.zeros_like(vectors)
    return np.asarray((vectors - vectors.mean(0, where=is_defined)) * is_defined)


def _joined(views: list[np.ndarray]) -> np.ndarray:
    return unit(np.hstack([unit(vectors) for vectors in views]))


def _standardized(values: np.ndarray) -> np.ndarray:
    return np.asarray((values - values.mean()) / values.std().clip(1e-9))


def _neighbour_graph(points: np.ndarray, classes: int) -> Any:
    """[texts, texts], to take the mean over a text's nearest neighbours and those that it is one of."""
    from scipy import sparse  # predicting does not wait for it

    size = len(points)
    count = min(round(1.5 * np.sqrt(size / classes)), MOST_NEIGHBOURS, size - 1)
    nearest = np.empty((size, count), np.int32)
    for block in row_slices(size, size, _BLOCK_CELLS):
        distances = -points[block] @ points.T
        np.fill_diagonal(distances[:, block], np.inf)
        nearest[block] = np.argpartition(distances, count - 1)[:, :count]
    links = (np.ones(nearest.size, np.float32), nearest.ravel(), np.arange(size + 1) * count)
    graph = sparse.csr_array(links, shape=(size, size))
    graph = graph + graph.T
    return sparse.csr_array(graph / graph.sum(1).clip(1)[:, None])


def _principal_components(points: np.ndarray) -> np.ndarray:
    _, axes = np.linalg.eigh(points.T @ points)  # the largest last
    return np.asarray(points @ axes[:, -DIMENSIONS:])


def _nearness(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[texts, classes]: each text along each centre's direction, as in linear discriminant analysis.

    Directions in which the texts of one class differ, such as their wording, count less.
    """
    sizes = shares.sum(0) + 1e-3
    centres = shares.T @ points / sizes[:, None]  # [classes, width]
    covariance = (points.T @ points - (centres.T * sizes) @ centres) / len(points)
    ridge = SHRINKAGE * covariance.diagonal().mean().clip(1e-6)
    directions = np.linalg.solve(covariance + ridge * np.eye(len(covariance), dtype=np.float32), centres.T)
    lengths = np.sqrt((directions * centres.T).sum(0).clip(1e-9))
    return np.asarray(points @ directions / lengths)


def _balanced(logits: np.ndarray) -> np.ndarray:
    """Probabilities after a few damped Sinkhorn steps, so that no class swallows its neighbours."""
    bias = np.zeros(logits.shape[1], np.float32)
    for _ in range(4):
        sizes = probabilities(logits + bias, multilabel=False).mean(0)
        bias = BALANCING * (bias - np.log(sizes.clip(1e-9)))
    return probabilities(logits + bias, multilabel=False).astype(np.float32)
