"""`predict` with a translator, where `--out` asks for the input back in its own format."""

from contextlib import ExitStack
from pathlib import Path

from glotfit.commands.inputs import Inputs, Texts
from glotfit.commands.model import LoadedModel, warn_ignored
from glotfit.commands.unfinished import saving
from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.data.columns import names
from glotfit.data.findings import counted
from glotfit.data.formats import document_types, open_text
from glotfit.data.formats.document import Document, Paragraphs, not_translated
from glotfit.data.formats.locales import JsonLocale
from glotfit.data.languages import fits_direction, same_language
from glotfit.data.output import Destination
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import Source
from glotfit.data.sources.listing import exists, is_folder
from glotfit.data.sources.specs import resolve, split_sides
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice
from glotfit.models.trimmed import declining
from glotfit.predictor import TranslationPredictor
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.storage.disk import expand_home
from glotfit.terminal import excerpt, printable

_COLUMN_OPTIONS = ["text", "source", "id", "lang", "keep"]


def find_document(
    model: LoadedModel, inputs: Inputs, destination: Destination | None, options: PredictOptions
) -> Document | None:
    """The input as one file to translate. None if it is to be read as rows."""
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
            document = kind(text, document_types.earlier_translation(kind, destination.name, options))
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
    print_findings(document.text.findings, screen.console)
    warn_ignored(options, _COLUMN_OPTIONS, f"it is for tables, and this is {document.title}", screen)
    source_lang, target_lang = _languages(model, document, options)
    rows = []
    for message in document.messages:
        row = text_row([message.text], source_lang or UNDETERMINED, target_lang or "")
        row.file, row.line, row.extra = document.name, message.line, message.rules
        rows.append(row)
    return rows


def translate_document(
    model: LoadedModel, document: Document, destination: Destination, options: PredictOptions, screen: Screen
) -> None:
    """Write the file with a translation for each message that gets a sound one."""
    rows = list(declining(document_rows(model, document, options, screen), model.info, screen.show))
    translated = untranslated = 0
    with (
        model.running(options, screen) as runtime,
        saving(model, runtime, options, destination.name, screen) as executor,
    ):
        answers = model.predictor.predict(executor.reading(rows), executor, options, screen.show)
        results = track(answers, "Translating", len(rows))
        for message, (row, columns) in zip(document.messages, list(results), strict=True):
            if row.problem:  # nothing but space, or a script that the model cannot read
                untranslated += bool(row.text.strip())
                continue
            if columns.get("untranslated") and columns["prediction"] == row.text:
                untranslated += 1  # the predictor has listed it
            elif message.accept(columns["prediction"]):
                translated += 1
            else:
                untranslated += 1
                screen.show(Notice(not_translated(row.file, row.line, row.text)))
        if model.group.is_main_process:
            destination.write_bytes(document.encoded(*_languages(model, document, options)))

    summary = f"Translated {counted(translated, 'text')} into {printable(destination.name)}."
    if untranslated:
        summary += f" Left {untranslated:,} untranslated, as listed."
    if document.kept:
        summary += f" Kept {counted(document.kept, 'existing translation')}."
    if document.kept and document.earlier:
        summary += " To translate afresh, remove that file first."
    screen.say(summary)


def _languages(
    model: LoadedModel, document: Document, options: PredictOptions
) -> tuple[str | None, str | None]:
    """The flags', or else the file's, or else the model's own."""
    stated = document.target_lang
    target_lang = options.target_lang or stated
    source_lang = options.source_lang or document.source_lang
    where = document.earlier.name if document.earlier else document.name
    if stated and target_lang and document.kept and not same_language(stated, target_lang):
        raise SettingsError(
            f"{where} has translations into {excerpt(stated)}, and the target is {excerpt(target_lang)}.\n"
            "Translate a file that has none, such as a template, and give each language its own --out."
        )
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
