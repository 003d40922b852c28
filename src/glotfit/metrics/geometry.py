"""Vectors at length 1, whose dot products are their cosines."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each row at length 1. A row of zeros stays as it is."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
