"""gettext catalogues: each message and its translation, a plural form as a pair of its own.

In a translated file, an empty translation is filled in and marked fuzzy, and nothing else is rewritten.
That needs each entry's offsets, which polib and Babel do not give.
"""

import gettext
import re
from collections.abc import Iterator
from dataclasses import dataclass

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Document, Markup, Message, MessageRules
from glotfit.data.formats.table import Problem, Record, Table
from glotfit.data.languages import canonical, same_language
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
_TRIED_NUMBERS = range(200)
# These refuse a value for which the text has no place: some always, and some unless it has a name.
_STRICT_FORMATS = {"qt-format", "lua-format"}
_STRICT_BY_POSITION = {"python-format", "ruby-format"}


@dataclass
class _Entry:
    """Where an entry is in the file. Its strings are as they are written, with their escapes."""

    start: int  # of its comments
    match: re.Match[str]

    @property
    def key(self) -> tuple[str | None, str]:
        context = self.match["context"]
        return context and _joined(context), _joined(self.match["id"])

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

    @property
    def rank(self) -> int:
        """Of two entries with one key, that of the higher rank has the better translation."""
        if not any(map(_joined, self.forms)):
            return 0
        return 1 if "fuzzy" in self.flags else 2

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


def is_po(text: Text) -> bool:
    return re.match(r'(?:\s+|#[^\r\n]*)*+(?:msgctxt|msgid)\s+"', text.head) is not None


def read_po(text: Text) -> Table:
    source = "\n".join(line.rstrip("\r") for line in text.lines())
    entries = _parse(source, text.name)
    languages = {}
    if header := next((entry for entry in entries if entry.key == _HEADER_KEY), None):
        entries.remove(header)
        codes = map(header.header_field, ("X-Source-Language", "Language"))
        languages = {column: code for column, code in enumerate(codes) if code}
    return Table(
        text.name,
        f"gettext PO, {text.encoding}",
        ["msgid", "msgstr"],
        _records(source, entries),
        findings=text.findings,
        languages=languages,
        roles={"source": [0], "target": [1], "text": [0]},
    )


def _records(source: str, entries: list[_Entry]) -> Iterator[Record]:
    line = 1
    position = 0
    for entry in entries:
        line += source.count("\n", position, entry.start)
        position = entry.start
        singular = _unescaped(entry.match["id"])
        plural = _unescaped(entry.match["plural"] or "")
        first, *others = map(_unescaped, entry.forms)
        if "fuzzy" in entry.flags:
            yield line, _FUZZY
        elif not plural:
            yield line, (singular, first)
        elif others:
            yield line, (singular, first)
            yield line, (plural, others[0])
        else:  # A language with one form translates only the plural.
            yield line, (plural, first)


def _unescaped(strings: str) -> str:
    text = _joined(strings)
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: _ALL_CHARACTERS.get(escape[0], escape[0]), text)


class Catalogue(Document):
    title = "a PO file"
    endings = (".po", ".pot")
    has_keys = True
    allows_bom = False

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_po(text)

    def read(self) -> None:
        lines = {entry.key: self.line_at(entry.match.start("id")) for entry in _parse(self.source, self.name)}
        if self.earlier:
            self.source = _merged(self.earlier.source, self.source)
        if not any(entry.key == _HEADER_KEY for entry in _entries(self.source)):
            self.source = f'msgid ""\nmsgstr ""\n\n{self.source}'

        self._untranslated: list[tuple[_Entry, list[Message]]] = []  # with singular and any plural
        for entry in _entries(self.source):
            if entry.key == _HEADER_KEY:
                self._header = entry
            elif all(map(_joined, entry.forms)):
                self.kept += 1
            else:
                sources = filter(None, (entry.match["id"], entry.match["plural"]))
                messages = [_message(raw, lines.get(entry.key, 1), entry.flags) for raw in sources]
                self._untranslated.append((entry, messages))
                self.messages += messages
        self.source_lang = self._header.header_field("X-Source-Language")
        self.target_lang = self._header.header_field("Language")

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        fields = {}
        plural_forms = self._header.header_field("Plural-Forms") or ""
        if target_lang and not (self.target_lang and same_language(self.target_lang, target_lang)):
            fields["Language"] = canonical(target_lang).replace("-", "_")
            # A template's forms are those of the source language.
            plural_forms = plural_forms if self.kept else ""
        if not _PLURAL_RULE.search(plural_forms):
            plural_forms = fields["Plural-Forms"] = _usual_plural_rule(target_lang)
        if (self._header.header_field("Content-Type") or "").lower() != "text/plain; charset=utf-8":
            fields["Content-Type"] = "text/plain; charset=UTF-8"

        edits = [self._header_edit(fields)] if fields else []
        numbers = _numbers_of_forms(plural_forms, self.name)
        for entry, messages in self._untranslated:
            edits += _filled(entry, messages, numbers)
        return edited(self.source, edits)

    def _header_edit(self, fields: dict[str, str]) -> Edit:
        lines = re.split(r"(?<!\\)\\n", _joined(self._header.match["forms"]))
        header = {line.partition(":")[0]: line for line in lines if line}
        header |= {name: f"{name}: {value}" for name, value in fields.items()}
        strings = "".join(f'\n"{line}\\n"' for line in header.values())
        return Edit(*self._header.match.span("forms"), f'msgstr ""{strings}')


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
    return Message(text, line, raw, encode, MessageRules(reserved=reserved))


def _reserved_by(language: str) -> str:
    """The characters that begin a directive in a format string of this programming language."""
    if language.endswith("brace") or language in ("csharp", "rust"):
        return "{}"
    return {"java": "{}'", "sh": "$", "lisp": "~", "scheme": "~"}.get(language, "%")


def _odd_directives(text: str, reserved: str) -> Iterator[tuple[int, int, Kind]]:
    """Those that are no placeholder in other texts, such as `% d` and `~a`."""
    known = find_placeholders(text)
    for directive in _DIRECTIVE.finditer(text):
        overlaps = any(each.start < directive.end() and directive.start() < each.end for each in known)
        if directive[0][0] in reserved and not overlaps:
            yield directive.start(), directive.end(), Kind.VALUE


def _filled(entry: _Entry, messages: list[Message], numbers_by_form: list[list[int]]) -> list[Edit]:
    """No edit unless every form has a translation."""
    singular, *others = messages
    keywords, wanted = ["msgstr"], [singular]
    if others:
        keywords = [f"msgstr[{form}]" for form in range(len(numbers_by_form))]
        (plural,) = others
        wanted = [
            singular if _takes_singular(numbers, singular.text, plural.text, entry.flags) else plural
            for numbers in numbers_by_form
        ]
    present = dict(enumerate(entry.forms))
    forms = [
        present[form] if _joined(present.get(form, "")) else message.translated
        for form, message in enumerate(wanted)
    ]
    if None in forms:
        return []
    lines = (f"{keyword} {form}" for keyword, form in zip(keywords, forms, strict=True))
    return [Edit(*entry.match.span("forms"), "\n".join(lines)), *_marked_fuzzy(entry)]


def _merged(earlier: str, source: str) -> str:
    """The earlier catalogue, with each entry of `source` that it lacks or has a worse translation for."""
    entries = {entry.key: entry for entry in _entries(source)}

    def revived(block: re.Match[str]) -> str:
        active = re.sub(r"(?m)^#~ ?", "", block[0].replace("#~|", "#|"))
        return active if any(entry.key in entries for entry in _entries(active)) else block[0]

    earlier = _OBSOLETE.sub(revived, earlier)
    edits = []
    for own in _entries(earlier):
        other = entries.pop(own.key, None)
        if other and other.rank > own.rank and own.key != _HEADER_KEY:
            edits.append(Edit(own.start, own.match.end(), other.raw))
    added = [entry.raw for entry in entries.values()]
    return "\n\n".join([edited(earlier, edits).rstrip("\n"), *added]) + "\n"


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
        forms = list(map(gettext.c2py(formula), _TRIED_NUMBERS))
    except (ValueError, ZeroDivisionError):
        raise DataError(
            f"{file}: the formula in the header's Plural-Forms cannot be read.\n"
            "Mend it, or remove that line to get the usual one of the target language."
        ) from None
    return [[number for number in _TRIED_NUMBERS if forms[number] == form] for form in range(int(count))]


def _takes_singular(numbers: list[int], singular: str, plural: str, flags: list[str]) -> bool:
    """Whether the form for these numbers is translated from the singular."""
    if 1 not in numbers or 2 in numbers:
        return False
    own, others = find_placeholders(singular), find_placeholders(plural)
    if sorted(each.text for each in own) == sorted(each.text for each in others):
        return True
    # The singular is like "One file". Russian's form for 1 is also that for 21, so there it would be wrong.
    is_strict = _STRICT_FORMATS.intersection(flags) or (
        _STRICT_BY_POSITION.intersection(flags) and any(each.is_positional for each in others)
    )
    return max(numbers) == 1 and not is_strict
