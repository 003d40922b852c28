"""A classifier's data: how its rows are read, their labels as arrays, and samples of each label."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from glotfit.data import Corpus, LabelSpace, Row, Split
from glotfit.data.classes import name_as_words
from glotfit.data.spec import LabelledDataSpec
from glotfit.metrics.classification import decisions
from glotfit.predictor import row_blocks
from glotfit.progress import phase

DATA_SPEC = LabelledDataSpec("classify")

_MANY_ROWS = 100_000


def labels_of(corpus: Corpus) -> LabelSpace:
    assert corpus.labels is not None  # `DATA_SPEC` always finds them
    return corpus.labels


def target_matrix(encoded: list[Any] | np.ndarray, count: int) -> np.ndarray:
    """Class indices or soft labels, as `LabelSpace.encode` gives them, to [rows, labels]. None is zeros."""
    targets = np.zeros((len(encoded), count), np.float32)
    if all(isinstance(value, int) for value in encoded):
        targets[np.arange(len(encoded)), np.asarray(encoded, int)] = 1
        return targets
    for row, value in zip(targets, encoded, strict=True):
        if isinstance(value, int | np.integer):
            row[value] = 1
        elif value is not None:
            row[:] = value
    return targets


def row_targets(rows: Iterable[Row], labels: LabelSpace) -> np.ndarray:
    """[rows, labels]: 0 or 1, or for soft labels the share of raters who gave the label."""
    return target_matrix([labels.encode(row) for row in rows], len(labels.names))


def training_targets(corpus: Corpus) -> np.ndarray:
    """`row_targets` of all the training rows, of which few are in memory at once."""
    return np.concatenate([row_targets(rows, labels_of(corpus)) for rows in row_blocks(corpus.train)])


def label_priors(train: Split, labels: LabelSpace) -> list[float]:
    """How common each label is, or a regression's mean."""
    if labels.kind == "regression":
        return [math.fsum(score or 0 for (score,) in train.values("score")) / len(train)]
    totals = np.zeros(len(labels.names))
    with phase("Counting the labels"):
        kinds, kind_of_row = train.kinds("labels", "soft_labels")
    for block in row_blocks(zip(kinds, np.bincount(kind_of_row), strict=True)):
        rows, counts = zip(*block, strict=True)
        totals += np.array(counts, np.float64) @ row_targets(rows, labels)
    return list((totals / len(train)).tolist())


def uniform_priors(labels: LabelSpace) -> list[float]:
    """The priors to assume for a model that glotfit did not train, which records none."""
    if labels.kind == "regression":
        return []  # nothing tells its mean
    return [1 / len(labels.names)] * len(labels.names)


def sample_by_label(rows: Iterable[Row], labels: LabelSpace, size: int, seed: int) -> list[Row]:
    """Up to `size` random rows of each label, and of those that have no label."""
    count = len(labels.names)
    random = np.random.default_rng(seed)
    seen = [0] * (count + 1)
    # Reservoir sampling, as the rows may be sorted and need not fit in memory.
    # A row may be in several reservoirs, so it is kept with its position.
    reservoirs: list[list[tuple[int, Row]]] = [[] for _ in seen]
    for block in row_blocks(enumerate(rows)):
        targets = row_targets((row for _, row in block), labels)
        has_label = decisions(targets, labels.kind == "multilabel")
        in_group = np.column_stack([has_label, ~has_label.any(1)])  # [rows, labels + 1]
        members, groups = np.nonzero(in_group)
        for member, group, draw in zip(members, groups, random.random(len(groups)), strict=True):
            seen[group] += 1
            if seen[group] <= size:
                reservoirs[group].append(block[member])
            elif (slot := int(draw * seen[group])) < size:
                reservoirs[group][slot] = block[member]

    by_position = {position: row for reservoir in reservoirs for position, row in reservoir}
    return list(by_position.values())


def thinned(train: Split, labels: LabelSpace, size: int, seed: int) -> Split:
    """Enough random rows of a large split for `sample_by_label`, which is slow to read them all."""
    if len(train) < _MANY_ROWS or labels.soft or labels.kind not in ("binary", "multiclass"):
        return train
    kinds, kind_of_row = train.kinds("labels")
    classes = row_targets(kinds, labels).argmax(1)[kind_of_row]
    chances = (2 * size + 50) / np.bincount(classes)[classes]
    return train.part(np.random.default_rng(seed).random(len(train)) < chances)


def name_rows(labels: LabelSpace, rows: Iterable[Row]) -> list[Row]:
    """A row for each label with its name as the text, to go with `rows`. Empty where names cannot serve."""
    texts = names_as_texts(labels)
    # A pair's label is of a relation, which no name resembles.
    if texts is None or labels.kind not in ("binary", "multiclass") or any(row.second for row in rows):
        return []
    first = next(iter(rows))  # a language of their own would be a group for `--balance`
    weight = fmean(row.weight for row in rows)
    named = zip(texts, labels.names, strict=True)
    return [
        Row(text, first.lang, labels=(name,), weight=weight, detected=first.detected) for text, name in named
    ]


def names_as_texts(labels: LabelSpace) -> list[str] | None:
    """Such as "card arrival" for `card_arrival` or `cardArrival`. None unless the names are words."""
    texts = list(map(name_as_words, labels.names))
    # Codes such as 3, C12 or LABEL_7 differ only in their digits.
    letters = {"".join(filter(str.isalpha, text)) for text in texts} - {""}
    return texts if len(letters) > max(1, len(texts) / 2) else None
