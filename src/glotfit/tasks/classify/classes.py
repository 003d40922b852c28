"""Training with `--classes`: a clustering of the pile gives its texts soft pseudo-labels.

The first head is fitted to those and to the labelled rows, and the model self-trains on a sample of them.
They stay unlabelled rows of the run, so they never count as learned.
"""

from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from glotfit.config.models import DEFAULT_ENCODER
from glotfit.data import Corpus, LabelSpace, Row
from glotfit.data.classes import name_as_words
from glotfit.data.pile import DESCRIPTION, defines_class, definitions
from glotfit.data.unlabelled import unlabelled_rows
from glotfit.engine.task import TaskInputs
from glotfit.events import Notice, Notify
from glotfit.metrics import classification
from glotfit.models.backends import Executor
from glotfit.models.loading import hub, pretrained
from glotfit.models.pooling import pools_first_token
from glotfit.predictor import fixed_sample
from glotfit.progress import phase
from glotfit.storage.urls import is_url
from glotfit.tasks.classify import clustering
from glotfit.tasks.classify.data import labels_of, row_targets, sample_by_label
from glotfit.tasks.classify.first_head import (
    LEAST_ROWS_OF_A_LABEL,
    LEAST_SPREAD,
    PROBE_TOKENS,
    probe_vectors,
    read_beginnings,
)
from glotfit.tasks.classify.linear import Targets, fit_on_vectors
from glotfit.tasks.classify.model import backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tokens import Cuts, encode_inputs

SECOND_ENCODER = "ibm-granite/granite-embedding-107m-multilingual"
# The clustering reads about this many tokens of the pile, and so many labelled rows.
MOST_CLUSTERED_TOKENS = 250_000
MOST_LABELLED_ROWS = 2000
# With fewer texts than this for each class, there are no clusters to find.
LEAST_TEXTS_OF_A_CLASS = 2
# The whole pile weighs as much as so many labelled rows of each class, so that real labels soon outweigh it.
PILE_WEIGHT_OF_A_CLASS = 20
MOST_PSEUDO_LABELLED_ROWS = 1000
PSEUDO_LABELS = "pseudo-labels"  # the name under which a run keeps them
# The typical and the doubtful texts are chosen among this many, or among ten for each class.
SURVEYED_ROWS = 500
SHOWN_TEXTS = 3
_SHOWN_CHARACTERS = 500


Arrays = dict[str, np.ndarray]


# The first head


@torch.no_grad()
def start_head(
    classifier: Classifier, corpus: Corpus, settings: ClassifySettings, notify: Notify
) -> dict[str, Arrays]:
    """Set the output layer, and the priors to the classes' shares. The result is for `Start.kept`."""
    labels = classifier.labels
    defining = _defining_rows(corpus, labels)
    of_data = filterfalse(defines_class, corpus.train)
    per_class = max(LEAST_ROWS_OF_A_LABEL, MOST_LABELLED_ROWS // len(labels.names))
    labelled = sample_by_label(of_data, labels, per_class, settings.seed)
    pile = list(unlabelled_rows(corpus)) if pseudo_labelled_count(corpus) else []
    positions = _within_budget(classifier, pile)
    rows = defining + labelled + [pile[position] for position in positions]
    first_of_pile = len(defining) + len(labelled)
    targets = row_targets(rows, labels)  # zeros for the pile

    with phase("Finding the classes"):
        others = [_vectors_of(name, rows, notify) for name in _other_encoders(settings) if pile]
        own = probe_vectors(classifier, rows)
        if pile:
            views = [*others, own.numpy()][:2]
            targets[len(defining) :] = _clustered(views, rows, targets, len(defining))
        weights = np.ones(len(rows), np.float32)
        weights[first_of_pile:] = min(1, PILE_WEIGHT_OF_A_CLASS * len(labels.names) / max(1, len(positions)))
        _fit_head(classifier, own, targets, weights)
    if not pile:
        return {}
    chosen = fixed_sample(range(len(positions)), pseudo_labelled_count(corpus))
    arrays = {"position": np.array(positions)[chosen], "target": targets[first_of_pile:][chosen]}
    return {PSEUDO_LABELS: arrays}


def _clustered(views: list[np.ndarray], rows: list[Row], targets: np.ndarray, defining: int) -> np.ndarray:
    """The targets of the texts, which follow the `defining` rows. Each view has the vectors of all rows."""
    means = targets[:defining] / targets[:defining].sum(0).clip(1)  # [defining rows, classes]
    return clustering.assign(
        texts=[vectors[defining:] for vectors in views],
        definitions=[means.T @ vectors[:defining] for vectors in views],
        langs=[row.key for row in rows[defining:]],
        known=targets[defining:],
    )


def _fit_head(classifier: Classifier, vectors: Tensor, targets: np.ndarray, weights: np.ndarray) -> None:
    labels = classifier.labels
    penalty = min(0.3, 2 / len(labels.names))  # many classes need finer distinctions
    fitted = Targets(torch.from_numpy(targets), torch.from_numpy(weights), labels.kind)
    # The fit scales the weights to a mean of 1.
    probe = fit_on_vectors(vectors, fitted, penalty / float(weights.mean()), LEAST_SPREAD)
    layer = backend_of(classifier).output_layer
    layer.weight.copy_(probe.weight)
    layer.bias.copy_(probe.bias)
    classifier.priors = np.average(targets.astype(np.float64), 0, weights).tolist()


def _defining_rows(corpus: Corpus, labels: LabelSpace) -> list[Row]:
    """Each name that is in words, alone and in a sentence, and each description."""
    rows = [row for row in definitions(corpus) if row.extra == DESCRIPTION]
    for name in labels.names:
        words = name_as_words(name)
        if any(map(str.isalpha, words)):
            rows += [Row(text, labels=(name,)) for text in (words, f"This text is about {words}.")]
    return rows


def _other_encoders(settings: ClassifySettings) -> list[str]:
    """Two sentence encoders sort the texts, as they make different mistakes. The model may be one of them.

    A model from the user's own storage does so alone, and needs no hub.
    """
    model = settings.model or DEFAULT_ENCODER
    if Path(model).is_absolute() or is_url(model):
        return []
    return [name for name in (DEFAULT_ENCODER, SECOND_ENCODER) if name != model]


def _vectors_of(name: str, rows: list[Row], notify: Notify) -> np.ndarray:
    """[rows, width] from one of `_other_encoders`."""
    folder = hub.locate(name, lambda text: notify(Notice(text)))
    body = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder))
    first_token = pools_first_token(folder)
    return read_beginnings(body, pretrained.load_tokenizer(folder), rows, PROBE_TOKENS, first_token).numpy()


def _within_budget(classifier: Classifier, pile: list[Row]) -> list[int]:
    """The positions of as many texts as have `MOST_CLUSTERED_TOKENS`."""
    if not pile:
        return []
    sample = fixed_sample(pile, 200)  # to judge their lengths by
    limit = min(classifier.max_length, PROBE_TOKENS)
    ids, _ = encode_inputs(classifier.tokenizer, [row.texts for row in sample], limit)
    return fixed_sample(range(len(pile)), MOST_CLUSTERED_TOKENS * len(ids) // sum(map(len, ids)))


# Self-training


def pseudo_labelled_count(corpus: Corpus) -> int:
    """How many of the pile's texts to train on. It is 0 for a pile that is too small to use."""
    texts = len(corpus.all_training) - len(corpus.train)
    classes = len(labels_of(corpus).names)
    if texts < LEAST_TEXTS_OF_A_CLASS * classes:
        return 0
    return min(texts, PILE_WEIGHT_OF_A_CLASS * classes, MOST_PSEUDO_LABELLED_ROWS)


def pseudo_labelled(classifier: Classifier, task_inputs: TaskInputs) -> tuple[list[Row], np.ndarray | None]:
    """The pile's texts to train on, and their [rows, classes] soft labels."""
    count = pseudo_labelled_count(task_inputs.corpus)
    if not count:
        return [], None
    pile = list(unlabelled_rows(task_inputs.corpus))

    def by_starting_model() -> list[Arrays]:
        """Where an earlier run has given the head, that is the teacher."""
        positions = fixed_sample(range(len(pile)), count)
        network = classifier.torch_backend.network
        device = next(network.parameters()).device
        network.to(task_inputs.executor.layout.device).eval()
        logits = classifier.all_outputs([pile[each] for each in positions], task_inputs.executor, Cuts())
        network.to(device)  # the engine places it for training
        targets = classification.probabilities(logits, multilabel=False).astype(np.float32)
        return [{"position": np.array(positions), "target": targets}]

    kept = task_inputs.keep(PSEUDO_LABELS, by_starting_model)
    return [pile[position] for position in kept["position"]], kept["target"]


# What the trained model makes of the pile


def survey(classifier: Classifier, corpus: Corpus, executor: Executor, keep_texts: bool) -> dict[str, Any]:
    """`classes` in metrics.json: each class's share of a sample, and its typical and its doubtful texts."""
    names = classifier.labels.names
    rows = fixed_sample(list(unlabelled_rows(corpus)), max(SURVEYED_ROWS, 10 * len(names)))
    if not rows:
        return {"rows": 0, "by_class": {}}
    logits = classifier.all_outputs(rows, executor, Cuts())
    second, first = np.sort(logits)[:, -2:].T
    surest_first = np.argsort(second - first, kind="stable")
    answers = logits.argmax(1)[surest_first]

    def shown(indexes: np.ndarray) -> list[dict[str, Any]]:
        places = []
        for row in (rows[index] for index in indexes):
            text = {"text": " ".join(row.texts)[:_SHOWN_CHARACTERS]} if keep_texts else {}
            places.append({"file": Path(row.file).name, "line": row.line, "lang": row.key} | text)
        return places

    by_class = {}
    for label, name in enumerate(names):
        surer, others = np.array_split(surest_first[answers == label], 2)
        by_class[name] = {
            "share": (len(surer) + len(others)) / len(rows),
            "typical": shown(surer[:SHOWN_TEXTS]),
            "doubtful": shown(others[::-1][:SHOWN_TEXTS]),
        }
    return {"rows": len(rows), "by_class": by_class}
