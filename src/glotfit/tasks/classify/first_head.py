"""The output layer that training starts from.

A folded head starts as a linear probe on the encoder's vectors, and any other at the labels' priors.
A label that the starting model knew keeps its row.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotfit.data import LabelSpace, Row, Split
from glotfit.metrics.classification import prior_logits
from glotfit.models import heads
from glotfit.models.networks import encoder_network, why_not_packed
from glotfit.models.packed.prepacked import prepack
from glotfit.models.sequences import Sequences
from glotfit.predictor import fixed_sample, row_blocks
from glotfit.progress import phase, track
from glotfit.tasks.classify.data import name_rows, sample_by_label, thinned
from glotfit.tasks.classify.defaults import first_head_penalty
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.linear import RIDGE_PENALTY, Linear, Targets, fit_on_vectors
from glotfit.tasks.classify.model import TransformerBackend, backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tokens import encode, encode_inputs

# The head sees about this many rows in all, but never too few or needlessly many of one label.
SAMPLE_ROWS = 400
LEAST_ROWS_OF_A_LABEL = 5
MOST_ROWS_OF_A_LABEL = 100
# Where texts differ in only a small part of their vectors, a head that magnified that part fully would also
# magnify the drift of the rest in the first steps.
LEAST_SPREAD = 0.25
# Names help if, all alone, they go this share of the way from guessing to being always right.
LEAST_NAME_GAIN = 0.2
# The probe is fitted on a CPU, before any device is in use, so it reads only the texts' beginnings.
PROBE_TOKENS = 64
PROBE_BATCH_ROWS = 64
# An untrained pooler is fitted to the beginnings of a few texts.
POOLER_TEXTS = 64
POOLER_TOKENS = 48
_MOST_LISTED_LABELS = 8

Embed = Callable[[list[Row]], Tensor]


def fit_pooler(classifier: Classifier, train: Split) -> None:
    """Standardize a stock head's pooler over some training texts, if it was never trained."""
    backend = classifier.backend
    if not isinstance(backend, TransformerBackend) or backend.head_kind != "stock":
        return
    if heads.has_untrained_pooler(backend.model):
        sample = islice(train, 0, None, math.ceil(len(train) / POOLER_TEXTS))
        texts = [row.text for row in sample]
        ids, _ = encode(classifier.tokenizer, texts, min(classifier.max_length, POOLER_TOKENS))
        heads.standardize_pooler(backend.model, ids)


@torch.no_grad()
def start_head(classifier: Classifier, settings: ClassifySettings, train: Split, embed: Embed) -> bool:
    """Give a new output layer better weights than random ones. Returns whether the labels' names helped."""
    backend = backend_of(classifier)
    if not isinstance(backend, TransformerBackend) or backend.head_kind != "folded":
        _start_at_priors(classifier, settings)
        return False
    with phase("Fitting the first head"):
        if classifier.is_regression:
            probe, uses_names = _ridge_probe(classifier, train, embed), False
        else:
            probe, uses_names = _logistic_probe(classifier, settings, train, embed)
    backend.output_layer.weight.copy_(probe.weight)
    backend.output_layer.bias.copy_(probe.bias)
    return uses_names


def _start_at_priors(classifier: Classifier, settings: ClassifySettings) -> None:
    """Starting at the priors spares the first steps from learning them."""
    layer = backend_of(classifier).output_layer
    bias = layer.bias
    if classifier.is_regression:
        layer.weight *= classifier.labels.spread  # its random start is for standard units
        if bias is not None:
            bias.fill_(classifier.priors[0])
        return
    if bias is None:
        return
    if settings.reweights_labels:
        bias.zero_()
        return
    prior = prior_logits(np.array(classifier.priors), classifier.multilabel)
    if not classifier.multilabel:
        prior = prior - prior.mean()  # a softmax ignores what all its logits share
    bias.copy_(torch.from_numpy(prior))


# The linear probe


def _logistic_probe(
    classifier: Classifier, settings: ClassifySettings, train: Split, embed: Embed
) -> tuple[Linear, bool]:
    """The probe, and whether it learned from the labels' names too."""
    labels = classifier.labels
    rows = _sample(train, labels, settings.seed)
    vectors = embed(rows)
    targets = Targets.of(rows, labels)

    uses_names = False
    if settings.learn_names is not False and (names := name_rows(labels, rows)):
        name_vectors = embed(names)
        uses_names = settings.learn_names or _names_help(name_vectors, vectors, targets.values)
        if uses_names:
            vectors = torch.cat([vectors, name_vectors])
            targets = Targets.of(rows + names, labels)

    probe = fit_on_vectors(vectors, targets, first_head_penalty(len(train), labels), LEAST_SPREAD)

    # Rare labels are commoner in the sample than training will find them, so the bias is corrected.
    priors = np.array(classifier.priors)
    if settings.reweights_labels:
        priors = np.full(len(priors), 0.5)  # equal, whether the labels compete or not
    half_row = 0.5 / len(vectors)  # keeps each logarithm finite
    priors = priors.clip(half_row / len(train), 1 - half_row / len(train))
    sample_priors = targets.values.mean(0).numpy().clip(half_row, 1 - half_row)
    shift = prior_logits(priors, classifier.multilabel) - prior_logits(sample_priors, classifier.multilabel)
    return Linear(probe.weight, probe.bias + torch.from_numpy(shift).float()), uses_names


def _ridge_probe(classifier: Classifier, train: Split, embed: Embed) -> Linear:
    """It gives the label's own scale."""
    labels = classifier.labels
    rows = fixed_sample(train, SAMPLE_ROWS)
    vectors = embed(rows)
    probe = fit_on_vectors(vectors, Targets.of(rows, labels), RIDGE_PENALTY, LEAST_SPREAD)
    return Linear(probe.weight * labels.spread, probe.bias * labels.spread + labels.mean)


def _sample(train: Split, labels: LabelSpace, seed: int) -> list[Row]:
    size = int(np.clip(SAMPLE_ROWS // len(labels.names), LEAST_ROWS_OF_A_LABEL, MOST_ROWS_OF_A_LABEL))
    train = thinned(train, labels, size, seed)
    rows = track(train, "Choosing rows for the first head", len(train))
    return sample_by_label(rows, labels, size, seed)


def remembered_vectors(classifier: Classifier) -> Embed:
    """`probe_vectors` that reads each text once, as the heads of all folds need much the same ones."""
    known: dict[tuple[str, ...], Tensor] = {}

    def embed(rows: list[Row]) -> Tensor:
        if new := [row for row in rows if row.texts not in known]:
            known.update(zip((row.texts for row in new), probe_vectors(classifier, new), strict=True))
        return torch.stack([known[row.texts] for row in rows])

    return embed


def probe_vectors(classifier: Classifier, rows: list[Row]) -> Tensor:
    """[rows, width]: what the folded or the mean head reads of the texts' beginnings, before training."""
    backend = classifier.backend
    assert isinstance(backend, TransformerBackend) and backend.mean_head is not None
    first_token = backend.mean_head.reads_first_token
    limit = min(classifier.max_length, PROBE_TOKENS)
    return read_beginnings(backend.model, classifier.tokenizer, rows, limit, first_token)


def read_beginnings(body: Any, tokenizer: Any, rows: list[Row], limit: int, first_token: bool) -> Tensor:
    """[rows, width]: the normalised mean of up to `limit` tokens of each text, or its first token."""
    encoder = encoder_network(body, tokenizer.pad_token_id, not why_not_packed(body.config)).eval()
    prepack(encoder)
    ids, _ = encode_inputs(tokenizer, [row.texts for row in rows], limit)
    order = np.argsort([len(own) for own in ids], kind="stable")  # attention pads a batch to its longest
    vectors = []
    for block in row_blocks(track(order, "Reading texts for the first head", len(ids)), PROBE_BATCH_ROWS):
        batch = Sequences([ids[position] for position in block])
        hidden = encoder(batch, first_only=first_token)
        vectors.append(heads.normalised_mean(hidden, batch.mask[:, : hidden.shape[1]]))
    return torch.cat(vectors)[np.argsort(order)]


def _names_help(name_vectors: Tensor, vectors: Tensor, targets: Tensor) -> bool:
    """Whether rows tend to lie nearest to their own label's name."""
    # Names are much shorter than texts, so each kind is taken relative to its own centre.
    names = F.normalize(name_vectors - name_vectors.mean(0))
    nearest = ((vectors - vectors.mean(0)) @ names.T).argmax(1)  # [rows]
    accuracy = float((nearest == targets.argmax(1)).float().mean())
    guessing = 1 / len(names)
    return accuracy - guessing >= LEAST_NAME_GAIN * (1 - guessing)


# The rows that the starting model had


@dataclass(frozen=True)
class OldOutput:
    """The output layer that a starting model came with, and the labels of its rows."""

    names: list[str]
    layer: nn.Linear


@torch.no_grad()
def inherited_rows(old: OldOutput, earlier: ClassifierInfo | None, labels: LabelSpace) -> dict[int, Tensor]:
    """By a label's position, its old weights with its bias appended. `earlier` is the old model's record."""
    by_position = {}
    for name, row in _old_rows(old, earlier.label_space if earlier else None, labels).items():
        position = labels.position(name)
        if position is not None:
            by_position[position] = row
    return by_position


def _old_rows(old: OldOutput, old_labels: LabelSpace | None, new_labels: LabelSpace) -> dict[str, Tensor]:
    """Each old label's weights with its bias appended, under the name that it has in the new task."""
    bias = torch.zeros(len(old.names)) if old.layer.bias is None else old.layer.bias
    matrix = torch.cat([old.layer.weight, bias[:, None]], 1)  # [labels, width + 1]
    rows = dict(zip(old.names, matrix, strict=True))
    if old_labels is None:
        return rows
    # A binary column `toxic` and the label `toxic` among several are the same question.
    # The logit of the latter is the difference between the two logits of the former.
    if old_labels.kind == "multilabel" and new_labels.kind == "binary" and new_labels.columns[0] in rows:
        negative, positive = _negative_and_positive(new_labels)
        row = rows[new_labels.columns[0]]
        return {negative: -row / 2, positive: row / 2}
    if old_labels.kind == "binary" and new_labels.kind == "multilabel":
        negative, positive = _negative_and_positive(old_labels)
        return {old_labels.columns[0]: rows[positive] - rows[negative]}
    return rows


def _negative_and_positive(binary: LabelSpace) -> list[str]:
    return sorted(binary.names, key=lambda name: name == binary.positive_class.label)


@torch.no_grad()
def set_rows(layer: nn.Linear, rows: dict[int, Tensor]) -> None:
    """Write what `inherited_rows` gave into an output layer."""
    for position, row in rows.items():
        layer.weight[position] = row[:-1]
        if layer.bias is not None:
            layer.bias[position] = row[-1]


def describe_head(labels: LabelSpace, inherited: Container[int]) -> str:
    """Which labels keep their rows, for the user."""
    kept = [name for position, name in enumerate(labels.names) if position in inherited]
    new = [name for position, name in enumerate(labels.names) if position not in inherited]
    if not kept:
        return "The head is new, as its labels or its kind differ."
    if not new:
        return f"The head keeps its rows for {_listed(kept)}."
    return f"The head keeps its rows for {_listed(kept)}; new are {_listed(new)}."


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_LISTED_LABELS else f"{len(names)} labels"
