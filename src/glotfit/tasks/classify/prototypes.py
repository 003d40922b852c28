"""Summing up a classifier's training texts as prototypes, by which it knows an unfamiliar text."""

from collections.abc import Iterable

import numpy as np

from glotfit.data import Row
from glotfit.metrics.familiarity import Prototypes
from glotfit.models.backends import Executor
from glotfit.progress import phase
from glotfit.tasks.classify.fitted_head import sample_by_label
from glotfit.tasks.classify.predictor import BaseClassifier, target_matrix

# About this many rows are read in all, but never too few or needlessly many of one label.
SAMPLE_ROWS = 3000
LEAST_ROWS_OF_A_LABEL = 10
MOST_ROWS_OF_A_LABEL = 500


def fit_prototypes(classifier: BaseClassifier, rows: Iterable[Row], executor: Executor) -> Prototypes | None:
    """From the rows that it learned from, under its present weights. None if it gives no vectors."""
    if not classifier.has_vectors or classifier.is_regression:
        return None
    labels = classifier.labels
    size = np.clip(SAMPLE_ROWS // len(labels.names), LEAST_ROWS_OF_A_LABEL, MOST_ROWS_OF_A_LABEL)
    with phase("Summing up the training texts"):
        sample = sample_by_label(rows, labels, int(size), seed=0)
        ids, _ = classifier.encode(sample)
        lengths = [len(sequence) for sequence in ids]
        vectors = executor.map(
            lambda batch: classifier.outputs_with_vectors(batch, executor)[1], ids, lengths
        )
        targets = target_matrix([labels.encode(row) for row in sample], len(labels.names))
        # A row with several labels goes by its strongest or first, and those with none are a group too.
        groups = np.where(targets.max(1) > 0, targets.argmax(1), -1)
        return Prototypes.fit(np.nan_to_num(np.stack(vectors)), groups)
