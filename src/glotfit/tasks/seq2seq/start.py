"""The encoder-decoder that training starts from, and the defaults that fit it and the data."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.data import Corpus, Finding, Row, tokenizer_findings
from glotfit.data.findings import counted, listed
from glotfit.data.rows.row import UNDETERMINED
from glotfit.engine.task import Start, enough_epochs
from glotfit.errors import ModelError, SettingsError
from glotfit.events import Notice, Notify
from glotfit.models import lora
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.predictor import Direction
from glotfit.progress import track
from glotfit.runs.records import find_model_info
from glotfit.tasks.seq2seq import defaults, new_languages, vocabulary
from glotfit.tasks.seq2seq.data import SelectedRows
from glotfit.tasks.seq2seq.frames import Framer, tokenizer_family
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.model import TorchSeq2Seq, decoder_positions, load_model
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor
from glotfit.tasks.seq2seq.settings import Seq2SeqSettings, TranslateSettings
from glotfit.tasks.seq2seq.translation import markers
from glotfit.tasks.seq2seq.translation.entries import KINDS, Entry, Kind, load_entries, read_entries
from glotfit.tasks.seq2seq.translation.resources import ResourceCache, overlaid
from glotfit.tasks.spec import TaskSpec

DEFAULT_BEAMS = 4
LEAST_OUTPUT_LENGTH = 48
# The targets with the most bytes are tokenized, to find about the longest in tokens.
LONGEST_TARGETS = 256
# More new characters than this are a script that the model lacks.
_FEW_CHARACTERS = 30


@dataclass(frozen=True)
class Seq2SeqKind:
    """Translation or summarization, as far as starting goes."""

    spec: TaskSpec
    predictor_class: type[Seq2SeqPredictor]
    batch_size: int
    best_by: str


def start(kind: Seq2SeqKind, settings: Seq2SeqSettings, corpus: Corpus, notify: Notify) -> Start:
    """Choose and load the model, make sure that it can be told the languages, and settle the search."""
    if settings.lora and settings.add_languages:
        raise SettingsError(
            "--lora keeps the embeddings frozen, so the tokens of --add-languages could not learn. "
            "Leave one of the two out."
        )
    translates = kind.predictor_class.translates
    rows = SelectedRows(corpus.train, settings.reverses_rows, settings.max_train_rows)
    row_counts = Counter(map(kind.predictor_class.direction_of, track(rows, "Finding the languages")))
    directions = list(row_counts)
    scored_directions = _scored_directions(kind, settings, corpus)
    if translates:
        _check_languages_are_named(directions, settings, notify)
    limits = DataOptions.parse(settings.model_dump(include=FILE_LIMITS))
    given = {own: read_entries(own, getattr(settings, own, []), directions, limits, notify) for own in KINDS}
    if settings.preset == "fast":
        notify(
            Notice("--preset fast changes nothing here. --freeze encoder is faster, at some cost in score.")
        )

    name = _model_name(settings, translates, directions, scored_directions, notify)
    settings = settings.with_defaults(model=name)
    folder = hub.locate(name, lambda text: notify(Notice(text)))
    model = _load_for_training(kind, folder, settings, notify)
    tokenizer = _with_every_character(vocabulary.load_tokenizer(folder), model, rows, settings, notify)

    # An earlier run passes on the tokens that it added. If it had the same task, its prefix stays too.
    added_languages = {}
    inherited: dict[Kind, list[Entry]] = {}
    earlier = find_model_info(folder)
    if earlier and "added_languages" in earlier.model_fields_set:
        earlier = Seq2SeqInfo.of(earlier)
        added_languages = earlier.added_languages
        if earlier.task == kind.spec.name:
            settings = settings.with_defaults(prefix=earlier.prefix)
            inherited = load_entries(earlier.resources, folder)
    framer = Framer(model.config, tokenizer, translates, settings.prefix, added_languages)
    findings = _fit_languages(framer, model, directions, scored_directions, settings.add_languages, notify)

    max_length, max_target_length = _length_limits(kind.spec, folder, settings)
    backend = TorchSeq2Seq(model, tokenizer, settings.plain)
    predictor = kind.predictor_class(backend, tokenizer, framer, directions, max_length, max_target_length)
    if isinstance(settings, TranslateSettings):
        stored = {own: overlaid(inherited.get(own, []), given[own]) for own in KINDS}
        predictor.resource_cache = ResourceCache(stored)
        predictor.text_rules = defaults.text_rules(settings, rows, row_counts.total(), notify)

    beams = settings.beams or DEFAULT_BEAMS
    max_output_length = settings.max_output_length or _default_output_length(predictor, rows)
    backend.check_search(beams, max_output_length)
    model.generation_config = _generation_config(predictor, beams, max_output_length)
    settings = settings.with_defaults(
        max_length=max_length,
        max_target_length=max_target_length,
        max_output_length=max_output_length,
        beams=beams,
    )
    settings = _with_training_defaults(kind, settings, model.config, row_counts.total())

    as_read = markers.marked_text if predictor.text_rules.marks else str
    findings += tokenizer_findings(
        kind.spec.data_spec(),
        corpus.train,
        tokenizer,
        max_length,
        max_target_length,
        cut=False,
        as_read=as_read,
    )
    return Start(predictor, settings, findings, folder)


def _check_languages_are_named(
    directions: list[Direction], settings: Seq2SeqSettings, notify: Notify
) -> None:
    if UNDETERMINED not in _langs(directions):
        return
    if settings.reverses_rows:
        raise SettingsError("--both-directions needs --source-lang and --target-lang, to tell the two apart.")
    notify(
        Notice("The languages are not named. With --source-lang and --target-lang the model is told them.")
    )


def _scored_directions(kind: Seq2SeqKind, settings: Seq2SeqSettings, corpus: Corpus) -> list[Direction]:
    """Those of the validation and test rows, where both languages are named."""
    directions: set[Direction] = set()
    for split in (corpus.valid, corpus.test):
        if split:
            directions.update(
                map(kind.predictor_class.direction_of, SelectedRows(split, settings.reverses_rows))
            )
    return sorted(direction for direction in directions if UNDETERMINED not in direction)


def _langs(directions: list[Direction]) -> set[str]:
    return {lang for direction in directions for lang in direction}


def _model_name(
    settings: Seq2SeqSettings,
    translates: bool,
    trained: list[Direction],
    scored: list[Direction],
    notify: Notify,
) -> str:
    if settings.model is not None:
        return settings.model
    is_one_pair = len({*trained, *scored}) == 1 and not settings.add_languages
    if translates and is_one_pair and (name := defaults.opus_mt(trained[0], notify)):
        return name
    if translates:
        return defaults.default_translator(_langs(trained), _langs(scored), settings.add_languages, notify)
    return defaults.default_model(_langs(trained), notify)


def _load_for_training(kind: Seq2SeqKind, folder: Path, settings: Seq2SeqSettings, notify: Notify) -> Any:
    config = pretrained.load_config(folder, settings.dropout)
    if not config.is_encoder_decoder:
        raise ModelError(
            f"{settings.model} cannot {kind.spec.name}: "
            "that needs an encoder-decoder such as T5, BART or Marian."
        )
    layerdrops = [name for name in ("encoder_layerdrop", "decoder_layerdrop") if getattr(config, name, 0)]
    for name in layerdrops:
        setattr(config, name, 0.0)
    if layerdrops:
        notify(Notice("This model's LayerDrop is switched off: every layer trains in every step."))
    return load_model(folder, config)


def _with_every_character(
    tokenizer: Any, model: Any, rows: Iterable[Row], settings: Seq2SeqSettings, notify: Notify
) -> Any:
    """The tokenizer with the characters that it lacks, unless their embeddings could not learn."""
    if settings.lora or settings.freeze != "none" or not vocabulary.can_grow(tokenizer):
        return tokenizer
    target_side = "text_target" if tokenizer_family(tokenizer) == "Marian" else "text"
    sources: set[str] = set()
    targets: set[str] = set()
    for row in track(rows, "Looking for new characters"):
        source, target = markers.marked_pair(row.text, row.targets[0])
        sources.update(row.text.split(), source.split())
        targets.update(row.targets[0].split(), target.split())
    lacking = vocabulary.lacking_characters(tokenizer, sources, "text")
    characters = sorted(lacking | vocabulary.lacking_characters(tokenizer, targets, target_side))
    if not characters:
        return tokenizer
    message = (
        f"Added {counted(len(characters), 'character')} that the vocabulary lacks: {listed(characters)}."
    )
    is_new_script = len(characters) > _FEW_CHARACTERS
    if is_new_script:
        message += (
            " The model never read them, so a --model that covers the language will need far less data."
        )
    notify(Notice(message, warning=is_new_script))
    return vocabulary.add_characters(tokenizer, model, characters)


def _fit_languages(
    framer: Framer,
    model: Any,
    trained: list[Direction],
    scored: list[Direction],
    may_add: bool,
    notify: Notify,
) -> list[Finding]:
    """Add languages if that is allowed, and refuse any that the model still cannot be told."""
    if may_add:
        new_languages.add_missing_languages(framer, model, trained, notify)
        if framer.translates:
            new_languages.separate_targets(framer, model, trained, notify)
    for direction in trained + scored:
        framer.frame(*direction)  # raises for a missing language
    new_languages.announce_variants(framer, trained + scored, notify)
    if not framer.translates:
        return []
    return new_languages.shared_token_findings(framer, trained)


def _length_limits(spec: TaskSpec, folder: Path, settings: Seq2SeqSettings) -> tuple[int, int]:
    """For sources and for targets. The specs of both tasks have defaults for both."""
    assert spec.default_lengths is not None
    max_length, max_target_length = planned_limits(spec.default_lengths, folder, settings)
    assert max_target_length is not None
    return max_length, max_target_length


def _with_training_defaults(
    kind: Seq2SeqKind, settings: Seq2SeqSettings, config: Any, rows: int
) -> Seq2SeqSettings:
    batch_size = settings.batch_size or kind.batch_size
    lr = 3e-4 if "t5" in config.model_type else 5e-5
    if settings.lora:
        lr = lora.adapter_lr(lr)
    settings = settings.with_defaults(batch_size=batch_size, lr=lr, warmup=0.05, best_by=kind.best_by)
    steps_in_epoch = math.ceil(rows / batch_size)
    return settings.with_epochs(enough_epochs(steps_in_epoch, least=1, most=3, wanted_steps=3000))


def _default_output_length(predictor: Seq2SeqPredictor, rows: Iterable[Row]) -> int:
    """A quarter more than the longest target, within the model's positions."""
    longest = heapq.nlargest(
        LONGEST_TARGETS, rows, key=lambda row: len(row.targets[0].encode(errors="replace"))
    )
    targets, _ = predictor.target_ids(predictor.training_pairs(longest))
    length = max(LEAST_OUTPUT_LENGTH, math.ceil(1.25 * max(map(len, targets))))
    positions = decoder_positions(predictor.torch_backend.model)
    if positions is None:
        return length
    return min(length, positions - 1)


def _generation_config(predictor: Seq2SeqPredictor, beams: int, max_output_length: int) -> Any:
    """Built anew: the starting model's own lengths and penalties were made for other data."""
    from transformers import GenerationConfig

    frame = predictor.frames.frame(*predictor.directions[0])
    return GenerationConfig(
        num_beams=beams,
        max_new_tokens=max_output_length,
        decoder_start_token_id=frame.start,
        forced_bos_token_id=frame.forced,
        eos_token_id=predictor.tokenizer.eos_token_id,
        pad_token_id=predictor.tokenizer.pad_token_id,
        bad_words_ids=predictor.torch_backend.model.generation_config.bad_words_ids,
        no_repeat_ngram_size=predictor.no_repeat_ngram_size,
    )
