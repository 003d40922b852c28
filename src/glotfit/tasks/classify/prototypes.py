"""How far a text lies from all that a model was trained on, judged by its vector. No text is kept."""

import base64
import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from glotfit.metrics.blocks import row_slices
from glotfit.metrics.geometry import unit

ROWS_OF_A_CENTRE = 10
# Centres are published with the model, and one of fewer texts would give a text's own vector away.
LEAST_TEXTS_OF_A_CENTRE = 3
MOST_DIRECTIONS = 64
_TINY = 1e-12


@dataclass(frozen=True)
class Prototypes:
    """Centres of the training texts' vectors, and the directions in which texts of one centre vary most.

    A difference along those says little, so it is shrunk: this is a Mahalanobis distance of low rank.
    Both matrices are float16 in base64, so that they travel in the model's JSON, into every export.
    """

    width: int
    centres: str  # [centres, width], shrunk already
    directions: str  # [directions, width], each the longer the more it shrinks

    def __post_init__(self) -> None:
        """Raises a ValueError if the matrices are damaged, so that reading the model's file can say so."""
        centres, _ = self._matrices
        if not len(centres):
            raise ValueError("there are no centres")

    @classmethod
    def fit(cls, vectors: np.ndarray, groups: np.ndarray) -> "Prototypes":
        """From [rows, width] vectors. Each of the `groups`, such as classes, is clustered apart."""
        vectors = _normalised(vectors)
        clusters = [rows for group in np.unique(groups) for rows in _clusters(vectors[groups == group])]
        clusters = _with_small_ones_merged(clusters)
        centres = np.stack([rows.mean(0) for rows in clusters])
        residuals = np.concatenate([rows - rows.mean(0) for rows in clusters])

        width = vectors.shape[1]
        count = max(1, min(MOST_DIRECTIONS, width // 2))
        variances, axes = np.linalg.eigh(residuals.T @ residuals)  # the largest last
        # Few rows give rough variances, so each is drawn halfway to their mean.
        variances = variances.clip(0) + variances.mean() + _TINY
        kept_share = np.sqrt(variances[: max(1, width - count)].mean() / variances[-count:]).clip(max=1)
        directions = (axes[:, -count:] * np.sqrt(1 - kept_share)).T
        return cls(width, _encoded(_shrunk(centres, directions)), _encoded(directions))

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        """[rows]: from each of the [rows, width] vectors to its nearest centre."""
        centres, directions = self._matrices
        points = _shrunk(_normalised(vectors), directions)
        nearest = np.empty(len(points), int)
        half_squares = (centres**2).sum(1) / 2
        for block in row_slices(len(points), len(centres)):
            nearest[block] = (points[block] @ centres.T - half_squares).argmax(1)
        return np.asarray(np.linalg.norm(points - centres[nearest], axis=1))

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return _decoded(self.centres, self.width), _decoded(self.directions, self.width)


def _normalised(vectors: np.ndarray) -> np.ndarray:
    """With mean 0 and length 1, so that it is the same whether or not a LayerNorm came first."""
    centred = vectors.astype(np.float64) - vectors.mean(1, keepdims=True)
    return unit(centred)


def _shrunk(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.asarray(vectors - vectors @ directions.T @ directions)


def _clusters(vectors: np.ndarray) -> list[np.ndarray]:
    """The vectors in clusters of about `ROWS_OF_A_CENTRE`, by k-means."""
    from scipy.cluster.vq import kmeans2

    count = len(vectors) // ROWS_OF_A_CENTRE
    if count < 2:
        return [vectors]
    first_centres = vectors[np.random.default_rng(0).choice(len(vectors), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is left out
        _, cluster_of = kmeans2(vectors, first_centres, minit="matrix")
    return [vectors[cluster_of == cluster] for cluster in np.unique(cluster_of)]


def _with_small_ones_merged(clusters: list[np.ndarray]) -> list[np.ndarray]:
    """A cluster of too few distinct vectors joins the nearest one that has enough."""
    is_large = [len(np.unique(rows, axis=0)) >= LEAST_TEXTS_OF_A_CENTRE for rows in clusters]
    merged = list(compress(clusters, is_large))
    if not merged:
        return [np.concatenate(clusters)]
    centres = np.stack([rows.mean(0) for rows in merged])
    for rows in compress(clusters, np.logical_not(is_large)):
        nearest = np.linalg.norm(centres - rows.mean(0), axis=1).argmin()
        merged[nearest] = np.concatenate([merged[nearest], rows])
    return merged


def _encoded(matrix: np.ndarray) -> str:
    return base64.b64encode(matrix.astype("<f2").tobytes()).decode()


def _decoded(text: str, width: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f2").reshape(-1, width).astype(np.float64)
