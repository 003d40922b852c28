"""gettext catalogues: each message and its translation, a plural form as a pair of its own.

In a translated file, an empty translation is filled in and marked fuzzy, and nothing else is rewritten.
That needs each entry's offsets, which polib and Babel do not give.
"""

import gettext
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from glotfit.data.edits import Edit, deletion, edited
from glotfit.data.formats.document import Document, Markup, Merge, Message, MessageRules, Translation, Unit
from glotfit.data.formats.plurals import TRIED_NUMBERS, has_same_values
from glotfit.data.formats.table import Problem, Record, Table
from glotfit.data.languages import canonical, posix_locale, same_language
from glotfit.data.placeholders import Kind, find_placeholders
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

_HEADER_KEY = (None, "")

_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_STRINGS = r'"(?:[^"\\\n]++|\\.)*+"(?:\s*+"(?:[^"\\\n]++|\\.)*+")*+'
_ENTRY = re.compile(
    rf"""(?mx) ^[ \t]*+ (?:msgctxt\s*(?P<context>{_STRINGS})\s*)?
    msgid\s*(?P<id>{_STRINGS}) (?:\s*msgid_plural\s*(?P<plural>{_STRINGS}))?
    \s*(?P<forms>msgstr(?:\[\d+\])?\s*{_STRINGS}(?:\s*msgstr\[\d+\]\s*{_STRINGS})*)"""
)
_FORM = re.compile(_STRINGS)
_FLAG_LINE = re.compile(r"(?m)^[ \t]*#,(.*)")
_OBSOLETE = re.compile(r"(?m)(?:^#~.*\n?)+")
_COMMENTS = re.compile(r"(?m)(?:^#.*\n?)+")
_SUGGESTION = "# Similar in the memory"
_PERSONS_COMMENT = re.compile(rf"(?m)^(?!{_SUGGESTION})#(?![.:,|~]).*\n")
_BETWEEN_ENTRIES = re.compile(r"(?:\s+|#.*)*+")
_VALID_LINES = re.compile(rf"(?:\s+|#.*|(?:msg\w+(?:\[\d+\])?\s*)?{_STRINGS}(?=[ \t\r]*(?:\n|\Z)))*+")

_FUZZY = Problem("the translation is marked fuzzy", "Review it and remove the flag to use it.")

# A terminal's colour code counts as one escape.
_ESCAPE = re.compile(r"\\(?:(?:033|x1[bB])\[[0-9;]*[A-Za-z]|[0-7]{1,3}|x[0-9A-Fa-f]+|.)")
_CHARACTERS = {r"\\": "\\", r"\"": '"', r"\n": "\n", r"\t": "\t"}
# In a text to translate, these stay masked. In a row for training they are characters too.
_ALL_CHARACTERS = _CHARACTERS | {r"\r": "\r", r"\v": "\v", r"\b": "\b", r"\f": "\f"}
_ESCAPES = str.maketrans({character: escape for escape, character in _CHARACTERS.items()})

# Under a flag such as c-format, every use of its character is a directive, even one that looks like prose.
_DIRECTIVE = re.compile(r"%\d\d\b|%[-+ #0-9'$*.]*+[hlLjztqI]{0,2}[A-Za-z%]|~[-+0-9,:@']*+.|\$\d")

_PLURAL_RULE = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=\s*([^;\\]+)")
_DEFAULT_PLURAL_RULE = "nplurals=2; plural=(n != 1);"
# These refuse a value for which the text has no place: some always, and some unless it has a name.
_STRICT_FORMATS = {"qt-format", "lua-format"}
_STRICT_BY_POSITION = {"python-format", "ruby-format"}


@dataclass
class _Entry:
    """Where an entry is in the file. Its strings are as they are written, with their escapes."""

    start: int  # of its comments
    match: re.Match[str]

    @cached_property
    def key(self) -> tuple[str | None, str]:
        context = self.match["context"]
        return context and _joined(context), _joined(self.match["id"])

    @property
    def source(self) -> str:
        strings = (self.match[name] for name in ("context", "id", "plural"))
        return " | ".join(_joined(each) for each in strings if each)

    @property
    def comments(self) -> str:
        return self.match.string[self.start : self.match.start()]

    @property
    def forms(self) -> list[str]:
        """Each translation, as it is written."""
        return _FORM.findall(self.match["forms"])

    @property
    def flags(self) -> list[str]:
        return [flag for line in _FLAG_LINE.findall(self.comments) for flag in re.findall(r"[\w-]+", line)]

    def translation(self, line: int, place: object) -> Translation:
        forms = list(map(_joined, self.forms))
        notes = "".join(_PERSONS_COMMENT.findall(self.comments))
        is_draft = "fuzzy" in self.flags
        return Translation(
            self.key, _as_text(forms), line, place, notes, self.source, not all(forms), is_draft
        )

    def header_field(self, name: str) -> str | None:
        """For the header, whose translation is lines such as `Language: de`."""
        field = re.search(rf"(?:^|\\n){name}:(.*?)(?:\\n|$)", _joined(self.match["forms"]))
        return (field[1].strip() or None) if field else None

    @property
    def raw(self) -> str:
        return self.match.string[self.start : self.match.end()]


def _parse(source: str, file: str) -> list[_Entry]:
    """The entries. Only comments may stand between them."""
    entries = list(_entries(source))
    ends = [0, *(entry.match.end() for entry in entries)]
    starts = [*(entry.match.start() for entry in entries), len(source)]
    for start, end in zip(ends, starts, strict=True):
        fault = _end_of(_BETWEEN_ENTRIES, source, start, end)
        if fault == end:
            continue
        # What is left is a broken entry. Blame its mistyped line if it has one, and else its first.
        mistyped = _end_of(_VALID_LINES, source, fault, end)
        line = source.count("\n", 0, mistyped if mistyped < end else fault) + 1
        raise DataError(f"{file}, line {line}: this is not valid PO syntax.\n`msgfmt -c` shows more.")
    return entries


def _end_of(pattern: re.Pattern[str], source: str, start: int, end: int) -> int:
    match = pattern.match(source, start, end)
    return match.end() if match else start


def _entries(source: str) -> Iterator[_Entry]:
    """Without the obsolete ones."""
    end = 0
    for match in _ENTRY.finditer(source):
        # Comments above an obsolete entry belong to that one.
        obsolete = [block.end() for block in _OBSOLETE.finditer(source, end, match.start())]
        start = source.find("#", max([end, *obsolete]), match.start())
        start = match.start() if start < 0 else start
        yield _Entry(start, match)
        end = match.end()


def _joined(strings: str) -> str:
    """The strings of several lines as one, still with its escapes."""
    return "".join(_STRING.findall(strings))


def _as_text(forms: list[str]) -> str:
    return "\n".join(forms) if any(forms) else ""


def is_po(text: Text) -> bool:
    return re.match(r'(?:\s+|#[^\r\n]*)*+(?:msgctxt|msgid)\s+"', text.head) is not None


def read_po(text: Text) -> Table:
    source = "\n".join(line.rstrip("\r") for line in text.lines())
    entries = _parse(source, text.name)
    languages = {}
    rule = None
    if header := next((entry for entry in entries if entry.key == _HEADER_KEY), None):
        entries.remove(header)
        codes = map(header.header_field, ("X-Source-Language", "Language"))
        languages = {column: code for column, code in enumerate(codes) if code}
        rule = header.header_field("Plural-Forms")
    if not (rule and _PLURAL_RULE.search(rule)):
        rule = _usual_plural_rule(languages.get(1))
    has_plurals = any(entry.match["plural"] for entry in entries)
    return Table(
        text.name,
        f"gettext PO, {text.encoding}",
        ["msgid", "msgstr"],
        _records(source, entries, _numbers_of_forms(rule, text.name) if has_plurals else []),
        findings=text.findings,
        languages=languages,
        roles={"source": [0], "target": [1], "text": [0]},
    )


def _records(source: str, entries: list[_Entry], numbers_by_form: list[list[int]]) -> Iterator[Record]:
    line = 1
    position = 0
    for entry in entries:
        line += source.count("\n", position, entry.start)
        position = entry.start
        singular = _unescaped(entry.match["id"])
        plural = _unescaped(entry.match["plural"] or "")
        forms = list(map(_unescaped, entry.forms))
        if "fuzzy" in entry.flags:
            yield line, _FUZZY
        elif plural:
            yield from ((line, pair) for pair in _plural_pairs(singular, plural, forms, numbers_by_form))
        else:
            yield line, (singular, forms[0])


def _plural_pairs(
    singular: str, plural: str, forms: list[str], numbers_by_form: list[list[int]]
) -> Iterator[tuple[str, str]]:
    """The singular with the form for 1, and the plural with that for a few. Arabic's first form is for 0."""
    if len(forms) != len(numbers_by_form):  # The header is of another language.
        numbers_by_form = [[1], [3]] if len(forms) > 1 else [[1, 3]]
    for numbers, form in zip(numbers_by_form, forms, strict=False):
        if 3 in numbers:
            yield plural, form
        elif 1 in numbers and (max(numbers) == 1 or has_same_values(singular, form)):
            yield singular, form


def _unescaped(strings: str) -> str:
    text = _joined(strings)
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: _ALL_CHARACTERS.get(escape[0], escape[0]), text)


class _Place(NamedTuple):
    """Where an entry of the earlier file is."""

    entry: _Entry  # If it is obsolete, it is parsed from a copy without the marks.
    start: int
    end: int


class Catalogue(Document):
    """Each entry is a unit."""

    title = "a PO file"
    endings = (".po", ".pot")
    is_bilingual = True
    allows_bom = False

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_po(text)

    def read(self) -> None:
        entries = _parse(self.source, self.name)
        self.entries = [entry for entry in entries if entry.key != _HEADER_KEY]
        self.header = next((entry for entry in entries if entry.key == _HEADER_KEY), None)
        if self.header:
            self.source_lang = self.header.header_field("X-Source-Language")
            self.target_lang = self.header.header_field("Language")

    def units(self, target_lang: str | None) -> list[Unit]:
        units = []
        for entry in self.entries:
            line = self.line_at(entry.match.start("id"))
            own = entry.translation(line, entry)
            sources = filter(None, (entry.match["id"], entry.match["plural"]))
            messages = [_message(raw, line, entry.flags) for raw in sources]
            unit = Unit(own.key, entry.source, line, messages, entry, own.frame)
            unit.own = None if own.is_open else own
            units.append(unit)
        return units

    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        places = [_Place(entry, entry.start, entry.match.end()) for entry in earlier.entries]
        # An obsolete entry matters only once its source is back.
        revived = {entry.key for entry in self.entries} - {entry.key for entry in earlier.entries}
        for place in _obsolete_entries(earlier.source):
            if place.entry.key in revived:
                revived.remove(place.entry.key)
                places.append(place)
        for place in places:
            yield place.entry.translation(earlier.line_at(place.start), place)

    def translation(self, merge: Merge) -> str:
        """The earlier file, or else the input, with what has changed."""
        base: Catalogue = merge.earlier or self
        header = base.header or self.header or next(_entries('msgid ""\nmsgstr ""'))
        has_translations = any(unit.is_kept or unit.own for unit in merge.units)
        fields = _header_fields(header, merge.target_lang, has_translations)
        rule = fields.get("Plural-Forms") or header.header_field("Plural-Forms") or ""
        numbers = _numbers_of_forms(rule, base.name)

        written_header = _with_fields(header, fields)
        edits = [Edit(0, 0, f"{written_header}\n\n")]
        if base.header:
            edits = [Edit(header.start, header.match.end(), written_header)]
        added = []
        for unit in merge.units:
            written = _written(unit, numbers)
            if unit.earlier:
                edits.append(Edit(unit.earlier.place.start, unit.earlier.place.end, written))
            elif merge.earlier:
                added.append(written)
            else:
                edits.append(Edit(unit.place.start, unit.place.match.end(), written))
        edits += (deletion(base.source, each.place.start, each.place.end) for each in merge.removed)
        for orphan in merge.orphans:
            if orphan.is_persons and orphan.is_ours:
                del merge.leftovers[orphan]
                edits.append(Edit(orphan.place.start, orphan.place.end, _obsolete(orphan.place.entry)))
        text = edited(base.source, edits)
        return "\n\n".join([text.rstrip("\n"), *added]) + "\n" if added else text


def _obsolete_entries(source: str) -> Iterator[_Place]:
    """With the comments above them."""
    for comments in _COMMENTS.finditer(source):
        start = comments.start()
        for block in _OBSOLETE.finditer(source, start, comments.end()):
            end = block.start() + len(block[0].rstrip("\n"))
            active = re.sub(r"(?m)^#~ ?", "", source[start:end].replace("#~|", "#|"))
            if len(entries := list(_entries(active))) == 1:
                yield _Place(entries[0], start, end)
            start = block.end()


def _obsolete(entry: _Entry) -> str:
    """As msgmerge keeps a translation whose source is gone."""
    lines = entry.match[0].split("\n")
    return re.sub(r"(?m)^#\|", "#~|", entry.comments) + "\n".join(f"#~ {line}" for line in lines)


def _header_fields(header: _Entry, target_lang: str | None, has_translations: bool) -> dict[str, str]:
    """Those that must change."""
    fields = {}
    stated = header.header_field("Language")
    plural_forms = header.header_field("Plural-Forms") or ""
    if target_lang and not (stated and same_language(stated, target_lang)):
        fields["Language"] = posix_locale(target_lang)
        # A template's forms are those of the source language.
        plural_forms = plural_forms if has_translations else ""
    if not _PLURAL_RULE.search(plural_forms):
        fields["Plural-Forms"] = _usual_plural_rule(target_lang)
    if (header.header_field("Content-Type") or "").lower() != "text/plain; charset=utf-8":
        fields["Content-Type"] = "text/plain; charset=UTF-8"
    return fields


def _with_fields(header: _Entry, fields: dict[str, str]) -> str:
    if not fields:
        return header.raw
    lines = re.split(r"(?<!\\)\\n", _joined(header.match["forms"]))
    by_name = {line.partition(":")[0]: line for line in lines if line}
    by_name |= {name: f"{name}: {value}" for name, value in fields.items()}
    strings = "".join(f'\n"{line}\\n"' for line in by_name.values())
    return f'{header.match.string[header.start : header.match.start("forms")]}msgstr ""{strings}'


def _written(unit: Unit, numbers_by_form: list[list[int]]) -> str:
    """The unit's entry as the file will have it."""
    entry: _Entry = unit.place
    earlier = unit.earlier
    if earlier and unit.is_kept:
        return str(earlier.place.entry.raw)
    notes = ""
    is_begun = earlier is not None and earlier.is_open and earlier.is_persons and bool(earlier.text)
    if earlier and (is_begun or (earlier.is_open and earlier.source == unit.source and not unit.own)):
        entry = earlier.place.entry
        unit.is_persons = is_begun
    elif earlier and earlier.is_reframed:
        notes = "".join(line for line in earlier.frame.splitlines(keepends=True) if line not in unit.frame)

    is_filled = unit.own is not None and entry is unit.place
    forms = None if is_filled else _forms(entry, unit.messages, numbers_by_form)
    edits = [] if is_filled else _suggestions(entry, unit.messages)
    unit.text = _as_text(list(map(_joined, forms or entry.forms)))
    unit.is_draft = "fuzzy" in entry.flags
    if forms:
        keywords = [f"msgstr[{form}]" for form in range(len(forms))] if entry.match["plural"] else ["msgstr"]
        lines = (f"{keyword} {form}" for keyword, form in zip(keywords, forms, strict=True))
        edits.append(Edit(*entry.match.span("forms"), "\n".join(lines)))
        if not all(message.approved for message in unit.messages):
            edits += _marked_fuzzy(entry)
            unit.is_draft = True
    return notes + edited(entry.match.string, edits, entry.start, entry.match.end())


def _message(raw: str, line: int, flags: list[str]) -> Message:
    markup = Markup(raw)
    text = _ESCAPE.sub(lambda escape: _CHARACTERS.get(escape[0]) or markup.stand_in(escape[0]), _joined(raw))
    reserved = ""
    for flag in flags:
        if flag.endswith("-format") and not flag.startswith("no-"):
            reserved += _reserved_by(flag.removesuffix("-format"))

    def encode(translation: str) -> str:
        lines = re.findall(r"[^\n]*\n|[^\n]+", translation)
        strings = [f'"{markup.unmask(line.translate(_ESCAPES))}"' for line in lines]
        return "\n".join(strings if len(strings) == 1 else ['""', *strings])

    text = markup.mask(text, _odd_directives(text, reserved))
    return Message(text, line, 0, raw, encode, MessageRules(reserved=reserved))


def _reserved_by(language: str) -> str:
    """The characters that begin a directive in a format string of this programming language."""
    if language.endswith("brace") or language in ("csharp", "rust"):
        return "{}"
    return {"java": "{}'", "sh": "$", "lisp": "~", "scheme": "~"}.get(language, "%")


def _odd_directives(text: str, reserved: str) -> Iterator[tuple[int, int, Kind]]:
    """Those that are no placeholder in other texts, such as `% d` and `~a`."""
    if not reserved:
        return
    known = {at for each in find_placeholders(text) for at in range(each.start, each.end)}
    for directive in _DIRECTIVE.finditer(text):
        if directive[0][0] in reserved and known.isdisjoint(range(*directive.span())):
            yield directive.start(), directive.end(), Kind.VALUE


def _forms(entry: _Entry, messages: list[Message], numbers_by_form: list[list[int]]) -> list[str] | None:
    """Those that it has, and translations for the others. None unless every form then has one."""
    singular, plural = messages[0], messages[-1]
    wanted = [singular]
    if entry.match["plural"]:
        wanted = [
            singular if _takes_singular(numbers, singular.text, plural.text, entry.flags) else plural
            for numbers in numbers_by_form
        ]
    present = dict(enumerate(entry.forms))
    forms = [
        present[form] if _joined(present.get(form, "")) else message.translated
        for form, message in enumerate(wanted)
    ]
    return None if None in forms else list(filter(None, forms))


def _suggestions(entry: _Entry, messages: list[Message]) -> list[Edit]:
    """As comments, which every editor shows beside the entry."""
    if _SUGGESTION in entry.comments:
        return []
    comments = []
    for suggestion in (each for message in messages for each in message.suggestions):
        source, target = (" ".join(suggestion[side].split()) for side in ("source", "target"))
        comments.append(f'{_SUGGESTION} ({suggestion["score"]:.0%}): "{source}" = "{target}"\n')
    return [Edit(entry.start, entry.start, "".join(comments))]


def _marked_fuzzy(entry: _Entry) -> list[Edit]:
    if "fuzzy" in entry.flags:
        return []
    if flags := _FLAG_LINE.search(entry.comments):
        at = entry.start + flags.start(1)
        return [Edit(at, at, " fuzzy,")]
    previous = re.search(r"(?m)^#\|", entry.comments)  # flags go before an earlier msgid
    at = entry.start + previous.start() if previous else entry.match.start()
    return [Edit(at, at, "#, fuzzy\n")]


def _usual_plural_rule(lang: str | None) -> str:
    """The value of the header's Plural-Forms."""
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    try:
        return get_plural(canonical(lang).replace("-", "_")).plural_forms if lang else _DEFAULT_PLURAL_RULE
    except (UnknownLocaleError, ValueError):
        return _DEFAULT_PLURAL_RULE


def _numbers_of_forms(rule: str, file: str) -> list[list[int]]:
    """For each form, the small numbers that take it. `rule` fits `_PLURAL_RULE`."""
    ((count, formula), *_) = _PLURAL_RULE.findall(rule)
    try:
        forms = list(map(gettext.c2py(formula), TRIED_NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise DataError(
            f"{file}: the formula in the header's Plural-Forms cannot be read.\n"
            "Mend it, or remove that line to get the usual one of the target language."
        ) from None
    return [[number for number in TRIED_NUMBERS if forms[number] == form] for form in range(int(count))]


def _takes_singular(numbers: list[int], singular: str, plural: str, flags: list[str]) -> bool:
    """Whether the form for these numbers is translated from the singular."""
    if 1 not in numbers or 2 in numbers:
        return False
    if has_same_values(singular, plural):
        return True
    # The singular is like "One file". Russian's form for 1 is also that for 21, so there it would be wrong.
    is_strict = _STRICT_FORMATS.intersection(flags) or (
        _STRICT_BY_POSITION.intersection(flags)
        and any(each.is_positional for each in find_placeholders(plural))
    )
    return max(numbers) == 1 and not is_strict
