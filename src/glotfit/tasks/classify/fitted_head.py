"""The head that a folded classifier starts from: a logistic regression on the starting model's vectors."""

import re
from collections.abc import Callable, Iterable
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glotfit.data import LabelSpace, Row, Split
from glotfit.data.rows.cache import cached_pass
from glotfit.metrics.classification import decisions, prior_logits
from glotfit.models.linear import Linear, Targets, fit_on_vectors
from glotfit.predictor import fixed_sample, row_blocks
from glotfit.progress import track
from glotfit.tasks.classify.defaults import first_head_penalty
from glotfit.tasks.classify.predictor import target_matrix
from glotfit.tasks.classify.settings import ClassifySettings

# The head sees about this many rows in all, but never too few or needlessly many of one label.
SAMPLE_ROWS = 400
LEAST_ROWS_OF_A_LABEL = 5
MOST_ROWS_OF_A_LABEL = 100
# Where texts differ in only a small part of their vectors, a head that magnified that part fully would also
# magnify the drift of the rest in the first steps.
LEAST_SPREAD = 0.25
RIDGE_PENALTY = 1.0  # scikit-learn's default
# Names help if, all alone, they go this share of the way from guessing to being always right.
LEAST_NAME_GAIN = 0.2

_WORD_BREAK = re.compile(r"[_\-/.:|>]+|(?<=[a-z])(?=[A-Z])")


def fit_head(
    vectors_of: Callable[[list[Row]], Tensor],
    train: Split,
    labels: LabelSpace,
    shares: np.ndarray,
    settings: ClassifySettings,
) -> tuple[Linear, bool]:
    """The head, and whether it learned from the labels' names too.

    `vectors_of` gives [rows, width]. `shares` says how common each label will be in training.
    """
    if labels.kind == "regression":
        return _ridge_head(vectors_of, train, labels), False
    multilabel = labels.kind == "multilabel"
    size = np.clip(SAMPLE_ROWS // len(labels.names), LEAST_ROWS_OF_A_LABEL, MOST_ROWS_OF_A_LABEL)
    rows = _sample(train, labels, int(size), settings.seed)
    vectors = vectors_of(rows)
    targets = targets_of(rows, labels)

    uses_names = False
    if settings.learn_names is not False and (names := name_rows(labels, rows)):
        name_vectors = vectors_of(names)
        uses_names = settings.learn_names or _names_help(name_vectors, vectors, targets.shares)
        if uses_names:
            vectors = torch.cat([vectors, name_vectors])
            targets = targets_of(rows + names, labels)

    head = fit_on_vectors(vectors, targets, first_head_penalty(len(train), labels), LEAST_SPREAD)
    # The sample has more than its share of the rare labels. Half a row keeps each logarithm finite.
    half_row = 0.5 / len(vectors)
    sample_shares = targets.shares.mean(0).numpy().clip(half_row, 1 - half_row)
    shares = shares.clip(half_row / len(train), 1 - half_row / len(train))
    shift = prior_logits(shares, multilabel) - prior_logits(sample_shares, multilabel)
    return Linear(head.weight, head.bias + torch.from_numpy(shift).float()), uses_names


def _ridge_head(vectors_of: Callable[[list[Row]], Tensor], train: Split, labels: LabelSpace) -> Linear:
    """It gives the label's own scale."""
    rows = fixed_sample(train, SAMPLE_ROWS)
    head = fit_on_vectors(vectors_of(rows), targets_of(rows, labels), RIDGE_PENALTY, LEAST_SPREAD)
    return Linear(head.weight * labels.spread, head.bias * labels.spread + labels.mean)


def targets_of(rows: list[Row], labels: LabelSpace) -> Targets:
    """The rows' labels and weights, for a linear model."""
    encoded = [labels.encode(row) for row in rows]
    if labels.kind == "regression":
        shares = ((np.array(encoded) - labels.mean) / labels.spread).astype(np.float32)
    else:
        shares = target_matrix(encoded, len(labels.names))
    row_weights = torch.tensor([row.weight for row in rows])
    return Targets(torch.from_numpy(shares), row_weights, labels.kind)


def name_rows(labels: LabelSpace, rows: Iterable[Row]) -> list[Row]:
    """A row for each label with its name as the text, to go with `rows`. Empty where names cannot serve."""
    texts = names_as_texts(labels)
    # A pair's label is of a relation, which no name resembles.
    if texts is None or labels.kind not in ("binary", "multiclass") or any(row.second for row in rows):
        return []
    lang = next(iter(rows)).lang  # a language of their own would be a group for `--balance`
    weight = fmean(row.weight for row in rows)
    named = zip(texts, labels.names, strict=True)
    return [Row(text, lang, labels=(name,), weight=weight) for text, name in named]


def names_as_texts(labels: LabelSpace) -> list[str] | None:
    """Such as "card arrival" for `card_arrival` or `cardArrival`. None unless the names are words."""
    texts = [_WORD_BREAK.sub(" ", name).strip() for name in labels.names]
    # Codes such as 3, C12 or LABEL_7 differ only in their digits.
    letters = {"".join(filter(str.isalpha, text)) for text in texts} - {""}
    return texts if len(letters) > max(1, len(texts) / 2) else None


def _names_help(name_vectors: Tensor, vectors: Tensor, targets: Tensor) -> bool:
    """Whether rows tend to lie nearest to their own label's name."""
    # Names are much shorter than texts, so each kind is taken relative to its own centre.
    names = F.normalize(name_vectors - name_vectors.mean(0))
    nearest = ((vectors - vectors.mean(0)) @ names.T).argmax(1)  # [rows]
    accuracy = float((nearest == targets.argmax(1)).float().mean())
    guessing = 1 / len(names)
    return accuracy - guessing >= LEAST_NAME_GAIN * (1 - guessing)


def _sample(train: Split, labels: LabelSpace, size: int, seed: int) -> list[Row]:
    def positions() -> np.ndarray:
        rows = track(train, "Choosing rows for the first head", len(train))
        return np.array(list(_by_position(rows, labels, size, seed)))

    return train.at(cached_pass(train, ["first head", labels.to_dict(), size, seed], positions))


def sample_by_label(rows: Iterable[Row], labels: LabelSpace, size: int, seed: int) -> list[Row]:
    """Up to `size` random rows of each label, and of those that have no label."""
    return list(_by_position(rows, labels, size, seed).values())


def _by_position(rows: Iterable[Row], labels: LabelSpace, size: int, seed: int) -> dict[int, Row]:
    count = len(labels.names)
    random = np.random.default_rng(seed)
    seen = [0] * (count + 1)
    # Reservoir sampling, as the rows may be sorted and need not fit in memory.
    # A row may be in several reservoirs, so it is kept with its position.
    reservoirs: list[list[tuple[int, Row]]] = [[] for _ in seen]
    for block in row_blocks(enumerate(rows)):
        targets = target_matrix([labels.encode(row) for _, row in block], count)
        has_label = decisions(targets, labels.kind == "multilabel")
        in_group = np.column_stack([has_label, ~has_label.any(1)])  # [rows, labels + 1]
        members, groups = np.nonzero(in_group)
        for member, group, draw in zip(members, groups, random.random(len(groups)), strict=True):
            seen[group] += 1
            if seen[group] <= size:
                reservoirs[group].append(block[member])
            elif (slot := int(draw * seen[group])) < size:
                reservoirs[group][slot] = block[member]

    return {position: row for reservoir in reservoirs for position, row in reservoir}
