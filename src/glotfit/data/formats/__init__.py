"""Recognises a file by its content, since its ending may be wrong, and opens it as a table."""

import codecs
import difflib
import re
from collections.abc import Callable
from typing import NamedTuple

from glotfit.data.formats import (
    android,
    arrow,
    chat,
    conll,
    excel,
    intents,
    jsons,
    lines,
    locales,
    po,
    rasa,
    refusals,
    squad,
    subtitles,
    tbx,
    tmx,
    wmt,
    xliff,
)
from glotfit.data.formats.table import WITH_ANSWERS, Expect, Table
from glotfit.data.formats.tools import argilla, doccano, label_studio, prodigy, spacy
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, SettingsError
from glotfit.terminal import excerpt

__all__ = ["BINARY_ENDINGS", "FORMAT_NAMES", "TABLE_ENDINGS", "Expect", "open_table", "open_text", "sections"]


class _TextFormat(NamedTuple):
    recognises: Callable[[Text], bool]
    read: Callable[[Text], Table]


class _Schema(NamedTuple):
    """A meaning of a table's columns, whether it came as JSON, CSV or Parquet."""

    recognises: Callable[[Table], bool]
    read: Callable[[Table, Expect], Table]


TABLE_ENDINGS = frozenset({"csv", "tsv", "tab", "psv", "json", "jsonl", "ndjson"})
BINARY_ENDINGS = frozenset({"parquet", "arrow", "feather", "xlsx", "xlsm", "xlsb", "xls", "ods"})

# The keys are the names for --input-format. Formats are tried in this order.
_TEXT_FORMATS = {
    "xliff": _TextFormat(xliff.is_xliff, xliff.read_xliff),
    "android": _TextFormat(android.is_android, android.read_android),
    "wmt": _TextFormat(wmt.is_wmt, wmt.read_wmt),
    "tmx": _TextFormat(tmx.is_tmx, tmx.read_tmx),
    "tbx": _TextFormat(tbx.is_tbx, tbx.read_tbx),
    "po": _TextFormat(po.is_po, po.read_po),
    "vtt": _TextFormat(subtitles.is_vtt, subtitles.read_subtitles),
    "srt": _TextFormat(subtitles.is_srt, subtitles.read_subtitles),
    "json": _TextFormat(jsons.is_json, jsons.read_json),
    "rasa": _TextFormat(rasa.is_rasa, rasa.read_rasa),
    "fasttext": _TextFormat(lines.is_fasttext, lines.read_fasttext),
}
_SCHEMAS = {
    "label-studio": _Schema(label_studio.is_label_studio, label_studio.read_label_studio),
    "prodigy": _Schema(prodigy.is_prodigy, prodigy.read_prodigy),
    "argilla": _Schema(argilla.is_argilla, argilla.read_argilla),
    "doccano": _Schema(doccano.is_doccano, doccano.read_doccano),
    "spacy": _Schema(spacy.is_spacy, spacy.read_spacy),
    "intents": _Schema(intents.is_intents, intents.read_intents),
    "squad": _Schema(squad.is_squad, squad.read_squad),
    "chat": _Schema(chat.is_chat, chat.read_chat),
}
_BINARY_FORMATS = ("parquet", "arrow", "excel")
FORMAT_NAMES = (
    "csv",
    "tsv",
    "jsonl",
    "text",
    "label-first",
    "conll",
    "locale",
    *_BINARY_FORMATS,
    *_TEXT_FORMATS,
    *_SCHEMAS,
)
# Where CoNLL will do, any other file is read as for these.
_BESIDE_CONLL: dict[Expect, Expect] = {"tagged": "table", "tokens": "texts"}
_ALIASES = {
    "conllu": "conll",
    "labelstudio": "label-studio",
    "xlsx": "excel",
    "txt": "text",
    "xlf": "xliff",
    "webvtt": "vtt",
}
_DECLARED_ENCODING = re.compile(
    rb'<\?xml[^>]*encoding=["\']([\w-]+)|(?m:^)"Content-Type:[^"]*charset=([\w-]+)'
)


def open_table(content: Content, expect: Expect) -> Table:
    """The rows of a file, in the format that `--input-format` names or that its content shows."""
    given = _given_format(content)
    table = _open_file(content, expect, given)
    if table.match_on != "order" and expect in WITH_ANSWERS:
        _refuse_one_side(table, content)
    if given is None:
        given = next((name for name, schema in _SCHEMAS.items() if schema.recognises(table)), None)
        if given == "prodigy" and "answer" in content.options.label:
            given = None  # Each verdict is wanted as a row's label.
    elif given in _SCHEMAS and expect in WITH_ANSWERS and not _SCHEMAS[given].recognises(table):
        raise DataError(
            f"{content.name} ({table.format}) lacks the fields of --input-format {given}.\n"
            "Leave the flag out to read it as an ordinary table."
        )
    # New texts to predict from need not come from the tool that the training data came from.
    if given not in _SCHEMAS or not _SCHEMAS[given].recognises(table):
        return table
    if given == "argilla":
        return argilla.read_argilla(table, expect, content.options.pending_records)
    return _SCHEMAS[given].read(table, expect)


def open_text(content: Content) -> Text:
    """A file that must be text, in the encoding that it declares or shows."""
    refusals.refuse_binary(content)
    return Text(content, _declared_encoding(content.head))


def sections(content: Content) -> list[str]:
    """The names of the tables in one file: the sheets of a workbook, or the keys of a JSON object."""
    if excel.is_spreadsheet(content.head):
        return excel.sections(content)
    may_be_object = b"{" in content.head[:1000] and content.source.ending not in ("jsonl", "ndjson")
    if not may_be_object or arrow.is_arrow(content.head) or _given_format(content) in ("text", "locale"):
        return []
    return jsons.sections(Text(content))


def _given_format(content: Content) -> str | None:
    """The usual spelling of --input-format, which the readers then find in the options."""
    typed = content.options.input_format
    if typed is None:
        return None
    name = re.sub(r"[\s_]", "-", typed.strip().lower())
    name = _ALIASES.get(name, name)
    if name not in FORMAT_NAMES:
        near = difflib.get_close_matches(name, FORMAT_NAMES, n=1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise SettingsError(
            f"--input-format: there is no format {excerpt(typed)}.\n"
            f"{hint}It can be {', '.join(sorted(FORMAT_NAMES))}."
        )
    delimiter = content.options.delimiter or ("\t" if name == "tsv" else None)
    content.options = content.options.model_copy(update={"input_format": name, "delimiter": delimiter})
    return name


def _open_file(content: Content, expect: Expect, given: str | None) -> Table:
    """The file's own columns, before a schema gives them a meaning."""
    # One flag serves every file of a command, so a file that cannot be mistaken keeps its format.
    if arrow.is_arrow(content.head):
        return arrow.read_arrow(content)
    if excel.is_spreadsheet(content.head):
        return excel.read_spreadsheet(content)
    refusals.refuse_binary(content)
    if given in _BINARY_FORMATS:
        raise DataError(f"{content.name} does not begin as {given} files do.\nLeave out --input-format.")
    return _text_table(Text(content, _declared_encoding(content.head)), expect, given)


def _text_table(text: Text, expect: Expect, given: str | None) -> Table:
    source = text.content.source
    has_spans = expect in _BESIDE_CONLL
    reads_conll = conll.is_conll if has_spans else conll.has_labelled_sentences
    if given == "conll" or (given is None and not jsons.is_json(text) and reads_conll(text, expect)):
        return conll.read_conll(text, expect)
    name = given
    expect = "table" if expect == "pairs" else _BESIDE_CONLL.get(expect, expect)

    tabular = source.ending in TABLE_ENDINGS | BINARY_ENDINGS or given in ("csv", "tsv", *_SCHEMAS)
    if not text.head.strip() and text.is_whole and (tabular or expect == "table"):
        raise DataError(f"{text.name} is empty. The export or download may have failed.")

    if source.section:
        table = jsons.read_section(text, source.section, has_spans)
    else:
        if name is None or name in _SCHEMAS:
            name = _detect_format(text, expect, tabular)
        table = _read_text(text, name, expect, tabular, has_spans)
    if name == "json" and _may_be_one_side(text.content, expect) and locales.is_message_list(table):
        return locales.read_message_list(table, text)
    return table


def _may_be_one_side(content: Content, expect: Expect) -> bool:
    names_answers = content.options.label or content.options.target
    return expect == "lines" or (expect == "table" and not names_answers)


def _declared_encoding(head: bytes) -> str | None:
    """The legacy encoding that an XML or PO file states. A claim of Unicode is checked, not trusted."""
    match = _DECLARED_ENCODING.search(head[:4096]) if head.startswith((b"<?xml", b"#", b"msgid")) else None
    try:
        name = codecs.lookup((match[1] or match[2]).decode()).name if match else "ascii"
        return None if name.startswith(("utf", "ascii")) or "a".encode(name) != b"a" else name
    except (LookupError, ValueError):
        return None


def _detect_format(text: Text, expect: Expect, tabular: bool) -> str | None:
    """The name of a text's format. None leaves it to how regularly its lines split into fields."""
    wants_lines = expect in ("lines", "documents") and not tabular
    if text.options.delimiter and text.content.source.ending in ("csv", "tsv", "txt") and not wants_lines:
        return None
    for name in _candidates(text, expect, wants_lines):
        if _TEXT_FORMATS[name].recognises(text):
            return name
    refusals.refuse_text(text, expect)
    refusals.refuse_markup(text, needs_table=tabular or expect == "table")
    return "text" if wants_lines else None


def _candidates(text: Text, expect: Expect, wants_lines: bool) -> list[str]:
    names = list(_TEXT_FORMATS)
    if wants_lines:  # A line of text may well begin with a bracket, or quote a label.
        names.remove("fasttext")
        # The targets of pairs may be JSON themselves, one on each line.
        if expect == "lines" and text.head_lines(1)[0].strip() != "{" and text.content.source.ending != "arb":
            names.remove("json")
    return names


def _read_text(text: Text, name: str | None, expect: Expect, tabular: bool, has_spans: bool) -> Table:
    if name == "text":
        return lines.read_documents(text) if expect == "documents" else lines.read_plain(text)
    if name == "label-first":
        return lines.read_label_first(text)
    if name in ("json", "jsonl", "locale"):
        return jsons.read_json(text, has_spans)
    if name in _TEXT_FORMATS:
        return _TEXT_FORMATS[name].read(text)
    return lines.read_lines_or_fields(text, expect, tabular)


def _refuse_one_side(table: Table, content: Content) -> None:
    """A file of texts in one language has neither labels nor pairs, unless the flags find some in it."""
    options = content.options
    if options.label or options.target:
        return
    advice = f"For pairs, join it to its translation with a plus: {content.name}+OTHER."
    if table.match_on == "key":
        advice += " If its keys are the texts, give --source key --target text, or --text key --label text."
    raise DataError(f"{content.name} ({table.format}) holds texts in one language, with no labels.\n{advice}")
