"""Sorts texts into named classes by their vectors alone: soft k-means, with each centre tied to its name."""

import numpy as np

from glotfit.metrics import classification
from glotfit.metrics.geometry import unit

ROUNDS = 10
TEMPERATURE = 0.05


def assign(vectors: np.ndarray, anchors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[texts, classes] probabilities, for [texts, width] vectors and each class's [classes, width] anchor.

    `known` is [texts, classes]: a labelled text's class, which it keeps, and zeros for the others.
    """
    vectors = unit(vectors - vectors.mean(0))
    anchors = unit(anchors - anchors.mean(0))
    is_known = known.any(1)
    centres = unit(anchors + known.T @ vectors)
    for _ in range(ROUNDS):
        probabilities = classification.probabilities(vectors @ centres.T / TEMPERATURE, multilabel=False)
        probabilities[is_known] = known[is_known]
        centres = unit(unit(probabilities.T @ vectors) + anchors)
    return probabilities
