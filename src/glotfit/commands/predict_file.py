"""`predict` with a translator, where `--out` asks for the input back in its own format."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from glotfit.commands.inputs import Inputs, Texts
from glotfit.commands.model import LoadedModel, warn_ignored
from glotfit.commands.translated_file import TranslatedFile
from glotfit.commands.unfinished import SavingExecutor, saving
from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.data.columns import names
from glotfit.data.findings import counted
from glotfit.data.formats import document_types, open_text
from glotfit.data.formats.access_keys import access_keys
from glotfit.data.formats.android import folder_qualifier
from glotfit.data.formats.document import Document, Key, Merge, Message, MessageRules, not_translated
from glotfit.data.formats.locales import JsonLocale
from glotfit.data.formats.plurals import with_all_branches
from glotfit.data.formats.prose import Paragraphs
from glotfit.data.formats.refusals import refuse_translating
from glotfit.data.languages import fits_direction, same_language
from glotfit.data.output import Destination
from glotfit.data.reruns import Record, Rerun
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import Source
from glotfit.data.sources.listing import exists, is_folder
from glotfit.data.sources.specs import resolve, split_sides
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, RunError, SettingsError
from glotfit.models.trimmed import declining
from glotfit.predictor import TranslationPredictor
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.storage.disk import expand_home
from glotfit.terminal import excerpt, printable

# The predictor's columns for each message, by its text and its rules.
Answers = dict[tuple[str, MessageRules], dict[str, Any]]

_NEVER = 2**31 - 1
_COLUMN_OPTIONS = ["text", "source", "id", "lang", "keep"]


def outs_by_language(model: LoadedModel, template: Destination, options: PredictOptions) -> dict[str, str]:
    """The name for each target, with its code for `{lang}`. Without a flag, the targets are all the run's."""
    predictor = model.predictor
    assert isinstance(predictor, TranslationPredictor)
    langs = [code.strip() for code in (options.target_lang or "all").split(",") if code.strip()]
    if langs == ["all"]:
        directions = predictor.known_directions if options.target_lang else predictor.directions
        langs = [own[1] for own in directions if fits_direction((options.source_lang, None), own)]
    if not langs or UNDETERMINED in langs:
        raise SettingsError("With {lang} in --out, name the languages, as in --target-lang de,fr.")
    outs = {}
    for lang in langs:
        if options.source_lang:  # else each file may state its own
            predictor.check_direction(options.source_lang, lang)
        # Android spells the regions and scripts of its folders in its own way.
        name = template.name.replace("values-{lang}", f"values-{folder_qualifier(lang)}")
        outs[lang] = name.replace("{lang}", lang)
    return outs


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """A file's many objects all stay until it is written, and each full collection would visit them."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # or another thread is to put it back
            gc.set_threshold(young, middle, old)


@_without_full_collections()
def find_document(
    model: LoadedModel, inputs: Inputs, destination: Destination | None, options: PredictOptions
) -> Document | None:
    """The input as one file to translate. None if it is to be read as rows."""
    if not isinstance(inputs, Texts) and not options.input_format:
        for spec in inputs.specs:
            refuse_translating(Source(split_sides(spec, Path())[0][0]))
    is_required = destination is not None and destination.is_document
    kind = document_types.TYPE_OF_ENDING.get(destination.ending) if destination else None
    if kind is None and not options.paragraphs:
        return None
    source, lang = _only_file(inputs, options)
    if source is None:
        if is_required or (options.paragraphs and not isinstance(inputs, Texts)):
            asking = f"--out in {destination.ending}" if destination and is_required else "--paragraphs"
            raise SettingsError(f"With {asking}, one file is translated at a time. Give just that file.")
        return None
    if kind and not is_required and not _may_be(kind, source, options):
        kind = None
    if kind is None and not options.paragraphs:
        return None

    with ExitStack() as stack:
        trained = (name for name in model.info.columns.values() if isinstance(name, str))
        text = open_text(Content(source, options, stack, frozenset(map(names.folded, trained))))
        if destination and kind and kind.recognises(text):
            document = kind(text)
        elif is_required and not text.head.strip():
            raise DataError(f"{text.name} is empty. The export or download may have failed.")
        elif kind and is_required:
            raise DataError(f"--out asks for {kind.title}, which {text.name} is not.\n{_fitting_out(text)}")
        elif not options.paragraphs:
            return None
        elif document_types.type_of(text):
            raise DataError(
                f"--paragraphs is for plain text. Leave it out for {text.name}.\n{_fitting_out(text)}"
            )
        else:
            document = Paragraphs(text)
    document.source_lang = lang or document.source_lang
    return document


def _only_file(inputs: Inputs, options: PredictOptions) -> tuple[Source | None, str | None]:
    """With the language after its @, if it has one."""
    if isinstance(inputs, Texts) or len(inputs.specs) != 1:
        return None, None
    (path, lang), *others = split_sides(inputs.specs[0], Path())
    if not exists(path):
        path = expand_home(path)
    if others or not exists(path) or (path != "-" and is_folder(path)):
        resolve(inputs.specs[0], "pairs", options)  # it raises for a mistyped name
        return None, None
    return Source(path), lang


def _may_be(kind: type[Document], source: Source, options: PredictOptions) -> bool:
    """Rows can be written as .json and .md too, so there the input's own ending decides."""
    if options.input_format:
        return options.input_format == "locale" and kind is JsonLocale
    return f".{source.ending}" in kind.endings and not options.changed(_COLUMN_OPTIONS)


def _fitting_out(text: Text) -> str:
    if kind := document_types.type_of(text):
        return f"It is {kind.title}, and comes back as such if --out ends in {kind.endings[0]}."
    return "To get its translations as rows, end --out in .txt or .csv."


def document_rows(
    model: LoadedModel, document: Document, options: PredictOptions, screen: Screen
) -> list[Row]:
    """One for each message."""
    _show_findings(document, options, screen)
    source_lang, target_lang = _languages(model, document, document.name, document.target_lang, options)
    merge = Merge(document.units(target_lang), None, source_lang, target_lang)
    return [_row(message.text, message, document, merge) for message in merge.messages]


def _show_findings(document: Document, options: PredictOptions, screen: Screen) -> None:
    print_findings(document.text.findings, screen.console)
    warn_ignored(options, _COLUMN_OPTIONS, f"it is for tables, and this is {document.title}", screen)


def _row(text: str, message: Message, document: Document, merge: Merge) -> Row:
    row = text_row([text], merge.source_lang or UNDETERMINED, merge.target_lang or "")
    row.file, row.line, row.extra = document.name, message.line, message.rules
    return row


@_without_full_collections()
def translate_document(
    model: LoadedModel,
    document: Document,
    destination: Destination,
    options: PredictOptions,
    screen: Screen,
    target_lang: str | None,
) -> None:
    """Translate what is new or stale, and write the file and its record.

    `target_lang` is this file's. The options keep all of the command's, which decide whose a memory is.
    """
    if "," in (target_lang or "") or target_lang == "all":
        raise SettingsError("Each target needs a file of its own. Put {lang} in --out, as in po/{lang}.po.")
    _show_findings(document, options, screen)
    model.predictor.prepare(options, screen.show)
    file = TranslatedFile(destination)
    checksums = file.checksums()
    rerun = _plan(model, document, file, options, target_lang)
    with (
        model.running(options, screen) as runtime,
        saving(model, runtime, options, destination.name, screen) as executor,
    ):
        answers = _answers(model, document, rerun.merge, executor, options, screen)
        if not model.group.is_main_process:
            return
        with file.turn():
            if (now := file.checksums()) != checksums:  # A person or another command has saved it meanwhile.
                if now[1] != checksums[1] and not document.has_keys:
                    raise RunError(
                        f"Another command has just written {printable(file.name)}, which is left as it is."
                    )
                rerun = _plan(model, document, file, options, target_lang)
            for message in rerun.merge.messages:
                columns = answers.get((message.text, message.rules), {})
                _take(message, columns, document, rerun.merge.target_lang)
                if not message.is_done and not columns.get("untranslated"):  # The predictor lists its own.
                    screen.say(_why_open(document, message))
            content = document.encoded(rerun.merge)
            file.replace(content, rerun.record())
    _report(document, rerun.merge, file.name, screen)


def _plan(
    model: LoadedModel,
    document: Document,
    file: TranslatedFile,
    options: PredictOptions,
    target_lang: str | None,
) -> Rerun:
    """What is to be kept and what to be translated, by the file at `--out` as it is now."""
    earlier = file.document(document, options)
    record = (file.record() if earlier else None) or Record()
    stated = document.language_of(earlier) if earlier else None
    is_source = stated and same_language(stated, options.source_lang or document.source_lang or "en")
    if is_source and not document.is_bilingual:  # A copy of the input still states the source's language.
        stated = None
    stated = stated or record.lang
    flags = options.model_copy(update={"target_lang": target_lang})
    where = file.name if stated else document.name
    source_lang, target_lang = _languages(model, document, where, stated or document.target_lang, flags)

    merge = Merge(document.units(target_lang), earlier, source_lang, target_lang)
    if any(unit.own for unit in merge.units):
        _refuse_other_language(document.name, [document.target_lang], target_lang)
    if earlier and not all(each.is_open for each in document.translations_in(earlier)):
        _refuse_other_language(file.name, [stated] if stated else file.named_languages(), target_lang)

    messages = merge.messages
    if document.has_keys:
        for message, key in zip(messages, access_keys([each.text for each in messages]), strict=True):
            message.access_key = key
    _recall(model, merge, options)
    return Rerun(document, merge, record, file.origin(document.text.content.source))


def _recall(model: LoadedModel, merge: Merge, options: PredictOptions) -> None:
    """Look every message up in the memory, so that an approved string replaces the model's earlier one."""
    assert isinstance(model.predictor, TranslationPredictor)
    approved = model.predictor.memory_lookup(merge.source_lang, merge.target_lang, options)
    for message in merge.messages:
        message.approved = approved(message.text)
        if not message.approved and (key := message.access_key) and (label := approved(key.label)):
            message.approved = key.put_into(label)


def _refuse_other_language(name: str, stated: Sequence[str | None], target_lang: str | None) -> None:
    codes = list(filter(None, stated))
    if codes and target_lang and not any(same_language(code, target_lang) for code in codes):
        raise SettingsError(
            f"{printable(name)} has translations into {excerpt(codes[0])}, and the target is "
            f"{excerpt(target_lang)}.\n"
            "Translate a file that has none, such as a template, and give each language its own --out."
        )


def _answers(
    model: LoadedModel,
    document: Document,
    merge: Merge,
    executor: SavingExecutor,
    options: PredictOptions,
    screen: Screen,
) -> Answers:
    messages = [message for message in merge.messages if _needs_model(message)]
    rows = [
        _row(each.access_key.label if each.access_key else each.text, each, document, merge)
        for each in messages
    ]
    rows = list(declining(rows, model.info, screen.show))
    results = model.predictor.predict(executor.reading(rows), executor, options, screen.show)
    found = list(track(results, "Translating", len(rows)))
    return {(each.text, each.rules): columns for each, (_, columns) in zip(messages, found, strict=True)}


def _needs_model(message: Message) -> bool:
    return not message.approved and not (message.access_key and message.access_key.doubtful_word)


def _take(message: Message, columns: dict[str, Any], document: Document, target_lang: str | None) -> None:
    """Give the message its translation, if the memory or the predictor's columns hold a sound one."""
    if message.approved or not message.text.strip():
        message.is_done = message.accept(message.approved or message.text)
        return
    message.suggestions = columns.get("suggestions", ())
    translation = columns.get("prediction")
    if translation is None:
        return
    if columns.get("untranslated"):
        if not document.has_keys:  # One sentence does not cost a paragraph its others.
            message.accept(translation)
        return
    if key := message.access_key:
        translation = message.text if translation == key.label else key.put_into(translation)
    if document.has_keys:
        translation = with_all_branches(translation, target_lang)
    message.is_done = message.accept(translation)


def _why_open(document: Document, message: Message) -> str:
    listed = not_translated(document.name, message.line, message.text)
    if message.access_key and (word := message.access_key.doubtful_word):
        return f"{listed}, as {excerpt(word)} may be a name or hold an access key."
    return listed


def _report(document: Document, merge: Merge, out: str, screen: Screen) -> None:
    """List all that needs a person, in every run until it is settled."""
    for unit in merge.units:
        for line, words in () if unit.is_persons else unit.unread:
            screen.say(f"{not_translated(document.name, line, words)}, as it is part of the markup.")
    stale = [(unit, unit.earlier) for unit in merge.units if unit.is_stale and unit.earlier]
    for unit, earlier in stale:
        screen.say(
            f"Stale ({document.name}, line {unit.line}): {_label(unit.key)}the source is now "
            f"{excerpt(unit.source, 60)}, and a person's translation is kept: {excerpt(earlier.text, 60)}"
        )
    for orphan in merge.orphans:
        text = excerpt(orphan.text, 60)
        screen.say(f"Stale ({out}): {_label(orphan.key)}the source is gone, and this is kept: {text}")

    messages = [message for message in merge.messages if message.text.strip()]
    done = sum(message.is_done for message in messages)
    summary = f"Translated {counted(done, 'text')} into {printable(out)}."
    if approved := sum(message.is_done and bool(message.approved) for message in messages):
        summary += f" The memory gave {approved:,} of them."
    if done < len(messages):
        summary += f" Left {len(messages) - done:,} untranslated, as listed."
    if kept := sum(bool(unit.messages and (unit.is_kept or unit.own)) for unit in merge.units):
        summary += f" Kept {counted(kept, 'existing translation')}."
    if stale or merge.orphans:
        summary += f" Edit or delete the {len(stale) + len(merge.orphans):,} listed as stale."
    screen.say(summary)


def _label(key: Key) -> str:
    """Such as `in 'menu.open', `."""
    name = ".".join(filter(None, key))
    return f"in {excerpt(name, 60)}, " if name else ""


def _languages(
    model: LoadedModel, document: Document, where: str, stated: str | None, options: PredictOptions
) -> tuple[str | None, str | None]:
    """The flags', or else the file's, or else the model's own. `where` has `stated` as its target."""
    target_lang = options.target_lang or stated
    source_lang = options.source_lang or document.source_lang
    assert isinstance(model.predictor, TranslationPredictor)
    directions = model.predictor.directions
    # A flag may ask for any pair, but a file's word is not enough to use a model for what it never learned.
    unasked = None if options.source_lang else source_lang, None if options.target_lang else target_lang
    if directions and not any(fits_direction(unasked, own) for own in directions):
        side = "source" if any(fits_direction((None, unasked[1]), own) for own in directions) else "target"
        code = source_lang if side == "source" else target_lang
        pairs = ", ".join("-".join(own) for own in directions)
        raise SettingsError(
            f"{where} states the {side} language {excerpt(code)}, and this model translates {pairs}.\n"
            f"If the file is wrong, give --{side}-lang."
        )
    stated_options = options.model_copy(update={"source_lang": source_lang, "target_lang": target_lang})
    known = model.predictor.data_options(stated_options, labelled=False)
    return known.source_lang, known.target_lang
