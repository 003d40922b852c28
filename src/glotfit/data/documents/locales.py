"""JSON locale files, as i18next, vue-i18n, FormatJS, Flutter and Chrome keep them. Keys are never changed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Markup
from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited
from glotfit.data.formats import jsons, locales
from glotfit.data.formats.json_values import after_gap, decode
from glotfit.data.languages import canonical, is_language, same_language
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

Path = tuple[str | int, ...]

_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<is_key>\s*:)?|//[^\n]*|[{}\[\],]', re.DOTALL)
# Chrome's $1, Laravel's :name, vue-i18n's @:link, and the bar between its plural forms.
_OWN_SYNTAX = re.compile(r"\$[1-9]\b(?![.,]\d)|(?<![^\s(]):[a-z_]{2,}\b|@(?:\.\w+)?:[\w.]*\w|(?<= )\|(?= )")
_LANGUAGE_KEY = re.compile(r"[a-z]{2}(?:[-_][A-Za-z]{2,4})?")
_ARB_LANGUAGE = "@@locale"


class JsonLocale(Document):
    title = "a JSON locale file"
    endings = (".json", ".arb")
    has_keys = True
    allows_bom = False

    @classmethod
    def recognises(cls, text: Text) -> bool:
        """Other JSON is a table, whose rows are predicted."""
        if not jsons.may_be_one_object(text):
            return False
        text.read_whole()  # as it will be read again
        return locales.holds_messages(jsons.only_value(text), text)

    def read(self) -> None:
        self.value = jsons.only_value(self.text)
        if not isinstance(self.value, dict):
            raise DataError(
                f"{self.name} is not a JSON locale file, which is one object of keys and messages."
            )
        self.root = self._language_above_all_keys()
        self.inside = self.value[self.root] if self.root else self.value
        stated = self.value.get(_ARB_LANGUAGE)
        self.source_lang = stated if isinstance(stated, str) else None
        if self.earlier:
            self.target_lang = self.earlier.source_lang

        self._language_places = []
        message_paths = _paths_beside_notes(self.inside)
        for whole_path, token in _strings(self.source):
            path = whole_path[1:] if self.root else whole_path
            names_language = not path if token["is_key"] else path == (_ARB_LANGUAGE,)
            if names_language:
                self._language_places.append(token.span("string"))
            if token["is_key"] or _is_arb_note(path) or (message_paths and path not in message_paths):
                continue
            if self.earlier and _at(self.earlier.inside, path):
                self.kept += 1
            else:
                self._add_string(token)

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

    def _add_string(self, token: re.Match[str]) -> None:
        raw = token[0]
        markup = Markup(raw)

        def set_aside(syntax: re.Match[str]) -> str:
            return markup.stand_in(syntax[0], Kind.BREAK if syntax[0] == "|" else Kind.VALUE)

        def encode(translation: str) -> str:
            return json.dumps(markup.restored(translation), ensure_ascii=False)

        text = _OWN_SYNTAX.sub(set_aside, json.loads(raw, strict=False))
        self.add(text, *token.span(), encode, Rules(reserved="|{}"))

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
        new, _ = decode(text, after_gap(text))
        merged = _merged(self.earlier.value, new)
        indent = re.search(r"\n([ \t]+)", self.earlier.source) or re.search(r"\n([ \t]+)", self.source)
        return json.dumps(merged, ensure_ascii=False, indent=indent and indent[1]) + "\n"


def _is_language_key(key: str) -> bool:
    return _LANGUAGE_KEY.fullmatch(key) is not None and is_language(key)


def _is_arb_note(path: Path) -> bool:
    """Those on the file are under @@ keys, and those on a message in an object under its key with an @."""
    key = str(path[0])
    return key == "$schema" or key.startswith("@@") or (key.startswith("@") and len(path) > 1)


def _paths_beside_notes(messages: dict[str, Any]) -> set[Path]:
    """Where the texts are, if each is in an object with its notes, as Chrome has it. Else an empty set.

    One such object shows nothing: an app may well show an error's "message" and its "description".
    """
    keys = {key: locales.message_key(inner) for key, inner in messages.items() if key != "$schema"}
    paths: set[Path] = {(key, inner) for key, inner in keys.items() if inner}
    return paths if len(paths) == len(keys) else set()


def _strings(source: str) -> Iterator[tuple[Path, re.Match[str]]]:
    """Each key and each string value, with the keys and positions that lead to it."""
    path: list[Any] = []
    for token in _TOKEN.finditer(source):
        if token["is_key"]:
            path[-1] = json.loads(token["string"], strict=False)
        if token["string"]:
            yield tuple(path), token
        elif token[0] in "{[":
            path.append(0 if token[0] == "[" else "")
        elif token[0] in "}]":
            path.pop()
        elif token[0] == "," and path and isinstance(path[-1], int):
            path[-1] += 1


def _at(value: Any, path: Path) -> Any:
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
