"""The sentence encoder that training starts from, and the defaults that fit it and the data."""

import math
import statistics
from pathlib import Path

from glotfit.config.models import DEFAULT_ENCODER, DEFAULT_RETRIEVER, DefaultLengths
from glotfit.data import Corpus, tokenizer_findings
from glotfit.engine.task import Start, enough_epochs
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.trainable import with_default_lr
from glotfit.predictor import fixed_sample
from glotfit.tasks.embed.info import EmbedderInfo
from glotfit.tasks.embed.metrics import RANKING_SCORES
from glotfit.tasks.embed.model import load_transformer
from glotfit.tasks.embed.predictor import Embedder
from glotfit.tasks.embed.scoring import is_rated
from glotfit.tasks.embed.sentence import Dense, Normalize, Recipe, linear_layer, read_recipe
from glotfit.tasks.embed.settings import EmbedSettings
from glotfit.tasks.embed.spec import DEFAULT_LENGTHS, EMBED
from glotfit.tasks.training_tokens import default_long_texts

# A target this many times as long as its source is a passage. A translation from Chinese has about 3 times.
_PASSAGE_RATIO = 5
# The default retriever could read 32,768 tokens at once, in more memory than a laptop has.
_RETRIEVER_LENGTHS = DefaultLengths(512)


def start(settings: EmbedSettings, corpus: Corpus, notify: Notify) -> Start:
    """The pretrained encoder, with its pooling and prompts as the settings ask."""
    _validate(settings, is_rated(corpus.train))
    name = default_model(settings, corpus) if settings.model is None else settings.model
    batch_size = settings.batch_size or (32 if len(corpus.train) < 10_000 else 64)
    best_by = _main_score(settings, corpus)
    settings = settings.with_defaults(model=name, batch_size=batch_size, best_by=best_by, warmup=0.1)

    folder = _locate_encoder(name, notify)
    config = pretrained.load_config(folder)
    recipe = read_recipe(folder)
    if settings.pooling:
        _set_pooling(recipe, settings.pooling)
    recipe.set_prompts(settings.source_prompt, settings.target_prompt)
    if settings.teacher:
        _match_teacher(recipe, config.hidden_size, _locate_encoder(settings.teacher, notify), notify)
    lengths = _RETRIEVER_LENGTHS if name == DEFAULT_RETRIEVER else DEFAULT_LENGTHS
    max_length, _ = planned_limits(lengths, folder, settings)
    info = EmbedderInfo.new(
        max_length=max_length, temperature=settings.temperature, dimensions=settings.dimensions
    )
    embedder = load_transformer(folder, recipe, info, settings.plain, settings.dropout)
    embedder.long_texts = settings.long_texts or default_long_texts(corpus.train, embedder.are_long)
    settings = settings.with_defaults(long_texts=embedder.long_texts)

    # A model that already embeds has much to forget. One that does not, or a student, has much to learn.
    already_embeds = (folder / "modules.json").exists() and not settings.teacher
    lr = pretrained.default_lr(config.hidden_size) * (0.3 if already_embeds else 2)
    settings = with_default_lr(settings.with_defaults(max_length=max_length), lr, config)
    steps_in_epoch = math.ceil(len(corpus.train) / batch_size)
    most_epochs = 10 if settings.teacher else 4
    settings = settings.with_epochs(
        enough_epochs(steps_in_epoch, least=1, most=most_epochs, wanted_steps=200)
    )

    findings = tokenizer_findings(EMBED.data_spec(), corpus.train, embedder.tokenizer, max_length, cut=False)
    return Start(embedder, settings, findings, folder)


def default_model(settings: EmbedSettings, corpus: Corpus) -> str:
    """A retriever for questions and their passages, and a paraphrase model for texts that mean the same."""
    if settings.teacher or is_rated(corpus.train):
        return DEFAULT_ENCODER
    has_corpus = any(split.corpora for split in (corpus.train, corpus.valid) if split)
    has_questions = str(corpus.columns.get("source")).lower() in ("query", "question")
    ratios = [len(row.targets[0]) / len(row.text) for row in fixed_sample(corpus.train, 1000)]
    has_passages = statistics.median(ratios) >= _PASSAGE_RATIO
    return DEFAULT_RETRIEVER if has_corpus or has_questions or has_passages else DEFAULT_ENCODER


def _main_score(settings: EmbedSettings, corpus: Corpus) -> str:
    """The default of `--best-by`. A score that the data cannot give is refused."""
    scored = corpus.valid or corpus.train
    if scored.corpora and not is_rated(scored):
        return "ndcg_at_10"
    if settings.best_by in RANKING_SCORES:
        raise SettingsError(
            f"--best-by {settings.best_by} needs passages to search, and pairs without scores. Give --corpus."
        )
    return "spearman" if is_rated(scored) else "retrieval_accuracy"


def open_teacher(folder: Path, settings: EmbedSettings) -> Embedder:
    """The teacher with its own pooling and prompts, whatever the student's are."""
    # The teacher's own limit, as its vectors must be those of an index that it built.
    max_length, _ = planned_limits(DEFAULT_LENGTHS, folder, EmbedSettings.parse({}))
    info = EmbedderInfo.new(max_length=max_length, temperature=settings.temperature)
    return load_transformer(folder, read_recipe(folder), info, settings.plain)


def _validate(settings: EmbedSettings, rated: bool) -> None:
    if rated and settings.teacher:
        raise SettingsError(
            "--teacher needs translations, but these pairs have scores. Leave one of the two out."
        )
    if rated or settings.teacher:
        reason = "is for the contrastive loss, which scores and --teacher replace"
        settings.refuse(["margin", "mine_negatives"], reason)
    if settings.teacher:
        settings.refuse(["dimensions"], "does not go with --teacher, whose vectors are learned as they are")
    if settings.batch_size == 1 and not settings.teacher:
        raise SettingsError("With --batch-size 1 a pair has nothing to be told apart from. Use 16 or more.")


def _locate_encoder(name: str, notify: Notify) -> Path:
    folder = hub.locate(name, lambda text: notify(Notice(text)))
    if pretrained.load_config(folder).is_encoder_decoder:
        raise ModelError(f"{name} is an encoder-decoder. To embed, choose an encoder such as XLM-R.")
    return folder


def _set_pooling(recipe: Recipe, pooling: str) -> None:
    has_dense_layer = any(isinstance(module, Dense) for module in recipe.after)
    if has_dense_layer and len(recipe.modes) > 1:
        raise SettingsError("This model's dense layer needs its own pooling. Leave --pooling out.")
    recipe.modes = ["cls" if pooling == "first" else "mean"]


def _match_teacher(recipe: Recipe, hidden_size: int, teacher_folder: Path, notify: Notify) -> None:
    """Give the student's vectors the teacher's width and normalisation, so that they fit its index."""
    teacher = read_recipe(teacher_folder)
    teacher_width = teacher.width(pretrained.load_config(teacher_folder).hidden_size)
    width = recipe.width(hidden_size)
    if recipe.normalizes:
        recipe.after.pop()
    if width != teacher_width:
        recipe.after.append(linear_layer(width, teacher_width))
        notify(
            Notice(
                f"A new linear layer takes the model's {width} dimensions to the teacher's {teacher_width}."
            )
        )
    if teacher.normalizes:
        recipe.after.append(Normalize())
