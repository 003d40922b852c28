"""The sentence encoder that training starts from, and the defaults that fit it and the data."""

import math
from pathlib import Path

from torch import nn

from glotfit.config.models import DEFAULT_ENCODER
from glotfit.data import Corpus, tokenizer_findings
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.sentence import Dense, Normalize, Recipe, read_recipe
from glotfit.models.trainable import with_rate
from glotfit.tasks import task_spec
from glotfit.tasks.base import Start, enough_epochs
from glotfit.tasks.embed.predictor import Embedder, is_rated
from glotfit.tasks.embed.settings import EmbedSettings


def locate_encoder(name: str, notify: Notify) -> Path:
    folder = hub.locate(name, lambda text: notify(Notice(text)), with_modules=True)
    if pretrained.load_config(folder).is_encoder_decoder:
        raise ModelError(f"{name} is an encoder-decoder. To embed, choose an encoder such as XLM-R.")
    return folder


def load_teacher(settings: EmbedSettings, notify: Notify) -> Embedder:
    folder = locate_encoder(settings.teacher or "", notify)
    # The teacher's own limit, as its vectors must be those of an index that it built.
    max_length, _ = planned_limits("embed", folder, EmbedSettings.parse({}))
    return Embedder(folder, read_recipe(folder), max_length, settings.temperature, settings.plain)


def start(settings: EmbedSettings, corpus: Corpus, notify: Notify) -> Start:
    rated = is_rated(corpus.train)
    if rated and settings.teacher:
        raise SettingsError(
            "--teacher needs translations, but these pairs have scores. Leave one of the two out."
        )
    if rated or settings.teacher:
        settings.refuse(["margin"], "is for the contrastive loss, which scores and --teacher replace")
    settings = settings.with_defaults(
        model=DEFAULT_ENCODER,
        batch_size=32 if len(corpus.train) < 10_000 else 64,
        best_by="spearman" if is_rated(corpus.valid or corpus.train) else "retrieval_accuracy",
        warmup=0.1,
    )
    assert settings.model and settings.batch_size
    if settings.batch_size == 1 and not settings.teacher:
        raise SettingsError("With --batch-size 1 a pair has nothing to be told apart from. Use 16 or more.")
    folder = locate_encoder(settings.model, notify)
    recipe, width = read_recipe(folder), pretrained.load_config(folder).hidden_size
    _apply_choices(recipe, settings)
    if settings.teacher:
        _match_teacher(recipe, width, locate_encoder(settings.teacher, notify), notify)
    max_length, _ = planned_limits("embed", folder, settings)
    embedder = Embedder(folder, recipe, max_length, settings.temperature, settings.plain, settings.dropout)

    # A model that already embeds has much to forget. One that does not, or a student, has much to learn.
    gentle = (folder / "modules.json").exists() and not settings.teacher
    rate = pretrained.default_rate(width) * (0.3 if gentle else 2)
    settings = with_rate(settings.with_defaults(max_length=max_length), rate, embedder.model.config)
    steps = math.ceil(len(corpus.train) / (settings.batch_size or 1))
    settings = settings.with_epochs(
        enough_epochs(steps, least=1, most=10 if settings.teacher else 4, wanted_steps=200)
    )
    return Start(
        embedder,
        settings,
        tokenizer_findings(
            task_spec("embed").reading(), corpus.train, embedder.tokenizer, max_length, cut=False
        ),
        folder,
    )


def _apply_choices(recipe: Recipe, settings: EmbedSettings) -> None:
    if settings.pooling:
        if len(recipe.modes) > 1 and any(isinstance(module, Dense) for module in recipe.after):
            raise SettingsError("This model's dense layer needs its own pooling. Leave --pooling out.")
        recipe.modes = ["cls" if settings.pooling == "first" else "mean"]
    for name, prompt in (("query", settings.source_prompt), ("document", settings.target_prompt)):
        if prompt is not None:
            recipe.prompts[name] = prompt
    # Every text had a prompt in training, so one that is encoded later without naming any gets a source's.
    if recipe.default_prompt is None and recipe.prompts.get("query"):
        recipe.default_prompt = "query"


def _match_teacher(recipe: Recipe, hidden_size: int, folder: Path, notify: Notify) -> None:
    """Give the student's vectors the teacher's width and normalisation, so that they fit its index."""
    teacher = read_recipe(folder)
    own, wanted = recipe.width(hidden_size), teacher.width(pretrained.load_config(folder).hidden_size)
    if recipe.after and isinstance(recipe.after[-1], Normalize):
        recipe.after.pop()
    if own != wanted:
        identity = f"{nn.Identity.__module__}.Identity"
        recipe.after.append(
            Dense({"in_features": own, "out_features": wanted, "bias": True, "activation_function": identity})
        )
        notify(Notice(f"A new linear layer takes the model's {own} dimensions to the teacher's {wanted}."))
    if teacher.after and isinstance(teacher.after[-1], Normalize):
        recipe.after.append(Normalize())
