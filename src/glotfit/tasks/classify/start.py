"""The classifier that training starts from, and the defaults that fit it and the data."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace, tokenizer_findings
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.metrics.calibration import Calibration
from glotfit.metrics.classification import prior_logits
from glotfit.models.loading import hub
from glotfit.models.loading.pretrained import default_rate
from glotfit.models.trainable import with_rate
from glotfit.runs.folder import read_notes
from glotfit.runs.records import ModelInfo
from glotfit.tasks import task_spec
from glotfit.tasks.base import Start, enough_epochs, windows
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.classify.predictor import Classifier, target_matrix
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.transformer import POOLER_TEXTS, TransformerClassifier

_LSTM_SHAPE = {"embedding_size": 128, "hidden_size": 256, "layers": 1, "bidirectional": True}
_LSTM_ONLY = (*_LSTM_SHAPE, "vocabulary_size")


def open_classifier(folder: Path, notes: ModelInfo, plain: bool) -> Classifier:
    classifier = (LstmClassifier if notes["head"] == "lstm" else TransformerClassifier).open(
        folder, notes, plain
    )
    classifier.calibration = Calibration(**notes.get("calibration", {}))
    return classifier


def start(settings: ClassifySettings, corpus: Corpus, notify: Notify) -> Start:
    labels, rows = corpus.labels, len(corpus.train)
    assert labels is not None
    totals = sum(
        target_matrix([labels.encode(row) for row in window], len(labels.names)).sum(0, np.float64)
        for window in windows(corpus.train)
    )
    shares = (np.asarray(totals) / rows).tolist()
    settings = settings.with_defaults(
        model=DEFAULT_ENCODER,
        batch_size=16 if rows < 2000 else 32,
        best_by="macro_f1" if labels.kind == "multiclass" else "roc_auc",
    )
    assert settings.model and settings.batch_size
    steps = math.ceil(rows / settings.batch_size)
    folder = (
        None if settings.model == RECURRENT else hub.locate(settings.model, lambda text: notify(Notice(text)))
    )
    notes = read_notes(folder) if folder else {}
    if notes.get("task") == "lm":
        raise ModelError(f"{settings.model} is a language model, which a classifier cannot start from.")
    earlier = notes if notes.get("task") == "classify" else {}
    settings = settings.with_defaults(max_length=earlier.get("max_length"))

    classifier: Classifier
    old: tuple[list[str], nn.Linear] | None = None
    if folder is None or earlier.get("head") == "lstm":
        settings.refuse(("head", "head_dropout"), "is for transformers, not for an LSTM")
        if settings.preset == "fast":
            notify(Notice("--preset fast changes nothing here: an LSTM has no pretrained layers to fix."))
        shape = {name: earlier["shape"][name] for name in _LSTM_SHAPE} if earlier else {}
        settings = settings.with_fixed(shape).with_defaults(
            **_LSTM_SHAPE, vocabulary_size=8000, dropout=0.4, max_length=256, lr=5e-3, warmup=0.03
        )
        settings = settings.with_epochs(enough_epochs(steps, least=3, most=30, wanted_steps=2500))
        if folder is None:
            classifier = LstmClassifier.create(corpus.train, settings, labels, shares)
        else:
            previous = LstmClassifier.open(folder, ModelInfo.parse(earlier), settings.plain)
            classifier = previous.with_labels(settings, labels, shares)
            old = list(previous.labels.names), previous.output_layer
    else:
        settings.refuse(_LSTM_ONLY, "is for --model lstm")
        settings = settings.with_defaults(head=earlier.get("head", "stock"))
        classifier, old = TransformerClassifier.create(folder, settings, labels, shares)
        sample = islice(corpus.train, 0, None, math.ceil(rows / POOLER_TEXTS))
        classifier.fit_pooler(row.text for row in sample)
        settings = settings.with_defaults(max_length=classifier.max_length, head_lr=1e-3, warmup=0.1)
        settings = with_rate(
            settings, default_rate(classifier.model.config.hidden_size), classifier.model.config
        )
        settings = settings.with_epochs(
            enough_epochs(steps, least=2 if rows > 50_000 else 3, most=12, wanted_steps=120)
        )

    _initialize_output(classifier, settings, old, earlier, notify)
    findings = []
    if folder:
        findings = tokenizer_findings(
            task_spec("classify").reading(),
            corpus.train,
            classifier.tokenizer,
            classifier.max_length,
            cut=False,
        )
    return Start(classifier, settings, findings, folder)


@torch.no_grad()
def _initialize_output(
    classifier: Classifier,
    settings: ClassifySettings,
    old: tuple[list[str], nn.Linear] | None,
    earlier: dict[str, Any],
    notify: Notify,
) -> None:
    output, labels = classifier.output_layer, classifier.labels
    if output.bias is not None:
        # Starting at the labels' shares spares the first steps from learning them.
        evened = "label" in settings.balance or settings.class_weights != "none"
        prior = prior_logits(np.array(classifier.shares), classifier.multilabel)
        output.bias.copy_(
            torch.from_numpy((prior if classifier.multilabel else prior - prior.mean()) * (not evened))
        )
    if old is None and not earlier:
        return
    rows = (
        _old_rows(*old, LabelSpace.from_dict(earlier["labels"]) if earlier else None, labels) if old else {}
    )
    kept = [name for name in labels.names if name in rows]
    for name in kept:
        output.weight[labels.names.index(name)] = rows[name][:-1]
        if output.bias is not None:
            output.bias[labels.names.index(name)] = rows[name][-1]
    new = [name for name in labels.names if name not in rows]
    if not kept:
        head = "The head is new, as its labels or its kind differ."
    else:
        head = f"The head keeps its rows for {_listed(kept)}" + (f"; new are {_listed(new)}." if new else ".")
    notify(Notice(f"The encoder of {settings.model} is kept. {head}"))


def _old_rows(
    names: list[str], output: nn.Linear, old: LabelSpace | None, new: LabelSpace
) -> dict[str, torch.Tensor]:
    """Each old label's weights with its bias appended, under the name that it has in the new task."""
    bias = torch.zeros(len(names)) if output.bias is None else output.bias
    rows = dict(zip(names, torch.cat([output.weight, bias[:, None]], 1), strict=True))
    # A binary column `toxic` and the label `toxic` among several are the same question.
    if old and old.kind == "multilabel" and new.kind == "binary" and new.columns[0] in rows:
        return {new.names[0]: -rows[new.columns[0]] / 2, new.names[1]: rows[new.columns[0]] / 2}
    if old and old.kind == "binary" and new.kind == "multilabel":
        return {old.columns[0]: rows[names[1]] - rows[names[0]]}
    return rows


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{len(names)} labels"
