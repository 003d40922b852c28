"""Candidates for a query's nearest vectors, among more than can be compared with it one by one.

A vector's sketch has a bit for each of 512 random hyperplanes, which says on which side it lies (SimHash).
Near vectors differ in few bits, and a million sketches are 64 MB. Unlike a graph or an inverted file, they
take no time to build, need no clusters in the data, and find as much under any filter.
"""

import numpy as np

from glotfit.vectors.neighbors import slices

_BITS = 512
_WORDS = _BITS // 64
_SKETCHED_AT_ONCE = 4096
_COMPARED_AT_ONCE = 1 << 15  # so that the steps of a comparison stay in the processor's cache
_SAMPLING_STEP = 16


class Sketches:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        """`arrays` has those of `build`."""
        self._centre = arrays["centre"]
        self._planes = arrays["planes"]  # [width, bits]
        self._sketches = arrays["sketches"]  # [words, vectors]

    @staticmethod
    def build(vectors: np.ndarray, sample: np.ndarray) -> dict[str, np.ndarray]:
        """The planes go through the centre of the `sample`, as some models' vectors all point one way."""
        count, width = vectors.shape
        centre = sample.mean(0)
        rng = np.random.default_rng(0)
        # Planes at right angles tell more than independent ones.
        rotations = [
            np.linalg.qr(rng.normal(size=(width, min(width, _BITS))))[0] for _ in slices(_BITS, width)
        ]
        planes = np.hstack(rotations)[:, :_BITS].astype(np.float32)
        sketches = np.empty((_WORDS, count), np.uint64)
        for part in slices(count, _SKETCHED_AT_ONCE):
            sketches[:, part] = _sketch(vectors[part] - centre, planes).T
        return {"centre": centre, "planes": planes, "sketches": sketches}

    def nearest(self, vector: np.ndarray, count: int, is_allowed: np.ndarray) -> np.ndarray:
        """The positions of `count` allowed vectors whose sketches are nearest, in no order."""
        words = _sketch(vector - self._centre, self._planes)
        distances = np.where(is_allowed, np.uint16(0), np.uint16(_BITS + 1))
        for part in slices(len(distances), _COMPARED_AT_ONCE):
            for word, others in zip(words, self._sketches[:, part], strict=True):
                distances[part] += np.bitwise_count(others ^ word)
        return lowest(distances, count, below=_BITS + 1)


def _sketch(vectors: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return np.packbits(vectors @ planes > 0, axis=-1).view(np.uint64)


def lowest(values: np.ndarray, count: int, below: float) -> np.ndarray:
    """The positions of the `count` lowest values that are `below` a bound. The earlier one wins a tie."""
    # Any `count` values bound the lowest ones, so most of a long array need not be sorted.
    sample = values[::_SAMPLING_STEP]
    bound = np.partition(sample, count)[count] if len(sample) > count else below
    positions = np.flatnonzero(values <= bound if bound < below else values < below)
    if len(positions) > count:
        positions = positions[values[positions] <= np.partition(values[positions], count - 1)[count - 1]]
    return positions[np.argsort(values[positions], kind="stable")[:count]]
