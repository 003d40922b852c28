"""JSON locale files: an app's messages in one language, as i18next, vue-i18n, Flutter and Chrome keep them.

A translation changes only the messages, never their keys.
"""

import json
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from glotfit.data.columns import names
from glotfit.data.edits import Edit, edited, space_before
from glotfit.data.formats.document import (
    Document,
    Key,
    Markup,
    Merge,
    Message,
    MessageRules,
    Translation,
    Unit,
)
from glotfit.data.formats.json_values import KeyPath, Located, locate, may_be_one_object, only_value
from glotfit.data.formats.plurals import CATEGORIES, source_forms
from glotfit.data.formats.table import Occurrences, Problem, Record, Table, as_list, as_text
from glotfit.data.formats.translations import keyed_table
from glotfit.data.languages import canonical, is_language, same_language
from glotfit.data.reruns import record_beside
from glotfit.data.sequences import interleaved
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# An object with one of these keys, and otherwise only notes for the translator, is a single message.
_MESSAGE_KEYS = ("message", "defaultMessage", "string")
_NOTE_KEYS = frozenset({"description", "placeholders", "context", "developer_comment", "character_limit"})
_MAX_RECORD_FIELDS = 10
_USUAL_WRAPPER_FIELDS = 5  # Such as a name, a version and a licence beside the records.

# Chrome's $1, and vue-i18n's @:link.
_OWN_SYNTAX = re.compile(r"\$[1-9]\b(?![.,]\d)|@(?:\.\w+)?:[\w.]*\w")
_LANGUAGE_KEY = re.compile(r"[a-z]{2}(?:[-_][A-Za-z]{2,4})?")
_ARB_LANGUAGE = "@@locale"
# i18next's `files_one`, or a bare `one` in an object of forms, as Rails has them.
_PLURAL_KEY = re.compile(rf"(|.*_)({'|'.join(CATEGORIES)})", re.DOTALL)
_UP_TO_COMMA = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+(?=,)", re.DOTALL)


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
            line = lines.get(key, line)
            if isinstance(value, str):
                yield line, (value, key)
            else:
                left_out.add(line)
        text.findings += left_out.findings(text.name)

    unreviewed = set()
    if record := record_beside(text.content.source):
        written = ((key, json.dumps(value, ensure_ascii=False)) for key, value in _messages(document))
        unreviewed = record.unreviewed(written)
    return keyed_table(text, "JSON locale file", records(), unreviewed)


def _key_lines(source: str, newline: str) -> dict[str, int]:
    """The line of each key, and of each item of a list, by its path."""
    breaks = [match.start() for match in re.finditer(newline, source)]
    lines: dict[str, int] = {}
    for path, value in locate(source).walk():
        lines.setdefault(".".join(map(str, path)), bisect(breaks, value.key_start) + 1)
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


class _Place(NamedTuple):
    value: Located
    added_key: str | None = None  # of a plural form that the source lacks, which goes before `value`


class JsonLocale(Document):
    """Each string, number and the like is a unit. The items of a list share their key."""

    title = "a JSON locale file"
    endings = (".json", ".arb")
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
        self.tree = locate(self.source)
        self.root = self._language_above_all_keys()
        self.inside = self.tree.children[0] if self.root else self.tree
        stated = self.value.get(_ARB_LANGUAGE)
        self.source_lang = stated if isinstance(stated, str) else None

    def _language_above_all_keys(self) -> str | None:
        """As Rails has it."""
        if not all(_is_language_key(key) and isinstance(inner, dict) for key, inner in self.value.items()):
            return None
        if len(self.value) > 1:
            raise DataError(
                f"{self.name} holds the languages {', '.join(self.value)}.\n"
                "Give each language a file of its own."
            )
        return next(iter(self.value), None)

    def language_of(self, earlier: Self) -> str | None:
        return earlier.source_lang if earlier.root in (None, *self.value) else earlier.root

    def _inside_of(self, earlier: Self) -> Located:
        """Its object that answers to this file's messages."""
        if not earlier.value or (self.root is None and earlier.root in (None, *self.value)):
            return earlier.tree
        if earlier.root:
            return earlier.inside
        # A lone key such as "id" or "my" may be no language at all.
        for member in earlier.tree.children:
            if member.key == self.root and member.opening == "{":
                return member
        raise DataError(
            f"{self.name} has its language above all keys, and {earlier.name} has not.\n"
            "Give both the same layout, or choose another --out."
        )

    def units(self, target_lang: str | None) -> list[Unit]:
        message_paths = _paths_beside_notes(self.value[self.root] if self.root else self.value)
        units = []
        source_of: dict[Located, Located] = {}
        added: dict[Located, list[str]] = defaultdict(list)
        for path, value in self.inside.walk():
            if not value.is_scalar:
                _plan_plurals(value, target_lang, source_of, added)
                continue
            is_note = _is_arb_note(path) or (message_paths and path not in message_paths)
            source = source_of.get(value, value)
            for key in (*added.get(value, ()), None):
                messages = [] if is_note or value.opening != '"' else [self._message(source)]
                unit_key = _unit_key((*path[:-1], key) if key else path)
                line = self.line_at(value.start)
                units.append(Unit(unit_key, _normalised(source.raw), line, messages, _Place(value, key)))
        return units

    def _message(self, string: Located) -> Message:
        markup = Markup(string.raw)

        def encode(translation: str) -> str:
            return json.dumps(markup.unmask(translation), ensure_ascii=False)

        text = _OWN_SYNTAX.sub(lambda syntax: markup.stand_in(syntax[0]), string.value)
        return self.message(text, string.start, string.end, encode, MessageRules(reserved="|{}"))

    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        for path, value in self._inside_of(earlier).walk():
            if value.is_scalar:
                text, line = _normalised(value.raw), earlier.line_at(value.start)
                yield Translation(_unit_key(path), text, line, value, is_open=text in ('""', "null"))

    def translation(self, merge: Merge) -> str:
        edits = [self._edit(unit, merge.target_lang) for unit in merge.units]
        fresh = edited(self.source, edits + self._root_edits(self, merge))
        earlier = merge.earlier
        if earlier is None or not earlier.value:
            return fresh
        tree = locate(fresh)
        old = self._inside_of(earlier)
        merged = _Merger(merge).merged(old, tree.children[0] if self.root else tree)
        return edited(earlier.source, [Edit(old.start, old.end, merged), *self._root_edits(earlier, merge)])

    def _edit(self, unit: Unit, target_lang: str | None) -> Edit:
        value, added_key = unit.place
        if unit.is_kept and unit.earlier:
            raw = unit.earlier.place.raw
        elif unit.messages:
            raw = unit.messages[0].result
        elif target_lang and unit.key == (_ARB_LANGUAGE,):
            raw = json.dumps(canonical(target_lang).replace("-", "_"))
        else:
            raw = value.raw
        unit.text = _normalised(raw)
        if added_key is None:
            return Edit(value.start, value.end, raw)
        space = space_before(self.source, value.key_start)
        member = f"{json.dumps(added_key, ensure_ascii=False)}: {raw},{space}"
        return Edit(value.key_start, value.key_start, member)

    def _root_edits(self, file: Self, merge: Merge) -> list[Edit]:
        """The target language above all keys, where the source language stands."""
        if not (file.root and merge.target_lang and same_language(file.root, merge.source_lang or "en")):
            return []
        return [Edit(file.inside.key_start, file.inside.key_end, json.dumps(canonical(merge.target_lang)))]


def _unit_key(path: KeyPath) -> Key:
    return tuple(key if isinstance(key, str) else None for key in path)


def _normalised(raw: str) -> str:
    """Another way to escape a character is no edit."""
    return json.dumps(json.loads(raw, strict=False), ensure_ascii=False) if "\\" in raw else raw


def _plan_plurals(
    container: Located, lang: str | None, source_of: dict[Located, Located], added: dict[Located, list[str]]
) -> None:
    """Note the forms among its members that take another's source, and the keys to add before `other`."""
    plurals: dict[str, dict[str, Located]] = defaultdict(dict)
    for member in container.children:
        if member.opening == '"' and (key := _PLURAL_KEY.fullmatch(str(member.key))):
            plurals[key[1]][key[2]] = member
    for stem, forms in plurals.items():
        if not {"one", "other"} <= forms.keys() or (not stem and len(forms) < len(container.children)):
            continue
        texts = {category: form.value for category, form in forms.items()}
        for category, source in source_forms(texts, lang, stem.endswith("_ordinal_")).items():
            if category in forms:
                source_of[forms[category]] = forms[source]
            else:
                added[forms["other"]].append(stem + category)


class _Merger:
    """Brings the file at `--out` in line with a fresh translation. Its comments, order and layout stay."""

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        self._leftovers = {each.place: each for each in merge.leftovers}
        self._removed = {each.place for each in merge.removed}

    def merged(self, old: Located, new: Located) -> str:
        if old.is_scalar and new.is_scalar:
            return old.raw if _normalised(old.raw) == _normalised(new.raw) else new.raw
        if old.opening == new.opening == "{" and old.children:
            return self._object(old, new.children)
        if old.opening == new.opening == "[":
            self._give_up_leftovers(old)
            if len(old.children) == len(new.children):
                pairs = zip(old.children, new.children, strict=True)
                edits = (Edit(item.start, item.end, self._item(item, other)) for item, other in pairs)
                return edited(old.source, edits, old.start, old.end)
        self._give_up_leftovers(old)
        return _indented(new, new.start, space_before(old.source, old.key_start))

    def _item(self, old: Located, new: Located) -> str:
        """Another item may have moved to its place, so it is no base for this one."""
        if json.dumps(old.value, sort_keys=True) == json.dumps(new.value, sort_keys=True):
            return old.raw
        return _indented(new, new.start, space_before(old.source, old.start))

    def _give_up_leftovers(self, old: Located) -> None:
        for _, value in old.walk():
            if leftover := self._leftovers.pop(value, None):
                self._merge.give_up(leftover)

    def _object(self, old: Located, members: list[Located]) -> str:
        source = old.source
        new = _by_key(members)
        written = {}
        position = old.start + 1
        comments = ""  # that stood before members which go
        for key, member in _by_key(old.children).items():
            lead = source[position : member.key_start]
            if comma := _UP_TO_COMMA.match(lead):
                lead = lead[: comma.end()] + lead[comma.end() + 1 :]
            position = member.end
            if value := self._member(member, new.get(key)):
                written[key] = comments + lead + source[member.key_start : member.start] + value
                comments = ""
            else:
                comments += lead.rstrip() + ("\n" if "//" in lead else "")

        space = space_before(source, old.children[-1].key_start)
        keys = interleaved(list(written), new)
        texts = [written.get(key) or space + _indented(new[key], new[key].key_start, space) for key in keys]
        if not texts:
            return "{}"
        return "{" + ",".join(texts) + comments + source[position : old.end]

    def _member(self, old: Located, new: Located | None) -> str | None:
        """Its value, or None if it goes."""
        if new is not None:
            return self.merged(old, new)
        gone = [value in self._removed for _, value in old.walk() if value.is_scalar]
        if not any(gone):
            return old.raw
        if all(gone):
            return None
        return self._object(old, []) if old.opening == "{" else self._kept_list(old)

    def _kept_list(self, old: Located) -> str:
        """One that is gone from the source, but has a person's item: only such items stay."""
        values = filter(None, (self._member(item, None) for item in old.children))
        space = space_before(old.source, old.children[0].start)
        items = ",".join(space + value for value in values)
        return f"[{items}{space_before(old.source, old.end - 1)}]"


def _by_key(members: list[Located]) -> dict[tuple[str | int, int], Located]:
    """With a count, as a key may come twice."""
    seen = Counter[str | int]()
    keyed = {}
    for member in members:
        seen[member.key] += 1
        keyed[member.key, seen[member.key]] = member
    return keyed


def _indented(value: Located, start: int, space: str) -> str:
    """Its text from `start`, moved to where `space` stands before it."""
    text = value.source[start : value.end]
    own = space_before(value.source, value.key_start)
    if value.is_scalar or "\n" not in own or "\n" not in space:
        return text
    return text.replace(own[own.rindex("\n") :], space[space.rindex("\n") :])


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
