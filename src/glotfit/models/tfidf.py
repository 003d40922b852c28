"""TF-IDF of a model's own tokens and pairs of them, which needs no spaces between words."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Of a linear model on the terms. This binds only with very many labels or texts.
MOST_WEIGHTS = 1_000_000


def token_vectorizer(most_terms: int) -> Any:
    """scikit-learn's vectorizer, for texts that are each given as a list of windows of token ids."""
    # Imported late, as it would add a fifth to the start of every command that opens a classifier.
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=_terms, max_features=most_terms, sublinear_tf=True)


def _terms(windows: list[list[int]]) -> Iterator[int]:
    """A number for each token, and for each pair of neighbours."""
    for ids in windows:
        yield from ids
        yield from ((first + 1) << 32 | second for first, second in pairwise(ids))


def sparse_tensor(matrix: Any) -> Tensor:
    """From scipy's sparse matrix."""
    entries = matrix.tocoo()
    indices = torch.from_numpy(np.stack([entries.row, entries.col]))
    values = torch.from_numpy(entries.data).float()
    return torch.sparse_coo_tensor(indices, values, matrix.shape, check_invariants=False).coalesce()
