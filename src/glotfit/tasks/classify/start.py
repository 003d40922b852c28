"""The classifier that training starts from: a new LSTM, or an earlier model under a new output layer."""

from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace, Split, tokenizer_findings
from glotfit.engine.task import Start
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics.score import Score
from glotfit.models import folding, heads, pooling
from glotfit.models.heads import FoldedHead, MeanHead
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.recurrent.classifier import LstmClassifierNetwork, LstmShape
from glotfit.runs.records import find_model_info
from glotfit.tasks import sizes, task_spec
from glotfit.tasks.classify import classes, defaults, first_head
from glotfit.tasks.classify.bpe import learn_tokenizer
from glotfit.tasks.classify.data import DATA_SPEC, label_priors, labels_of
from glotfit.tasks.classify.first_head import OldOutput
from glotfit.tasks.classify.folds import fit_fold_heads
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.model import (
    HEAD_FILE,
    STOCK_CLASS,
    LstmBackend,
    TransformerBackend,
    backend_of,
    load_mean_head,
)
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings, ResolvedLstmSettings
from glotfit.tasks.classify.spec import BEST_BY, CLASS_SCORES, CLASSIFY, DEFAULT_LENGTHS, REGRESSION_SCORES
from glotfit.tasks.training_tokens import default_long_texts

TOKENIZER_ROWS = 200_000  # more add memory and no better pieces
MEAN_HEAD_DROPOUT = 0.1
_NEEDS_ENCODER = "needs a pretrained encoder, which knows what their names mean"


def start(settings: ClassifySettings, corpus: Corpus, notify: Notify) -> Start:
    train = corpus.train
    labels = labels_of(corpus)
    priors = label_priors(train, labels)
    _validate(settings, labels)
    settings = defaults.self_training_defaults(settings, corpus, labels)
    rows = len(train) + (classes.pseudo_labelled_count(corpus) if settings.classes else 0)
    batch_size = defaults.default_batch_size(rows)
    name = DEFAULT_ENCODER if settings.model is None else settings.model
    settings = settings.with_defaults(model=name, batch_size=batch_size, best_by=BEST_BY[labels.kind])

    if name == RECURRENT:
        settings.refuse(["classes"], _NEEDS_ENCODER)
        settings = defaults.lstm_defaults(settings, len(train), notify)
        classifier = _new_lstm(train, _resolved_lstm(settings), labels, priors)
        settings = _with_long_texts(classifier, settings, train)
        first_head.start_head(classifier, settings, train, first_head.remembered_vectors(classifier))
        return Start(classifier, defaults.refit_defaults(settings, corpus, notify))

    folder = hub.locate(name, lambda text: notify(Notice(text)))
    earlier = _earlier_classifier(folder, name)
    if earlier:
        settings = settings.with_defaults(max_length=earlier.max_length)
    old_output: OldOutput | None
    if earlier and earlier.head == "lstm":
        settings.refuse(["classes"], _NEEDS_ENCODER)
        settings = settings.with_fixed({size: earlier.shape[size] for size in defaults.LSTM_SHAPE})
        settings = defaults.lstm_defaults(settings, len(train), notify)
        classifier, old_output = _from_earlier_lstm(folder, earlier, _resolved_lstm(settings), labels, priors)
    else:
        settings.refuse([*defaults.LSTM_SHAPE, "vocabulary_size"], "is for --model lstm")
        if settings.classes:
            settings = _with_head_for_classes(settings, folder)
        settings = settings.with_defaults(head=earlier.head if earlier else default_head(folder))
        classifier, old_output = new_transformer(folder, settings, labels, priors)
        first_head.fit_pooler(classifier, train)
        config = classifier.torch_backend.model.config
        has_pairs = isinstance(corpus.columns["text"], list)
        settings = settings.with_defaults(max_length=classifier.max_length)
        settings = defaults.transformer_defaults(settings, config, rows, labels, has_pairs)
    read = corpus.all_training if settings.classes else train
    settings = _with_long_texts(classifier, settings, read)
    settings = defaults.refit_defaults(settings, corpus, notify)

    inherited = {}
    # A number and a logit are not the same, even under one name.
    if old_output and (earlier is None or earlier.is_regression == classifier.is_regression):
        inherited = first_head.inherited_rows(old_output, earlier, labels)
    kept = {}
    if settings.classes and len(inherited) < len(labels.names):
        inherited = {}  # the rows of one head have to be fitted together
        kept = classes.start_head(classifier, corpus, settings, notify)
    else:
        settings = _start_output_layer(classifier, settings, corpus, inherited, notify)
    if old_output or earlier:
        notify(Notice(f"The encoder of {name} is kept. {first_head.describe_head(labels, inherited)}"))
    findings = tokenizer_findings(DATA_SPEC, read, classifier.tokenizer, classifier.max_length, cut=False)
    return Start(classifier, settings, findings, folder, kept)


def _with_long_texts(classifier: Classifier, settings: ClassifySettings, train: Split) -> ClassifySettings:
    """Decide whether training reads windows, in the settings and in the classifier."""
    classifier.long_texts = settings.long_texts or default_long_texts(train, classifier.are_long)
    return settings.with_defaults(long_texts=classifier.long_texts)


def _validate(settings: ClassifySettings, labels: LabelSpace) -> None:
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


def _earlier_classifier(folder: Path, name: str) -> ClassifierInfo | None:
    """None unless the starting model is a classifier that glotfit saved."""
    info = find_model_info(folder)
    if info is None:
        return None
    if info.task == CLASSIFY.name:
        earlier = ClassifierInfo.of(info)
        if earlier.head == "static":
            raise ModelError(
                f"{name} is a static student, which cannot be trained further. Start from its teacher."
            )
        return earlier
    if not (folder / "config.json").is_file():
        kind = task_spec(info.task).reporter().card_title.lower()  # such as "a recurrent language model"
        raise ModelError(f"{name} is {kind}, which a classifier cannot start from.")
    return None


def _start_output_layer(
    classifier: Classifier,
    settings: ClassifySettings,
    corpus: Corpus,
    inherited: dict[int, Tensor],
    notify: Notify,
) -> ClassifySettings:
    """Fit the rows of new labels, and keep the `inherited` ones. The result has `learn_names` decided."""
    layer = backend_of(classifier).output_layer
    if len(inherited) == len(classifier.labels.names):
        first_head.set_rows(layer, inherited)
        return settings

    embed = first_head.remembered_vectors(classifier)

    def fit_to(rows: Split) -> bool:
        uses_names = first_head.start_head(classifier, settings, rows, embed)
        first_head.set_rows(layer, inherited)
        return uses_names

    if settings.folds and settings.head == "folded":  # no other head is fitted to the rows
        fit_fold_heads(backend_of(classifier), corpus, fit_to)
    uses_names = fit_to(corpus.train)
    if uses_names:
        notify(Notice("The labels' names describe their rows, so each counts as one more row."))
    # Among many rows, one more of each label is not worth training on.
    return settings.with_defaults(learn_names=uses_names and len(corpus.train) < defaults.FEW_ROWS)


# A pretrained encoder


def default_head(folder: Path) -> str:
    """For a starting model that glotfit did not train. One that has a trained head keeps it."""
    config = pretrained.load_config(folder)
    if folding.can_fold(config) and not heads.has_stock_head(config):
        return "folded"
    return "stock"


def _with_head_for_classes(settings: ClassifySettings, folder: Path) -> ClassifySettings:
    """The classes are found among the encoder's vectors, so the head has to read those."""
    if settings.head == "stock":
        raise SettingsError("--classes needs --head folded or --head mean. Leave --head out.")
    return settings.with_defaults(
        head="folded" if folding.can_fold(pretrained.load_config(folder)) else "mean"
    )


def new_transformer(
    folder: Path, settings: ClassifySettings, labels: LabelSpace, priors: list[float]
) -> tuple[Classifier, OldOutput | None]:
    """A classifier with a new output layer, and the trained one that `folder` had."""
    config = pretrained.load_config(folder, settings.dropout)
    if config.is_encoder_decoder:
        raise ModelError(
            f"{settings.model} is an encoder-decoder. To classify, choose an encoder such as XLM-R."
        )
    max_length, _ = planned_limits(DEFAULT_LENGTHS, folder, settings)
    old_names = [config.id2label[label] for label in range(config.num_labels)]

    mean_head: MeanHead | FoldedHead | None = None
    if settings.head == "folded":
        model, mean_head, old_layer = _with_folded_head(folder, config, settings, labels)
    elif settings.head == "mean":
        model, mean_head, old_layer = _with_mean_head(folder, config, settings, labels)
    else:
        model, old_layer = _with_stock_head(folder, config, settings, labels)

    _record_labels(model.config, labels)
    tokenizer = pretrained.load_tokenizer(folder)
    backend = TransformerBackend(model, mean_head, labels, tokenizer, settings.plain)
    classifier = Classifier(backend, tokenizer, labels, priors, max_length)
    return classifier, OldOutput(old_names, old_layer) if old_layer else None


# Each of these gives the model with a new output layer, and the trained one that it replaces, if any.


def _with_folded_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, FoldedHead, nn.Linear | None]:
    if not folding.can_fold(config):
        raise SettingsError(
            f"The {config.model_type} architecture has no folded head. Use --head stock or --head mean."
        )
    model = pretrained.load_model(STOCK_CLASS, folder, config)
    body = model.base_model
    old_layer = None
    if folding.is_folded(model):
        first_token = folding.reads_first_token(model)
        body, old_layer = folding.unfold(model)
    else:
        first_token = pooling.pools_first_token(folder)
    output = nn.Linear(config.hidden_size, len(labels.names))
    return body, FoldedHead(output, _head_dropout(settings, default=0.0), config, first_token), old_layer


def _with_mean_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, MeanHead, nn.Linear | None]:
    body = pretrained.load_model("AutoModel", folder, config)
    head = MeanHead(config.hidden_size, config.num_labels, _head_dropout(settings, MEAN_HEAD_DROPOUT))
    old_layer = None
    if (folder / HEAD_FILE).exists():
        load_mean_head(head, folder)
        old_layer = head.output
    head.output = _new_output(head.output, labels)
    return body, head, old_layer


def _with_stock_head(
    folder: Path, config: Any, settings: ClassifySettings, labels: LabelSpace
) -> tuple[Any, nn.Linear | None]:
    if settings.head_dropout is not None:
        heads.set_head_dropout(config, settings.head_dropout)
    was_trained = heads.has_stock_head(config)
    model = pretrained.load_model(STOCK_CLASS, folder, config)
    if folding.is_folded(model):
        folding.reset_stock_head(model)
        was_trained = False
    layer_name, old_layer = heads.stock_output(model)
    model.set_submodule(layer_name, _new_output(old_layer, labels))
    return model, old_layer if was_trained else None


def _head_dropout(settings: ClassifySettings, default: float) -> float:
    if settings.head_dropout is not None:
        return settings.head_dropout
    if settings.dropout is not None:
        return settings.dropout
    return default


def _new_output(old: nn.Linear, labels: LabelSpace) -> nn.Linear:
    output = nn.Linear(old.in_features, len(labels.names), bias=old.bias is not None)
    nn.init.normal_(output.weight, std=0.02)
    return output


def _record_labels(config: Any, labels: LabelSpace) -> None:
    """So that the saved model names its labels in transformers too."""
    config.id2label = dict(enumerate(labels.names))
    config.label2id = {name: label for label, name in enumerate(labels.names)}
    if labels.kind == "multilabel":
        config.problem_type = "multi_label_classification"
    elif labels.kind == "regression":
        config.problem_type = "regression"
    else:
        config.problem_type = "single_label_classification"


# An LSTM


def _resolved_lstm(settings: ClassifySettings) -> ResolvedLstmSettings:
    return ResolvedLstmSettings.parse(settings.model_dump())


def _new_lstm(
    train: Split, settings: ResolvedLstmSettings, labels: LabelSpace, priors: list[float]
) -> Classifier:
    """A tokenizer that is learned from the training texts, and a network with random weights."""
    sample = islice(train, 0, None, 1 + len(train) // TOKENIZER_ROWS)
    tokenizer = learn_tokenizer((text for row in sample for text in row.texts), settings.vocabulary_size)
    shape = LstmShape(
        vocabulary_size=len(tokenizer),
        labels=len(labels.names),
        embedding_size=settings.embedding_size,
        hidden_size=settings.hidden_size,
        layers=settings.layers,
        bidirectional=settings.bidirectional,
        dropout=settings.dropout,
    )
    _check_size(shape, settings)
    backend = LstmBackend(LstmClassifierNetwork(shape), labels)
    return Classifier(backend, tokenizer, labels, priors, settings.max_length)


def _check_size(shape: LstmShape, settings: ResolvedLstmSettings) -> None:
    directions = 2 if shape.bidirectional else 1
    weights = shape.vocabulary_size * shape.embedding_size
    weights += sizes.recurrent_weights(
        "lstm", shape.embedding_size, shape.hidden_size, shape.layers, directions
    )
    weights += directions * shape.hidden_size * shape.labels
    sizes.require_trainable(weights, settings, ["hidden_size", "embedding_size", "layers"])


def _from_earlier_lstm(
    folder: Path,
    earlier: ClassifierInfo,
    settings: ResolvedLstmSettings,
    labels: LabelSpace,
    priors: list[float],
) -> tuple[Classifier, OldOutput]:
    """An earlier run's tokenizer and LSTM under a new output layer, and the layer that it had."""
    previous, tokenizer = LstmBackend.open(folder, earlier, settings.plain)
    backend = previous.with_labels(labels, settings.dropout)
    old_output = OldOutput(list(previous.labels.names), previous.output_layer)
    return Classifier(backend, tokenizer, labels, priors, settings.max_length), old_output
