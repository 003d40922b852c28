"""The classifier that training starts from, and the defaults that fit it and the data."""

import math
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace, Split, tokenizer_findings
from glotfit.data.findings import counted
from glotfit.data.rows.cache import cached_pass
from glotfit.engine.task import Start, enough_epochs
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.classification import prior_logits
from glotfit.metrics.score import Score
from glotfit.models.loading import hub
from glotfit.predictor import row_blocks
from glotfit.progress import phase, track
from glotfit.runs.records import ModelInfo, find_model_info
from glotfit.tasks import task_spec
from glotfit.tasks.classify import defaults
from glotfit.tasks.classify.fitted_head import fit_head
from glotfit.tasks.classify.folds import fit_fold_heads
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.classify.predictor import Classifier, target_matrix
from glotfit.tasks.classify.settings import ClassifySettings, ResolvedLstmSettings
from glotfit.tasks.classify.spec import CLASS_SCORES, CLASSIFY, REGRESSION_SCORES
from glotfit.tasks.classify.static import StaticClassifier
from glotfit.tasks.classify.transformer import POOLER_TEXTS, OldOutput, TransformerClassifier, default_head
from glotfit.tasks.long_texts import as_trained

_LSTM_SHAPE = {"embedding_size": 128, "hidden_size": 256, "layers": 1, "bidirectional": True}
_LSTM_DEFAULTS = {"vocabulary_size": 8000, "dropout": 0.4, "max_length": 256, "lr": 5e-3, "warmup": 0.03}
BEST_BY = {"binary": "roc_auc", "multilabel": "roc_auc", "multiclass": "macro_f1", "regression": "rmse"}
_MOST_LISTED_LABELS = 8


def open_classifier(folder: Path, info: ModelInfo, plain: bool) -> Classifier:
    """The kind of classifier that glotfit.json names, with its calibration."""
    info = ClassifierInfo.of(info)
    classifier: Classifier
    if info.head == "lstm":
        classifier = LstmClassifier.open(folder, info, plain)
    elif info.head == "static":
        classifier = StaticClassifier.open(folder, info)
    else:
        classifier = TransformerClassifier.open(folder, info, plain)
    classifier.calibration = info.calibration
    classifier.prototypes = info.prototypes
    classifier.long_texts = info.long_texts
    classifier.use_standard_units()
    return classifier


def start(settings: ClassifySettings, corpus: Corpus, notify: Notify) -> Start:
    """A new LSTM, or a pretrained model or an earlier run under a new output layer."""
    train = corpus.train
    labels = corpus.labels
    assert labels is not None  # the task's `Reading` always finds them
    shares = cached_pass(train, ["shares", labels.to_dict()], lambda: _label_shares(train, labels)).tolist()
    name = DEFAULT_ENCODER if settings.model is None else settings.model
    batch_size = settings.batch_size or defaults.default_batch_size(len(train))
    _refuse_misfits(settings, labels)
    settings = defaults.self_training_defaults(settings, corpus, labels)
    settings = settings.with_defaults(model=name, batch_size=batch_size, best_by=BEST_BY[labels.kind])
    steps_in_epoch = math.ceil(len(train) / batch_size)

    classifier: Classifier
    if name == RECURRENT:
        settings = _lstm_defaults(settings, steps_in_epoch, notify)
        classifier = LstmClassifier.create(train, _resolved_lstm(settings), labels, shares)
        classifier.long_texts = settings.long_texts or "cut"
        settings = settings.with_defaults(long_texts=classifier.long_texts)
        _start_at_prior(classifier, settings)
        return Start(classifier, defaults.refit_defaults(settings, corpus, notify))

    folder = hub.locate(name, lambda text: notify(Notice(text)))
    earlier = _earlier_classifier(folder, name)
    if earlier and earlier.head == "static":
        raise ModelError(
            f"{name} is a static student, which cannot be trained further. Start from its teacher."
        )
    if earlier:
        settings = settings.with_defaults(max_length=earlier.max_length)
    old_output: OldOutput | None
    if earlier and earlier.head == "lstm":
        settings = settings.with_fixed({size: earlier.shape[size] for size in _LSTM_SHAPE})
        settings = _lstm_defaults(settings, steps_in_epoch, notify)
        previous = LstmClassifier.open(folder, earlier, settings.plain)
        classifier = previous.with_labels(_resolved_lstm(settings), labels, shares)
        old_output = OldOutput(list(previous.labels.names), previous.output_layer)
    else:
        settings.refuse([*_LSTM_SHAPE, "vocabulary_size"], "is for --model lstm")
        settings = settings.with_defaults(head=earlier.head if earlier else default_head(folder))
        classifier, old_output = TransformerClassifier.create(folder, settings, labels, shares)
        sample = islice(train, 0, None, math.ceil(len(train) / POOLER_TEXTS))
        classifier.fit_pooler(row.text for row in sample)
        settings = settings.with_defaults(max_length=classifier.max_length)
        has_pairs = isinstance(corpus.columns["text"], list)
        settings = defaults.transformer_defaults(
            settings, classifier.model.config, len(train), labels, has_pairs
        )
    classifier.long_texts = settings.long_texts or as_trained(folder)
    settings = settings.with_defaults(long_texts=classifier.long_texts)
    settings = defaults.refit_defaults(settings, corpus, notify)

    if earlier and (earlier.label_space.kind == "regression") != classifier.is_regression:
        old_output = None  # a number and a logit are not the same, even under one name
    if old_output is None or _has_new_labels(old_output, earlier, labels):

        def start_fold_head(rows: Split) -> None:
            _start_head(classifier, settings, rows, notify=lambda notice: None)
            if old_output:
                _keep_old_rows(classifier, old_output, earlier)

        if settings.folds and settings.head == "folded":  # no other head is fitted to the rows
            fit_fold_heads(classifier, corpus, start_fold_head)
        uses_names = _start_head(classifier, settings, train, notify)
        # Among many rows, one more of each label is not worth training on.
        settings = settings.with_defaults(learn_names=uses_names and len(train) < defaults.FEW_ROWS)
    if old_output or earlier:
        kept = _keep_old_rows(classifier, old_output, earlier) if old_output else []
        notify(Notice(f"The encoder of {name} is kept. {_describe_head(labels, kept)}"))
    findings = tokenizer_findings(
        CLASSIFY.reading(), train, classifier.tokenizer, classifier.max_length, cut=False
    )
    return Start(classifier, settings, findings, folder)


def _refuse_misfits(settings: ClassifySettings, labels: LabelSpace) -> None:
    scores: tuple[Score, ...] = CLASS_SCORES
    if labels.kind == "regression":
        scores = REGRESSION_SCORES
        settings.refuse(["class_weights", "label_smoothing"], "is for classes, and this is a regression")
        if "label" in settings.balance:
            raise SettingsError("A regression has no classes to balance. Give --balance lang, or --weight.")
    names = [*(score.name for score in scores), "loss"]
    if settings.best_by not in (None, *names):
        raise SettingsError(
            f"--best-by cannot be {settings.best_by!r} for {labels.kind} labels. "
            f"Choose from {', '.join(names)}."
        )


def _label_shares(train: Split, labels: LabelSpace) -> np.ndarray:
    """How common each label is, or a regression's mean."""
    if labels.kind == "regression":
        return np.array([math.fsum(row.score or 0 for row in train) / len(train)])
    totals = np.zeros(len(labels.names))
    for rows in row_blocks(track(train, "Counting the labels", len(train))):
        targets = target_matrix([labels.encode(row) for row in rows], len(labels.names))
        totals += targets.sum(0, np.float64)
    return totals / len(train)


def _earlier_classifier(folder: Path, name: str) -> ClassifierInfo | None:
    """None unless the starting model is a classifier that glotfit saved."""
    info = find_model_info(folder)
    if info is None:
        return None
    if info.task == CLASSIFY.name:
        return ClassifierInfo.of(info)
    if not (folder / "config.json").is_file():
        kind = task_spec(info.task).reporting().card_title.lower()  # such as "a recurrent language model"
        raise ModelError(f"{name} is {kind}, which a classifier cannot start from.")
    return None


def _lstm_defaults(settings: ClassifySettings, steps_in_epoch: int, notify: Notify) -> ClassifySettings:
    settings.refuse(["head", "head_dropout", "lora"], "is for transformers, not for an LSTM")
    if settings.preset == "fast":
        notify(Notice("--preset fast changes nothing here: an LSTM has no pretrained layers to freeze."))
    layers = settings.layers or _LSTM_SHAPE["layers"]
    if settings.freeze.isdigit() and int(settings.freeze) > layers:
        raise SettingsError(f"--freeze {settings.freeze}: this model has only {counted(layers, 'layer')}.")
    settings = settings.with_defaults(**_LSTM_SHAPE, **_LSTM_DEFAULTS)
    return settings.with_epochs(enough_epochs(steps_in_epoch, least=3, most=30, wanted_steps=2500))


def _resolved_lstm(settings: ClassifySettings) -> ResolvedLstmSettings:
    return ResolvedLstmSettings.parse(settings.model_dump())


@torch.no_grad()
def _start_head(classifier: Classifier, settings: ClassifySettings, train: Split, notify: Notify) -> bool:
    """Give a new output layer better weights than random ones. Returns whether the labels' names helped."""
    if not isinstance(classifier, TransformerClassifier) or classifier.head_kind != "folded":
        _start_at_prior(classifier, settings)
        return False
    shares = np.array(classifier.shares)
    if _reweights_labels(settings):
        shares = np.full(len(shares), 0.5)  # equal, whether the labels compete or not
    with phase("Fitting the first head"):
        head, uses_names = fit_head(classifier.starting_vectors, train, classifier.labels, shares, settings)
    classifier.output_layer.weight.copy_(head.weight)
    classifier.output_layer.bias.copy_(head.bias)
    if uses_names:
        notify(Notice("The labels' names describe their rows, so each counts as one more row."))
    return uses_names


def _reweights_labels(settings: ClassifySettings) -> bool:
    """Whether training does not see the labels at their own shares."""
    return "label" in settings.balance or settings.class_weights != "none"


@torch.no_grad()
def _start_at_prior(classifier: Classifier, settings: ClassifySettings) -> None:
    """Starting at the labels' shares spares the first steps from learning them."""
    bias = classifier.output_layer.bias
    if classifier.is_regression:
        classifier.output_layer.weight *= classifier.labels.spread  # its random start is for standard units
        if bias is not None:
            bias.fill_(classifier.shares[0])
        return
    if bias is None:
        return
    if _reweights_labels(settings):
        bias.zero_()
        return
    prior = prior_logits(np.array(classifier.shares), classifier.multilabel)
    if not classifier.multilabel:
        prior = prior - prior.mean()  # a softmax ignores what all its logits share
    bias.copy_(torch.from_numpy(prior))


@torch.no_grad()
def _keep_old_rows(classifier: Classifier, old: OldOutput, earlier: ClassifierInfo | None) -> list[str]:
    """Copy the output layer's rows for the labels that the starting model had too. Returns those."""
    labels = classifier.labels
    output = classifier.output_layer
    kept = set()
    for name, row in _old_rows(old, earlier.label_space if earlier else None, labels).items():
        position = labels.position(name)
        if position is None:
            continue
        output.weight[position] = row[:-1]
        if output.bias is not None:
            output.bias[position] = row[-1]
        kept.add(position)
    return [labels.names[position] for position in sorted(kept)]


def _has_new_labels(old: OldOutput, earlier: ClassifierInfo | None, labels: LabelSpace) -> bool:
    old_names = _old_rows(old, earlier.label_space if earlier else None, labels)
    return not set(range(len(labels.names))) <= {labels.position(name) for name in old_names}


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
        negative, positive = new_labels.names
        row = rows[new_labels.columns[0]]
        return {negative: -row / 2, positive: row / 2}
    if old_labels.kind == "binary" and new_labels.kind == "multilabel":
        negative, positive = old.names
        return {old_labels.columns[0]: rows[positive] - rows[negative]}
    return rows


def _describe_head(labels: LabelSpace, kept: list[str]) -> str:
    if not kept:
        return "The head is new, as its labels or its kind differ."
    known = set(kept)
    new = [name for name in labels.names if name not in known]
    if not new:
        return f"The head keeps its rows for {_listed(kept)}."
    return f"The head keeps its rows for {_listed(kept)}; new are {_listed(new)}."


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_LISTED_LABELS else f"{len(names)} labels"
