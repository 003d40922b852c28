"""JSON locale files: an app's messages in one language, as i18next, Flutter and Chrome keep them."""

import re
from collections.abc import Iterator
from typing import Any

from glotfit.data.columns import names
from glotfit.data.formats.table import Occurrences, Problem, Record, Table, as_list, as_text, keyed_table
from glotfit.data.languages import is_language
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# An object with one of these keys, and otherwise only notes for the translator, is a single message.
_MESSAGE_KEYS = ("message", "defaultMessage", "string")
_NOTE_KEYS = frozenset({"description", "placeholders", "context", "developer_comment", "character_limit"})
_MAX_RECORD_FIELDS = 10
_USUAL_WRAPPER_FIELDS = 5  # Such as a name, a version and a licence beside the records.


def is_locale(document: Any, text: Text) -> bool:
    """Whether a JSON file's one object holds messages by their keys, and not a record or a table."""
    if text.options.input_format:
        return text.options.input_format == "locale"
    return _is_locale(document, text, _is_named_for_language(text), least_texts=0.8)


def holds_messages(document: Any, text: Text) -> bool:
    """The same where a locale file is expected, so that only a table's own column marks a record."""
    if text.options.input_format == "locale":
        return True
    keys = set(map(names.folded, document)) if isinstance(document, dict) else set()
    has_column = bool(keys & {"text", "source", *text.content.familiar})
    return _is_locale(document, text, _is_named_for_language(text) or not has_column, least_texts=0.5)


def _is_named_for_language(text: Text) -> bool:
    """As de.json, app_de.json and de/common.json are."""
    return any(map(is_language, re.split(r"[./\\]|_(?=[a-z]{2}\.)", text.name)[-4:-1]))


def _is_locale(document: Any, text: Text, is_named_for_language: bool, least_texts: float) -> bool:
    """`least_texts` is the share of the values that the strings must exceed."""
    if not isinstance(document, dict) or all(isinstance(value, list) for value in document.values()):
        return False
    if _wraps_records(document, is_named_for_language):
        return False
    messages = dict(_messages(document))
    if sum(isinstance(value, str) for value in messages.values()) <= least_texts * len(messages):
        return False
    if fields := _shared_fields(document):
        return is_named_for_language and not _looks_like_rows(document, fields)
    return is_named_for_language or not _looks_like_one_record(list(messages), text)


def _wraps_records(document: dict[str, Any], is_named_for_language: bool) -> bool:
    """Messages may come in lists of objects too, as a page's questions do, but then most are outside them."""
    lists = {
        key: value
        for key, value in document.items()
        if any(isinstance(item, dict | list) for item in as_list(value))
    }
    if not lists or not is_named_for_language:
        return bool(lists)
    outside = len(list(_messages({key: value for key, value in document.items() if key not in lists})))
    return outside <= max(_USUAL_WRAPPER_FIELDS, sum(map(len, lists.values())))


def read_locale(document: Any, text: Text) -> Table:
    """A record's line is the position of its message."""
    if not isinstance(document, dict):
        raise DataError(f"{text.name} is not a JSON locale file, which is one object of keys and messages.")
    root, *others = document or [""]
    if not others and isinstance(document.get(root), dict) and is_language(root):
        document = document[root]  # Rails puts the language above all keys.

    def records() -> Iterator[Record]:
        left_out = Occurrences("value", "left out, as only texts are messages.")
        for position, (key, value) in enumerate(_messages(document), 1):
            if isinstance(value, str):
                yield position, (value, key)
            else:
                left_out.add(position)
        text.findings += left_out.findings(text.name)

    table = keyed_table(text, "JSON locale file", records())
    table.choices["input_format"] = "locale"
    return table


def is_message_list(table: Table) -> bool:
    """Whether JSON records are messages with their ids, as FormatJS and go-i18n list them."""
    others = set(table.columns) - _NOTE_KEYS - {"id"}
    is_message = others in ({"defaultMessage"}, {"translation"})
    return is_message and any(isinstance(key, str) and not key.isdigit() for key in table.values("id"))


def read_message_list(table: Table, text: Text) -> Table:
    """The messages by their ids, since each language's file may list them in another order."""
    key_at = table.columns.index("id")
    (message_at,) = (at for at, name in enumerate(table.columns) if at != key_at and name not in _NOTE_KEYS)
    records = (
        (line, cells if isinstance(cells, Problem) else (cells[message_at], as_text(cells[key_at])))
        for line, cells in table.records
    )
    return keyed_table(text, "JSON locale file", records)


def _messages(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield path, value
    elif path and (key := message_key(value)):
        yield path, value[key]  # type: ignore[call-overload]
    else:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(name).startswith(("@", "$schema")):  # ARB keeps its notes under such keys.
                yield from _messages(inner, f"{path}.{name}" if path else str(name))


def message_key(value: Any) -> str | None:
    keys = value.keys() - _NOTE_KEYS if isinstance(value, dict) else set()
    return next((key for key in _MESSAGE_KEYS if keys == {key}), None)


def _shared_fields(document: dict[str, Any]) -> set[str]:
    """The keys that all values have, if they are objects that are mostly alike, as records by id are."""
    values = list(document.values())
    if len(values) < 2 or not all(isinstance(value, dict) for value in values) or message_key(values[0]):
        return set()
    shared = set(values[0]).intersection(*values)
    return shared if 2 * len(shared) * len(values) > sum(map(len, values)) else set()


def _looks_like_rows(document: dict[str, dict[str, Any]], fields: set[str]) -> bool:
    """Rows have numbered ids, or a field whose values repeat."""
    if all(re.search(r"\d", key) for key in document) or all(map(str.isdigit, fields)):
        return True
    return any(2 * len({str(row[field]) for row in document.values()}) <= len(document) for field in fields)


def _looks_like_one_record(keys: list[str], text: Text) -> bool:
    if "text" in keys or any(names.folded(key) in text.content.familiar for key in keys):
        return True
    return len(keys) <= _MAX_RECORD_FIELDS and any(names.is_known(key.rpartition(".")[2]) for key in keys)
