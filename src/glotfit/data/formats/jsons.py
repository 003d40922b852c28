"""JSON and JSON Lines as tables. Nested fields become columns named by a path, such as `translation.en`."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice, tee
from typing import Any

from glotfit.data.columns import names
from glotfit.data.findings import finding_at, listed
from glotfit.data.formats import locales, rasa
from glotfit.data.formats.header import grid_table, name_count
from glotfit.data.formats.json_values import (
    Values,
    document_values,
    is_json_lines,
    line_values,
    may_be_one_object,
    only_value,
    start_of,
)
from glotfit.data.formats.span_values import holds_spans_by_key
from glotfit.data.formats.table import Problem, Record, Table, as_list, as_text, positions, take_sample
from glotfit.data.languages import is_language
from glotfit.data.limits import check_width
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import split_of
from glotfit.errors import DataError
from glotfit.terminal import excerpt, printable

_STARTS_LIKE_JSON = re.compile(
    r'(\[\s*){0,2}\{\s*"(?:[^"\\\n]|\\.)*+"\s*:|\[\s*\[\s*["\d]|\[\s*"[^"\n]*"\s*,\s*["\d]'
)
_QUOTED_CSV_FIELD = re.compile(r'"[^"\n]*"[,;\t]')
_NOT_OBJECT = Problem("the record is not an object", "Give every record the same form.", malformed=True)


def is_json(text: Text) -> bool:
    start = start_of(text)
    if text.content.source.ending not in ("json", "jsonl", "ndjson"):
        return _STARTS_LIKE_JSON.match(start) is not None
    return (start.startswith(("{", "[", '"')) and not _QUOTED_CSV_FIELD.match(start)) or is_json_lines(text)


def read_json(text: Text, has_spans: bool = False) -> Table:
    """With `has_spans`, an object such as `{"PER": ["Mira"]}` stays one cell."""
    table = partial(_table, text, has_spans=has_spans)
    if text.options.input_format == "jsonl" or is_json_lines(text):
        return table(line_values(text), "JSON Lines")
    if start_of(text).startswith("["):
        return table(document_values(text, in_array=True))
    blocks, blocks_again = tee(text.blocks())
    values = document_values(text, in_array=False, blocks=blocks)
    head = list(islice(values, 2))
    if len(head) != 1:
        del blocks_again  # It would hold the whole file in memory.
        return table(chain(head, values))
    document = head[0][1]
    if examples := rasa.json_examples(document):
        return table(enumerate(examples, 1))
    if not _is_one_record(document) and locales.is_locale(document, text):
        return locales.read_locale(document, text, "".join(blocks_again))
    return table(enumerate(_unwrap(document, text), 1))


def read_section(text: Text, key: str, has_spans: bool = False) -> Table:
    """The rows under one key of the file's object."""
    document = _only_object(text)
    if not document:
        raise DataError(f"{text.name}: only a JSON object or a workbook has parts to name after a #.")
    if key not in document:
        raise DataError(f"{text.name}: there is no key {excerpt(key)}. The file has {listed(document, 20)}.")
    return _table(text, enumerate(_unwrap(document[key], text), 1), has_spans=has_spans)


def sections(text: Text) -> list[str]:
    """The keys that each hold a table, if the file is a single object."""
    document = _only_object(text)
    return [key for key, value in document.items() if as_list(value) or _is_columns(value)]


def _only_object(text: Text) -> dict[str, Any]:
    """The file's one object. Any other file gives an empty one."""
    return (only_value(text) or {}) if may_be_one_object(text) else {}


def _table(text: Text, values: Values, title: str = "JSON", has_spans: bool = False) -> Table:
    """The first record shows the form of all: a conversation, a list of cells, a text or an object."""
    kind = f"{title}, {text.encoding}"
    head, _ = take_sample(values)
    values = chain(head, values)
    first: Any = next((value for _, value in head if not isinstance(value, Problem)), {})
    if isinstance(first, list) and first and all(isinstance(item, dict) for item in first):
        return Table(text.name, kind, ["messages"], _whole_values(values), findings=text.findings)
    if isinstance(first, list) and _holds_structures(head):
        rows = _array_rows(values, len(first))
        return Table(text.name, kind, positions(len(first)), rows, named=False, findings=text.findings)
    if isinstance(first, list):
        if text.content.source.section and name_count(list(map(as_text, first)), text.content) < len(first):
            # A split may be too small to show that its first row is data.
            text.content.options = text.options.model_copy(update={"header": bool(text.options.header)})
        return grid_table(text.content, kind, _grid_rows(values), text.findings)
    if isinstance(first, str):
        rows = _whole_values(values)
        return Table(text.name, kind, ["text"], rows, plain=True, findings=text.findings, roles={"text": [0]})
    objects = [value for _, value in head if isinstance(value, dict)]
    nested = (
        {key for own in objects for key, value in own.items() if isinstance(value, dict)} if has_spans else ()
    )
    whole = {key for key in nested if holds_spans_by_key(objects, key)}
    columns = list({key: None for value in objects for key in _flatten(value, whole=whole)})
    check_width(text.name, len(columns))
    return Table(text.name, kind, columns, _records(values, columns, whole, text), findings=text.findings)


def _whole_values(values: Values) -> Iterator[Record]:
    for line, value in values:
        yield line, value if isinstance(value, Problem) else (value,)


def _holds_structures(head: list[tuple[int, Any]]) -> bool:
    """Whether rows such as `["a text", ["label", "label"]]` have cells that must not become text."""
    return any(isinstance(cell, list | dict) for _, row in head if isinstance(row, list) for cell in row)


def _array_rows(values: Values, width: int) -> Iterator[Record]:
    misfit = Problem(f"the record is not a list of {width} values", _NOT_OBJECT.fix, malformed=True)
    for line, value in values:
        fits = isinstance(value, list) and len(value) == width
        yield line, value if fits or isinstance(value, Problem) else misfit


def _grid_rows(values: Values) -> Iterator[Record]:
    for line, value in values:
        if isinstance(value, list):
            yield line, [as_text(cell) for cell in value] or [""]
        else:
            yield line, value if isinstance(value, Problem) else _NOT_OBJECT


def _flatten(record: dict[str, Any], prefix: str = "", whole: Collection[str] = ()) -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict) and key not in whole:
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _records(values: Values, columns: list[str], whole: Collection[str], text: Text) -> Iterator[Record]:
    known = set(columns)
    late_keys: dict[str, int] = {}  # The first line of each.
    for line, value in values:
        if not isinstance(value, dict):
            yield line, value if isinstance(value, Problem) else _NOT_OBJECT
            continue
        flat = _flatten(value, whole=whole)
        if not known.issuperset(flat) and len(late_keys) < 100:
            late_keys = dict.fromkeys(sorted(flat.keys() - known), line) | late_keys
        yield line, [flat.get(column) for column in columns]
    if late_keys:
        message = (
            f"the key {listed(sorted(late_keys))} is not read, as the first records lack it. "
            "If it matters, add it to the first record."
        )
        text.findings.append(finding_at("note", text.name, sorted(set(late_keys.values())), message))


def _is_columns(document: Any) -> bool:
    """Whether an object is a table with a list for each column."""
    if not isinstance(document, dict) or not all(isinstance(value, list) for value in document.values()):
        return False
    is_plain = any(not _is_records(value) for value in document.values())
    return is_plain and len({len(value) for value in document.values()}) == 1


def _has_key_for_each_class(document: dict[str, Any]) -> bool:
    """Lists of texts that cannot be columns, as their lengths differ and their keys are no columns' names."""
    if any(names.is_known(key) or is_language(key) or split_of(key) for key in document):
        return False
    return all(as_list(texts) and all(isinstance(each, str) for each in texts) for texts in document.values())


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _unwrap(document: Any, text: Text) -> list[Any]:
    """The records in a single object: under one key, as pandas writes them, or keyed by their ids."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not document or _is_one_record(document):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        columns = [str(column) for column in document["columns"]]
        return [
            dict(zip(columns, row, strict=False)) if isinstance(row, list) else row
            for row in document["data"]
        ]
    if _is_columns(document):
        return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]
    if _has_key_for_each_class(document):
        message = f"each key is read as a class, with its texts: {listed(document)}."
        text.findings.append(finding_at("warning", text.name, [], message, quotes=()))
        return [{"text": each, "label": [key]} for key, texts in document.items() for each in texts]
    lists = [key for key, value in document.items() if _is_records(value)]
    if len(lists) > 1:
        raise DataError(
            f"{text.name} is JSON with several lists of records: {listed(lists)}.\n"
            f"Name one after the file, as in {text.name}#{printable(lists[0])}"
        )
    if lists:
        return list(document[lists[0]])
    values = list(document.values())
    if not all(isinstance(value, dict) for value in values):
        return [document]
    if all(key.isdigit() for key in values[0]):  # pandas: a column is an object keyed by row numbers.
        return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
    if len(values) == 1:
        return [document]
    return [{"id": key, **value} for key, value in document.items()]


def _is_one_record(document: Any) -> bool:
    """A conversation, a Label Studio task or a spaCy document holds a list too, but is a single row."""
    if not isinstance(document, dict):
        return False
    annotations = document.get("annotations", document.get("completions"))
    is_task = isinstance(document.get("data"), dict) and isinstance(annotations, list)
    is_annotation = isinstance(document.get("task"), dict) and isinstance(document.get("result"), list)
    turns: Any = document.get("messages") or document.get("conversations")
    is_chat = _is_records(turns) and ("role" in turns[0] or "from" in turns[0])
    has_spans = isinstance(document.get("text"), str) and any(
        isinstance(document.get(key), list) for key in ("ents", "entities", "spans")
    )
    is_document = has_spans or ("id" in document and "paragraphs" in document and len(document) == 2)
    return is_task or is_annotation or is_chat or is_document
