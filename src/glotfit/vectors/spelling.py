"""What the letters of texts tell without a model: which are near-copies, and which share a language."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from scipy.sparse import coo_array, csr_array

from glotfit.data.rows.tally import folded
from glotfit.metrics.geometry import unit
from glotfit.vectors.neighbors import exact_search, fixed_positions, slices

# More texts than this that resemble one another follow a template, and differ in just what matters.
MOST_COPIES = 20

_RUN = 4  # characters
_HASHES = 64
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_TEXTS_AT_ONCE = 512
_MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=_HASHES, dtype=np.uint32) | np.uint32(1)

_LETTERS_WIDTH = 1 << 18
_SKETCH_WIDTH = 256
_PROFILE_WIDTH = 2048
_SAMPLE_TEXTS = 2000
_MOST_CLUSTERS = 40
_TEXTS_IN_CLUSTER = 8
_NEIGHBORS = 10
_JOINING_SHARE = 0.2


def _runs(texts: Sequence[str], length: int) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each run of `length` characters, and where each text's hashes start."""
    padded = [f" {folded(text)} ".ljust(length) for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), np.uint32)
    hashes = np.zeros(len(codes), np.uint32)
    for offset in range(length):
        hashes[: len(codes) - offset] ^= codes[offset:]
        hashes *= _MULTIPLIERS[offset]
        hashes ^= hashes >> 15
    ends = np.cumsum([len(text) for text in padded])
    across_texts = ends[:, None] - np.arange(1, length)
    starts = np.concatenate([[0], ends - (length - 1) * np.arange(1, len(ends) + 1)])
    return np.delete(hashes, across_texts.ravel()), starts


def _run_counts(texts: Sequence[str], length: int, width: int) -> csr_array:
    """[texts, width]: how often each text has each run of `length` characters, by the run's hash."""
    hashes, starts = _runs(texts, length)
    counts = csr_array((np.ones(len(hashes), np.float32), hashes % width, starts), (len(texts), width))
    counts.sum_duplicates()
    return counts


def letter_vectors(texts: Sequence[str]) -> csr_array:
    """[texts, width]: unit vectors of the runs of characters, in which rare ones weigh more (TF-IDF)."""
    from sklearn.feature_extraction.text import TfidfTransformer

    return csr_array(
        TfidfTransformer(sublinear_tf=True).fit_transform(_run_counts(texts, _RUN, _LETTERS_WIDTH))
    )


def sketches(texts: Sequence[str]) -> np.ndarray:
    """[texts, width]: short unit vectors of the runs of three characters."""
    blocks = []
    for block in slices(len(texts), _TEXTS_AT_ONCE):
        counts = _run_counts(texts[block], 3, _LETTERS_WIDTH).sqrt().tocoo()
        # With random signs, the runs that fall on one column add nothing to a cosine on average.
        signs, columns = np.divmod(counts.col % (2 * _SKETCH_WIDTH), _SKETCH_WIDTH)
        folded_counts = coo_array(
            (counts.data * (1 - 2 * signs), (counts.row, columns)), (counts.shape[0], _SKETCH_WIDTH)
        )
        blocks.append(unit(folded_counts.toarray().astype(np.float32)))
    return np.concatenate(blocks)


def overlap(first: str, second: str) -> float:
    """The share of their runs of characters that two texts have in common: the Jaccard index."""
    hashes, starts = _runs([first, second], _RUN)
    shared = np.intersect1d(hashes[: starts[1]], hashes[starts[1] :])
    return len(shared) / len(np.unique(hashes))


def near_copies(signatures: np.ndarray, labels: np.ndarray, least_overlap: float) -> np.ndarray:
    """For each text, the position of an earlier one of its label that it nearly copies, or else its own.

    Every copy resembles that original itself, so no chain of small changes links unlike texts.
    """
    positions = np.arange(len(signatures))
    originals = positions.copy()
    is_alone = np.ones(len(signatures), bool)
    # Two texts are compared if they agree in a whole band of four hashes.
    for band in signatures.view(np.uint64).T:
        repeats, firsts = _repeats(band + labels.astype(np.uint64))
        is_asked = is_alone[repeats] & (labels[firsts] == labels[repeats])
        asked, candidates = repeats[is_asked], originals[firsts[is_asked]]
        agreements = signatures.take(asked, 0) == signatures.take(candidates, 0)
        is_copy = np.bitwise_count(agreements.view(np.uint64)).sum(1) >= least_overlap * _HASHES
        originals[asked[is_copy]] = candidates[is_copy]
        is_alone[asked[is_copy]] = is_alone[candidates[is_copy]] = False
    return np.where(np.bincount(originals)[originals] > MOST_COPIES, positions, originals)


def _repeats(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the keys that came before, and where each came first.

    Sorting is ten times as fast as `argsort`, so each position is sorted along, below a hash of its key.
    """
    bits = np.uint64(len(keys).bit_length())
    packed = np.sort((keys * _GOLDEN_RATIO) >> bits << bits | np.arange(len(keys), dtype=np.uint64))
    hashes = packed >> bits
    positions = (packed - (hashes << bits)).view(np.int64)
    places = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    is_second = np.diff(places, prepend=-1) > 1
    return positions[places], positions[np.maximum.accumulate((places - 1) * is_second)]


def minhash(texts: Iterable[str]) -> np.ndarray:
    """[texts, hashes]: signatures (Broder, 1997). Those of two texts agree as often as they `overlap`."""
    texts = iter(texts)
    blocks = [np.empty((0, _HASHES), np.uint16)]
    while block := list(islice(texts, _TEXTS_AT_ONCE)):
        hashes, starts = _runs(block, _RUN)
        least = [np.minimum.reduceat(hashes * multiplier, starts[:-1]) for multiplier in _MULTIPLIERS]
        blocks.append(np.stack(least, axis=1).astype(np.uint16))
    return np.concatenate(blocks)


def guess_languages(texts: Sequence[str]) -> np.ndarray:
    """A number for each text, which is mostly equal within a language. One language may get several.

    Too many clusters are made, so that none mixes two languages. Those whose texts are neighbours then join.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = _profiles([texts[position] for position in fixed_positions(len(texts), _SAMPLE_TEXTS)])
    count = min(len(sample) // _TEXTS_IN_CLUSTER, _MOST_CLUSTERS)
    if count < 2:
        return np.zeros(len(texts), np.int64)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of empty clusters
        clusters = KMeans(count, n_init=1, random_state=0).fit(sample)
    nearest = exact_search(sample, sample, 1 + _NEIGHBORS).positions[:, 1:]

    language_of_cluster = np.arange(count)
    while True:
        languages = language_of_cluster[clusters.labels_]
        shares = np.zeros((count, count))  # of one language's neighbours, those in another
        np.add.at(shares, (languages[:, None], languages[nearest]), 1)
        shares /= shares.sum(1, keepdims=True).clip(1)
        np.fill_diagonal(shares, 0)
        if shares.max() < _JOINING_SHARE:
            break
        joining, joined = np.unravel_index(shares.argmax(), shares.shape)
        language_of_cluster[language_of_cluster == joining] = joined
    blocks = [clusters.predict(_profiles(texts[block])) for block in slices(len(texts), _TEXTS_AT_ONCE)]
    return np.asarray(language_of_cluster[np.concatenate(blocks)])


def _profiles(texts: Sequence[str]) -> np.ndarray:
    """[texts, width]: unit vectors of how common each character and each pair of them is."""
    counts = _run_counts(texts, 1, _PROFILE_WIDTH) + _run_counts(texts, 2, _PROFILE_WIDTH)
    return unit(counts.sqrt().toarray())
