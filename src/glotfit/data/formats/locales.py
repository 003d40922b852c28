"""JSON locale files: an app's messages in one language, as i18next, vue-i18n, Flutter and Chrome keep them.

A translation changes only the messages, never their keys.
"""

import json
import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

from glotfit.data.columns import names
from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Document, Markup, MessageRules
from glotfit.data.formats.json_values import after_gap, decode, may_be_one_object, only_value
from glotfit.data.formats.table import Occurrences, Problem, Record, Table, as_list, as_text
from glotfit.data.formats.translations import keyed_table
from glotfit.data.languages import canonical, is_language, same_language
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# An object with one of these keys, and otherwise only notes for the translator, is a single message.
_MESSAGE_KEYS = ("message", "defaultMessage", "string")
_NOTE_KEYS = frozenset({"description", "placeholders", "context", "developer_comment", "character_limit"})
_MAX_RECORD_FIELDS = 10
_USUAL_WRAPPER_FIELDS = 5  # Such as a name, a version and a licence beside the records.

KeyPath = tuple[str | int, ...]

_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# Chrome's $1, Laravel's :name, vue-i18n's @:link, and the bar between its plural forms.
_OWN_SYNTAX = re.compile(r"\$[1-9]\b(?![.,]\d)|(?<![^\s(]):[a-z_]{2,}\b|@(?:\.\w+)?:[\w.]*\w|(?<= )\|(?= )")
_LANGUAGE_KEY = re.compile(r"[a-z]{2}(?:[-_][A-Za-z]{2,4})?")
_ARB_LANGUAGE = "@@locale"


def is_locale(document: Any, text: Text) -> bool:
    """Whether a JSON file's one object holds messages by their keys, and not a record or a table."""
    if text.options.input_format:
        return text.options.input_format == "locale"
    return _is_locale(document, text, _is_named_for_language(text), least_texts=0.8)


def _holds_messages(document: Any, text: Text) -> bool:
    """As `is_locale`, where a locale file is expected. Only a table's own column then marks a record."""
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


def read_locale(document: Any, text: Text, source: str) -> Table:
    """`source` is all of the text, from which `document` was parsed."""
    document = _checked_object(document, text)
    lines = _key_lines(source, text.newline)
    root, *others = document or [""]
    if not others and isinstance(document.get(root), dict) and is_language(root):
        document = document[root]  # Rails puts the language above all keys.
        lines = {key.removeprefix(f"{root}."): line for key, line in lines.items()}

    def records() -> Iterator[Record]:
        left_out = Occurrences("value", "left out, as only texts are messages.")
        line = 1
        for key, value in _messages(document):
            line = lines.get(key, line)  # A number in a list has none of its own.
            if isinstance(value, str):
                yield line, (value, key)
            else:
                left_out.add(line)
        text.findings += left_out.findings(text.name)

    return keyed_table(text, "JSON locale file", records())


def _key_lines(source: str, newline: str) -> dict[str, int]:
    """The line of each key, and of each text in a list, by its path."""
    breaks = [match.start() for match in re.finditer(newline, source)]
    lines: dict[str, int] = {}
    for path, literal, _ in _strings(source):
        lines.setdefault(".".join(map(str, path)), bisect(breaks, literal.start()) + 1)
    return lines


def _checked_object(document: Any, text: Text) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise DataError(f"{text.name} is not a JSON locale file, which is one object of keys and messages.")
    return document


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
    elif path and (key := _message_key(value)):
        yield path, value[key]  # type: ignore[call-overload]
    else:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(name).startswith(("@", "$schema")):  # ARB keeps its notes under such keys.
                yield from _messages(inner, f"{path}.{name}" if path else str(name))


def _message_key(value: Any) -> str | None:
    keys = value.keys() - _NOTE_KEYS if isinstance(value, dict) else set()
    return next((key for key in _MESSAGE_KEYS if keys == {key}), None)


def _shared_fields(document: dict[str, Any]) -> set[str]:
    """The keys that all values have, if they are objects that are mostly alike, as records by id are."""
    values = list(document.values())
    if len(values) < 2 or not all(isinstance(value, dict) for value in values) or _message_key(values[0]):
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


class JsonLocale(Document):
    title = "a JSON locale file"
    endings = (".json", ".arb")
    has_keys = True
    allows_bom = False

    @classmethod
    def recognises(cls, text: Text) -> bool:
        """Other JSON is a table, whose rows are predicted."""
        if not may_be_one_object(text):
            return False
        text.read_whole()  # as it will be read again
        return _holds_messages(only_value(text), text)

    def read(self) -> None:
        self.value = _checked_object(only_value(self.text), self.text)
        self.root = self._language_above_all_keys()
        self.inside = self.value[self.root] if self.root else self.value
        stated = self.value.get(_ARB_LANGUAGE)
        self.source_lang = stated if isinstance(stated, str) else None
        if self.earlier:
            self.target_lang = self.earlier.source_lang

        self._language_places = []
        message_paths = _paths_beside_notes(self.inside)
        for whole_path, literal, is_key in _strings(self.source):
            path = whole_path[1:] if self.root else whole_path
            names_language = not path if is_key else path == (_ARB_LANGUAGE,)
            if names_language:
                self._language_places.append(literal.span())
            if is_key or _is_arb_note(path) or (message_paths and path not in message_paths):
                continue
            if self.earlier and _at(self.earlier.inside, path):
                self.kept += 1
            else:
                self._add_string(literal)

    def _language_above_all_keys(self) -> str | None:
        """As Rails has it."""
        if not all(_is_language_key(key) and isinstance(inner, dict) for key, inner in self.value.items()):
            return None
        if len(self.value) > 1:
            raise DataError(
                f"{self.name} holds the languages {', '.join(self.value)}.\n"
                "Give the source language a file of its own."
            )
        return next(iter(self.value), None)

    def _add_string(self, literal: re.Match[str]) -> None:
        raw = literal[0]
        markup = Markup(raw)

        def stand_in(syntax: re.Match[str]) -> str:
            return markup.stand_in(syntax[0], Kind.BREAK if syntax[0] == "|" else Kind.VALUE)

        def encode(translation: str) -> str:
            return json.dumps(markup.unmask(translation), ensure_ascii=False)

        text = _OWN_SYNTAX.sub(stand_in, _parsed(raw))
        self.add(text, *literal.span(), encode, MessageRules(reserved="|{}"))

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        edits = self.message_edits()
        for start, end in self._language_places:
            stated = json.loads(self.source[start:end])
            # A lone key such as "id" or "my" may be no language at all.
            if target_lang and (not self.root or same_language(stated, source_lang or "en")):
                code = canonical(target_lang).replace("-", "-" if self.root else "_")
                edits.append(Edit(start, end, json.dumps(code)))
        text = edited(self.source, edits)
        if self.earlier is None:
            return text
        merged = _merged(self.earlier.value, _parsed(text))
        indent = re.search(r"\n([ \t]+)", self.earlier.source) or re.search(r"\n([ \t]+)", self.source)
        return json.dumps(merged, ensure_ascii=False, indent=indent and indent[1]) + "\n"


def _is_language_key(key: str) -> bool:
    return _LANGUAGE_KEY.fullmatch(key) is not None and is_language(key)


def _is_arb_note(path: KeyPath) -> bool:
    """Those on the file are under @@ keys, and those on a message in an object under its key with an @."""
    key = str(path[0])
    return key == "$schema" or key.startswith("@@") or (key.startswith("@") and len(path) > 1)


def _paths_beside_notes(messages: dict[str, Any]) -> set[KeyPath]:
    """Where the texts are, if each is in an object with its notes, as Chrome has it. Else an empty set.

    One such object shows nothing: an app may well show an error's "message" and its "description".
    """
    keys = {key: _message_key(inner) for key, inner in messages.items() if key != "$schema"}
    paths: set[KeyPath] = {(key, inner) for key, inner in keys.items() if inner}
    return paths if len(paths) == len(keys) else set()


class _String(NamedTuple):
    path: KeyPath  # The keys and positions that lead to it.
    literal: re.Match[str]
    is_key: bool


def _strings(source: str) -> Iterator[_String]:
    """Each key and each string value. json gives no offsets, so it parses a copy with numbered strings."""
    literals = [match for match in _STRING_OR_COMMENT.finditer(source) if match["string"]]
    numbered = edited(source, (Edit(*match.span(), f'"{number}"') for number, match in enumerate(literals)))

    def walk(value: Any, path: KeyPath) -> Iterator[_String]:
        if isinstance(value, str):
            yield _String(path, literals[int(value)], is_key=False)
        elif isinstance(value, list):
            for position, inner in enumerate(value):
                yield from walk(inner, (*path, position))
        elif isinstance(value, dict):
            for number, inner in value.items():
                key = literals[int(number)]
                inner_path = (*path, _parsed(key[0]))
                yield _String(inner_path, key, is_key=True)
                yield from walk(inner, inner_path)

    return walk(_parsed(numbered), ())


def _parsed(source: str) -> Any:
    return decode(source, after_gap(source))[0]


def _at(value: Any, path: KeyPath) -> Any:
    """None if there is nothing."""
    for key in path:
        if isinstance(value, list):
            value = dict(enumerate(value))
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _merged(earlier: Any, new: Any) -> Any:
    """`earlier`, with what it lacks or has left empty from `new`."""
    if isinstance(earlier, dict) and isinstance(new, dict):
        return earlier | {key: _merged(earlier.get(key), inner) for key, inner in new.items()}
    if isinstance(earlier, list) and isinstance(new, list):
        return list(_merged(dict(enumerate(earlier)), dict(enumerate(new))).values())
    return new if earlier in (None, "") else earlier
