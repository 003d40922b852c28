"""The encoder-decoder that training starts from, and the defaults that fit it and the data."""

import heapq
import math
from collections import Counter
from typing import Any

import torch
from torch import nn

from glotfit.data import Corpus, tokenizer_findings
from glotfit.data.languages import same_language
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.runs.folder import read_notes
from glotfit.tasks import task_spec
from glotfit.tasks.base import Start, enough_epochs
from glotfit.tasks.seq2seq.frames import UNKNOWN, Framer, MissingLanguage
from glotfit.tasks.seq2seq.predictor import Generator
from glotfit.tasks.seq2seq.rows import Selection
from glotfit.tasks.seq2seq.settings import Seq2SeqSettings

Pair = tuple[str, str]
LEAST_OUTPUT_LENGTH = 48


def default_model(task: str, pairs: list[Pair]) -> tuple[str, str]:
    """Its name, and why."""
    langs = {lang for pair in pairs for lang in pair}
    if task == "translate" and UNKNOWN not in langs:
        return "facebook/m2m100_418M", "it translates among 100 languages, under the MIT licence"
    if all(lang == UNKNOWN or same_language(lang, "en") for lang in langs):
        return "google/flan-t5-base", "no language but English is named, and it is under Apache-2.0"
    return "google/mt5-base", "it reads 101 languages, under Apache-2.0"


def start(task: str, settings: Seq2SeqSettings, corpus: Corpus, notify: Notify) -> Start:
    rows = Selection(corpus.train, settings, settings.max_train_rows)
    counts = Counter(_pair(task, row.lang, row.target_lang) for row in rows)
    pairs = list(counts)
    if task == "translate" and any(UNKNOWN in pair for pair in pairs):
        if getattr(settings, "both_directions", False):
            raise SettingsError(
                "--both-directions needs --source-lang and --target-lang, to tell the two apart."
            )
        notify(
            Notice(
                "The languages are not named. With --source-lang and --target-lang the model is told them."
            )
        )
    if settings.preset == "fast":
        notify(
            Notice("--preset fast changes nothing here. --freeze encoder is faster, at some cost in score.")
        )
    if settings.model is None:
        name, reason = default_model(task, pairs)
        notify(Notice(f"Starting from {name}: {reason}. --model chooses another."))
        settings = settings.with_defaults(model=name)
    folder = hub.locate(settings.model or "", lambda text: notify(Notice(text)))
    config = pretrained.load_config(folder, settings.dropout)
    if not config.is_encoder_decoder:
        raise ModelError(
            f"{settings.model} cannot {task}: that needs an encoder-decoder such as T5, BART or Marian."
        )
    for name in ("encoder_layerdrop", "decoder_layerdrop"):
        if getattr(config, name, 0):
            setattr(config, name, 0.0)
            notify(Notice("This model's LayerDrop is switched off: every layer trains in every step."))
    model, tokenizer = (
        pretrained.load_model("AutoModelForSeq2SeqLM", folder, config),
        pretrained.load_tokenizer(folder),
    )

    earlier = read_notes(folder)
    if earlier.get("task") == task:
        settings = settings.with_defaults(prefix=earlier["prefix"])
    framer = Framer(task, model, tokenizer, settings.prefix, dict(earlier.get("added_languages", {})))
    scored = [Selection(split, settings) for split in (corpus.valid, corpus.test) if split]
    _check_languages(framer, model, pairs, settings.add_languages, notify)
    scored_pairs = {_pair(task, row.lang, row.target_lang) for split in scored for row in split}
    _check_languages(framer, model, sorted(p for p in scored_pairs if UNKNOWN not in p), False, notify)
    max_length, max_target_length = planned_limits(task, folder, settings)
    notes = {"task": task, "max_length": max_length, "max_target_length": max_target_length, "pairs": pairs}
    generator = Generator(
        model, tokenizer, notes | {"prefix": settings.prefix, "added_languages": framer.added}, settings.plain
    )

    longest = heapq.nlargest(256, rows, key=lambda row: len(row.targets[0].encode(errors="replace")))
    output_length = max(
        LEAST_OUTPUT_LENGTH, math.ceil(1.25 * max(map(len, generator.target_ids(longest)[0])))
    )
    settings = settings.with_defaults(
        max_length=max_length,
        max_target_length=max_target_length,
        max_output_length=min(
            output_length, getattr(config, "max_position_embeddings", output_length + 1) - 1
        ),
        beams=4,
        batch_size=32 if task == "translate" else 16,
        lr=3e-4 if "t5" in config.model_type else 5e-5,
        warmup=0.05,
        best_by="bleu" if task == "translate" else "rouge2",
    )
    steps = math.ceil(counts.total() / (settings.batch_size or 1))
    settings = settings.with_epochs(enough_epochs(steps, least=1, most=3, wanted_steps=3000))
    model.generation_config = _generation_config(generator, settings)
    findings = tokenizer_findings(
        task_spec(task).reading(), corpus.train, tokenizer, max_length, max_target_length, cut=False
    )
    return Start(generator, settings, findings, folder)


def _pair(task: str, source: str, target: str) -> Pair:
    target = target or UNKNOWN
    return source, source if task == "summarize" and target == UNKNOWN else target


def _check_languages(framer: Framer, model: Any, pairs: list[Pair], may_add: bool, notify: Notify) -> None:
    for pair in pairs:
        for _ in range(3):  # each side may need a token, and then the frame must succeed
            try:
                framer.frame(*pair)
                break
            except MissingLanguage as missing:
                if not may_add or missing.lang in framer.added:
                    raise
                add_token_row(model, framer.add(missing.lang))
                notify(
                    Notice(f"Added the token {framer.added[missing.lang]} for the language {missing.lang}.")
                )
    if (
        len({target for _, target in pairs}) > 1
        and len({framer.frame(*pair) for pair in pairs}) == 1
        and framer.task == "translate"
    ):
        raise ModelError(
            "This model, or the `prefix` setting, leaves no way to say which target language is wanted."
        )


@torch.no_grad()
def add_token_row(model: Any, token_id: int) -> None:
    """Start a new token at the mean of the others.

    The library's own resizing ties the output layer to the embeddings, which ruins a T5 that has two.
    """
    size = model.config.vocab_size
    layers = [m for m in model.modules() if isinstance(m, nn.Embedding) and m.num_embeddings == size]
    layers = [m for m in layers if type(m).__name__ == "Embedding" or "Word" in type(m).__name__] + [
        model.lm_head
    ]
    extra = max(0, token_id + 1 - size)
    for weight in dict.fromkeys(layer.weight for layer in layers if len(layer.weight) == size):
        mean = weight.mean(0)
        weight.data = torch.cat([weight.data, mean.expand(extra, -1)])
        weight[token_id] = mean
    for layer in layers:
        setattr(
            layer, "num_embeddings" if isinstance(layer, nn.Embedding) else "out_features", len(layer.weight)
        )
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = nn.functional.pad(
            model.final_logits_bias, (0, len(model.lm_head.weight) - model.final_logits_bias.shape[1])
        )
    model.config.vocab_size = size + extra
    if hasattr(model.config, "decoder_vocab_size"):
        model.config.decoder_vocab_size = len(model.lm_head.weight)


def _generation_config(generator: Generator, settings: Seq2SeqSettings) -> Any:
    """Built anew: the starting model's own lengths and penalties were made for other data."""
    from transformers import GenerationConfig

    tokenizer, frame = generator.tokenizer, generator.frame(*generator.pairs[0])
    return GenerationConfig(
        num_beams=settings.beams,
        max_new_tokens=settings.max_output_length,
        decoder_start_token_id=frame.start,
        forced_bos_token_id=frame.forced,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        bad_words_ids=generator.model.generation_config.bad_words_ids,
        no_repeat_ngram_size=3 if generator.task == "summarize" else None,
    )
