"""The settings that the user left open. They depend on the model, and on the size of the data."""

import math
from typing import Any

from glotfit.data import Corpus, LabelSpace
from glotfit.data.findings import counted
from glotfit.data.pile import defines_class
from glotfit.engine.task import enough_epochs
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading.pretrained import default_lr
from glotfit.models.trainable import with_default_lr
from glotfit.tasks.classify.settings import ClassifySettings

FEW_ROWS = 2000
MANY_ROWS = 50_000
# With this many labels the distinctions are fine, so the encoder has more to learn.
MANY_LABELS = 20
# A shallower encoder has no layers to spare.
LEAST_LAYERS_TO_FREEZE = 6

LSTM_SHAPE = {"embedding_size": 128, "hidden_size": 256, "layers": 1, "bidirectional": True}
_LSTM_DEFAULTS = {"vocabulary_size": 8000, "dropout": 0.4, "max_length": 256, "lr": 5e-3, "warmup": 0.03}


def default_batch_size(rows: int) -> int:
    return 16 if rows < FEW_ROWS else 32


def transformer_defaults(
    settings: ClassifySettings, config: Any, rows: int, labels: LabelSpace, has_pairs: bool
) -> ClassifySettings:
    """Fill in the learning rates, the frozen layers and the epochs. `config` is the encoder's."""
    steps_in_epoch = _steps_in_epoch(settings, rows)
    lr = default_lr(config.hidden_size)
    head_lr = 1e-3
    warmup = 0.1
    epochs = enough_epochs(steps_in_epoch, 2 if rows > MANY_ROWS else 3, most=12, wanted_steps=120)

    if settings.head == "folded" and rows < FEW_ROWS:
        epochs = enough_epochs(steps_in_epoch, least=5, most=12, wanted_steps=150)
        warmup = 0.3  # a late peak, so that the rows which join in a refit still meet a high lr
        is_open = "freeze" not in settings.model_fields_set and settings.preset == "none"
        if is_open and config.num_hidden_layers >= LEAST_LAYERS_TO_FREEZE:
            # Few rows cannot teach the lower layers much, and without them an epoch takes half the time.
            settings = settings.model_copy(update={"freeze": str(config.num_hidden_layers // 2)})
            if len(labels.names) >= MANY_LABELS:
                lr = 2 * lr
    elif settings.head == "folded" and _has_many_rows_of_few_classes(rows, labels) and not has_pairs:
        # Lower learning rates limit overfitting when there are many rows of few classes.
        # Pairs are the exception: the encoder has yet to learn to compare two texts.
        lr = lr / 2
        head_lr = 1e-4
        warmup = 0.0

    settings = settings.with_defaults(head_lr=head_lr, warmup=warmup)
    return with_default_lr(settings, lr, config).with_epochs(epochs)


def first_head_penalty(rows: int, labels: LabelSpace) -> float:
    """A strong L2 penalty: a head that fitted every row would leave the encoder no gradient."""
    return 4.0 if _has_many_rows_of_few_classes(rows, labels) else 0.5


def _has_many_rows_of_few_classes(rows: int, labels: LabelSpace) -> bool:
    return rows >= FEW_ROWS and labels.kind in ("binary", "multiclass") and len(labels.names) < MANY_LABELS


def lstm_defaults(settings: ClassifySettings, rows: int, notify: Notify) -> ClassifySettings:
    settings.refuse(["head", "head_dropout", "lora"], "is for transformers, not for an LSTM")
    if settings.preset == "fast":
        notify(Notice("--preset fast changes nothing here: an LSTM has no pretrained layers to freeze."))
    layers = settings.layers or LSTM_SHAPE["layers"]
    if settings.freeze.isdigit() and int(settings.freeze) > layers:
        raise SettingsError(f"--freeze {settings.freeze}: this model has only {counted(layers, 'layer')}.")
    settings = settings.with_defaults(**LSTM_SHAPE, **_LSTM_DEFAULTS)
    return settings.with_epochs(
        enough_epochs(_steps_in_epoch(settings, rows), least=3, most=30, wanted_steps=2500)
    )


def _steps_in_epoch(settings: ClassifySettings, rows: int) -> int:
    return math.ceil(rows / (settings.batch_size or default_batch_size(rows)))


def self_training_defaults(
    settings: ClassifySettings, corpus: Corpus, labels: LabelSpace
) -> ClassifySettings:
    """Decide `match_shares`, and refuse what self-training cannot do."""
    if settings.classes:
        settings.refuse(["match_shares", "learn_names"], "does not go with --classes")
        if all(map(defines_class, corpus.train)):
            # The first head has nearly all that pseudo-labels can teach, and the usual rates lose some of it.
            return settings.with_defaults(lr=1e-5, head_lr=1e-4).with_epochs(1)
        return settings
    if not settings.unlabelled:
        settings.refuse(["match_shares"], "is for --unlabelled")
        return settings
    if labels.kind == "regression":
        raise SettingsError("--unlabelled is for classes, and this is a regression.")
    if labels.kind == "multilabel" and settings.match_shares:
        raise SettingsError("--match-shares is for rows with one label each.")
    if len(corpus.all_training) == len(corpus.train):
        raise DataError(
            "--unlabelled has no usable text that is not a validation or test text. Name other data."
        )
    # How common one thing is, such as abuse, differs too much between languages.
    return settings.with_defaults(match_shares=labels.kind == "multiclass")


def refit_defaults(settings: ClassifySettings, corpus: Corpus, notify: Notify) -> ClassifySettings:
    """Decide whether training ends on the held-out rows too, and after which epoch. It needs the epochs."""
    epochs = settings.epochs or 0
    is_timed = bool(settings.max_minutes) and not epochs  # the clock then says when the refit begins
    obstacle = None
    if not corpus.held_out:
        obstacle = "no rows are held out, and glotfit never learns from --valid"
    elif settings.unlabelled and not settings.classes:
        obstacle = "the held-out rows must stay unseen, to judge --unlabelled"
    elif epochs < 2 and not is_timed:
        obstacle = "it needs --epochs of 2 or more, or --max-minutes alone"
    if obstacle and settings.refit:
        notify(Notice(f"--refit changes nothing here: {obstacle}."))

    wanted = settings.refit
    if wanted is None:
        # These settings ask that the validation rows steer the whole run.
        is_steered = settings.patience is not None or settings.schedule == "plateau"
        wanted = settings.head == "folded" and len(corpus.train) < FEW_ROWS and not is_steered
    if obstacle or not wanted:
        return settings.model_copy(update={"refit": False, "judged_epochs": None})
    if is_timed:
        return settings.model_copy(update={"refit": True})
    judged_epochs = min(settings.judged_epochs or epochs // 2, epochs - 1)
    return settings.model_copy(update={"refit": True, "judged_epochs": judged_epochs})
