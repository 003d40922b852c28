"""What a transformer classifier trains with, where the user has not said. It depends on the data's size."""

import math
from typing import Any

from glotfit.data import Corpus
from glotfit.events import Notice, Notify
from glotfit.models.loading.pretrained import default_lr
from glotfit.models.trainable import with_default_lr
from glotfit.tasks.base import enough_epochs
from glotfit.tasks.classify.settings import ClassifySettings

FEW_ROWS = 2000
MANY_ROWS = 50_000
# A shallower encoder has no layers to spare.
LEAST_LAYERS_TO_FREEZE = 6


def default_batch_size(rows: int) -> int:
    return 16 if rows < FEW_ROWS else 32


def transformer_defaults(settings: ClassifySettings, config: Any, rows: int) -> ClassifySettings:
    """Fill in the learning rates, the frozen layers and the epochs. `config` is the encoder's."""
    steps_in_epoch = math.ceil(rows / (settings.batch_size or default_batch_size(rows)))
    lr = default_lr(config.hidden_size)
    epochs = enough_epochs(steps_in_epoch, 2 if rows > MANY_ROWS else 3, most=12, wanted_steps=120)

    if settings.head == "folded" and rows < FEW_ROWS:
        # Few rows cannot teach the lower layers much, and without them an epoch takes half the time.
        epochs = enough_epochs(steps_in_epoch, least=4, most=12, wanted_steps=150)
        is_open = "freeze" not in settings.model_fields_set and settings.preset == "none"
        if is_open and config.num_hidden_layers >= LEAST_LAYERS_TO_FREEZE:
            settings = settings.model_copy(update={"freeze": str(config.num_hidden_layers // 2)})
            lr = 2 * lr

    settings = settings.with_defaults(head_lr=1e-3, warmup=0.1)
    return with_default_lr(settings, lr, config).with_epochs(epochs)


def refit_defaults(settings: ClassifySettings, corpus: Corpus, notify: Notify) -> ClassifySettings:
    """Decide whether training ends on the held-out rows too, and after which epoch. It needs the epochs."""
    epochs = settings.epochs or 0
    obstacle = None
    if not corpus.held_out:
        obstacle = "no rows are held out, and glotfit never learns from --valid"
    elif epochs < 2:
        obstacle = "it needs --epochs of 2 or more"
    if obstacle and settings.refit:
        notify(Notice(f"--refit changes nothing here: {obstacle}."))

    wanted = settings.refit
    if wanted is None:
        # These settings ask that the validation rows steer the whole run.
        is_steered = settings.patience is not None or settings.schedule == "plateau"
        wanted = settings.head == "folded" and len(corpus.train) < FEW_ROWS and not is_steered
    if obstacle or not wanted:
        return settings.model_copy(update={"refit": False, "judged_epochs": None})
    judged_epochs = min(settings.judged_epochs or 2 * epochs // 3, epochs - 1)
    return settings.model_copy(update={"refit": True, "judged_epochs": judged_epochs})
