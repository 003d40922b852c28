"""Training with `--classes`: a first head from what defines the classes, and pseudo-labels from that head.

The head is fitted to the labelled rows and to a clustering of the pile. The model then self-trains on the
texts that this head is surest of. Those stay unlabelled rows of the run, so they never count as learned.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from glotfit.data import Corpus, Row
from glotfit.data.classes import name_as_words
from glotfit.data.pile import DESCRIPTION, defines_class, definitions
from glotfit.data.unlabelled import unlabelled_rows
from glotfit.engine.task import TaskInputs
from glotfit.models.backends import Executor
from glotfit.predictor import fixed_sample
from glotfit.progress import phase
from glotfit.tasks.classify import clustering
from glotfit.tasks.classify.data import row_targets, sample_by_label
from glotfit.tasks.classify.first_head import LEAST_SPREAD, PROBE_TOKENS, probe_vectors
from glotfit.tasks.classify.linear import LOGISTIC_PENALTY, Targets, fit_on_vectors
from glotfit.tasks.classify.model import backend_of
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tokens import Cuts, encode_inputs

# The clustering reads about this many tokens of the pile, and so many labelled rows.
MOST_CLUSTERED_TOKENS = 200_000
MOST_LABELLED_ROWS = 2000
# With fewer texts than this for each class, there are no clusters to find.
LEAST_TEXTS_OF_A_CLASS = 2
# Of this many texts, the surer half of each class is trained on.
CANDIDATES = 2000
# The typical and the doubtful texts are chosen among this many, or among ten for each class.
SURVEYED_ROWS = 500
SHOWN_TEXTS = 3
_SHOWN_CHARACTERS = 500


def pile_sample(corpus: Corpus, size: int) -> list[Row]:
    return fixed_sample(list(unlabelled_rows(corpus)), size)


# The first head


@torch.no_grad()
def start_head(classifier: Classifier, corpus: Corpus, seed: int) -> None:
    """Set the output layer, and the priors to the classes' shares among the texts."""
    labels = classifier.labels
    count = len(labels.names)
    of_data = (row for row in corpus.train if not defines_class(row))
    labelled = sample_by_label(of_data, labels, max(5, MOST_LABELLED_ROWS // count), seed)
    names = [Row(name_as_words(name), labels=(name,)) for name in labels.names]
    defined = [row for row in names if any(map(str.isalpha, row.text))]
    defined += [row for row in definitions(corpus) if row.extra == DESCRIPTION]
    texts = labelled + _within_budget(classifier, corpus)

    with phase("Fitting the first head"):
        rows = defined + texts
        vectors = probe_vectors(classifier, rows).numpy()
        targets = row_targets(rows, labels)  # zeros for the pile
        own, rest = slice(len(defined)), slice(len(defined), None)
        if len(texts) > len(labelled):
            anchors = targets[own].T @ vectors[own] / targets[own].sum(0).clip(1)[:, None]
            targets[rest] = clustering.assign(vectors[rest], anchors, targets[rest])
        fitted = Targets(torch.from_numpy(targets), torch.ones(len(rows)), labels.kind)
        probe = fit_on_vectors(torch.from_numpy(vectors), fitted, LOGISTIC_PENALTY, LEAST_SPREAD)
    layer = backend_of(classifier).output_layer
    layer.weight.copy_(probe.weight)
    layer.bias.copy_(probe.bias)
    classifier.priors = targets.mean(0, np.float64).tolist()


def _within_budget(classifier: Classifier, corpus: Corpus) -> list[Row]:
    """As many of the pile's texts as have `MOST_CLUSTERED_TOKENS`."""
    sample = pile_sample(corpus, 200)
    if len(sample) < min(200, LEAST_TEXTS_OF_A_CLASS * len(classifier.labels.names)):
        return []
    limit = min(classifier.max_length, PROBE_TOKENS)
    ids, _ = encode_inputs(classifier.tokenizer, [row.texts for row in sample], limit)
    return pile_sample(corpus, MOST_CLUSTERED_TOKENS * len(ids) // sum(map(len, ids)))


# Self-training


def pseudo_labelled_count(corpus: Corpus) -> int:
    """About how many rows `pseudo_labelled` will give."""
    return min(len(corpus.all_training) - len(corpus.train), CANDIDATES) // 2


def pseudo_labelled(classifier: Classifier, task_inputs: TaskInputs) -> list[Row]:
    """Of each class, the half of the texts that the starting model is surer of, with that class as label."""
    candidates = pile_sample(task_inputs.corpus, CANDIDATES)
    if not candidates:
        return []

    def starting_outputs() -> list[dict[str, np.ndarray]]:
        network = classifier.torch_backend.network
        device = next(network.parameters()).device
        network.to(task_inputs.executor.layout.device).eval()
        chosen, margins = _answers(classifier, candidates, task_inputs.executor)
        network.to(device)  # the engine places it for training
        return [{"chosen": chosen, "margin": margins}]

    # Kept in the run, as another device would choose other rows.
    kept = task_inputs.keep("pseudo-labels", starting_outputs)
    rows = []
    for position, name in enumerate(classifier.labels.names):
        ranked = _surest_first(kept["chosen"] == position, kept["margin"])
        surer_half = ranked[: (len(ranked) + 1) // 2]
        rows += [replace(candidates[index], labels=(name,), extra=None) for index in surer_half]
    return rows


def _answers(classifier: Classifier, rows: list[Row], executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and by how much its logit leads the next one."""
    logits = classifier.all_outputs(rows, executor, Cuts(), "cut")
    second, first = np.sort(logits)[:, -2:].T
    return logits.argmax(1), first - second


def _surest_first(is_member: np.ndarray, margins: np.ndarray) -> np.ndarray:
    members = np.flatnonzero(is_member)
    return members[np.argsort(-margins[members], kind="stable")]


# What the trained model makes of the pile


def survey(classifier: Classifier, corpus: Corpus, executor: Executor, keep_texts: bool) -> dict[str, Any]:
    """`classes` in metrics.json: each class's share of a sample, and its typical and its doubtful texts."""
    names = classifier.labels.names
    rows = pile_sample(corpus, max(SURVEYED_ROWS, 10 * len(names)))
    if not rows:
        return {"rows": 0, "by_class": {}}
    chosen, margins = _answers(classifier, rows, executor)

    def shown(indexes: np.ndarray) -> list[dict[str, Any]]:
        places = []
        for row in (rows[index] for index in indexes):
            text = {"text": " ".join(row.texts)[:_SHOWN_CHARACTERS]} if keep_texts else {}
            places.append({"file": Path(row.file).name, "line": row.line, "lang": row.key} | text)
        return places

    by_class = {}
    for position, name in enumerate(names):
        ranked = _surest_first(chosen == position, margins)
        surer, others = np.array_split(ranked, 2)
        by_class[name] = {
            "share": len(ranked) / len(rows),
            "typical": shown(surer[:SHOWN_TEXTS]),
            "doubtful": shown(others[::-1][:SHOWN_TEXTS]),
        }
    return {"rows": len(rows), "by_class": by_class}
