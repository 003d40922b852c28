"""gettext catalogues. An empty translation is filled in and marked fuzzy, and nothing else is rewritten.

polib checks the syntax. It cannot write the file, as it would change the escapes in some msgids.
"""

import gettext
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Markup, Message
from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited
from glotfit.data.formats import po
from glotfit.data.languages import canonical, same_language
from glotfit.data.placeholders import find_placeholders
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"')
_STRINGS = r'"(?:[^"\\\n]|\\.)*+"(?:\s*+"(?:[^"\\\n]|\\.)*+")*+'
_ENTRY = re.compile(
    rf"""(?mx) ^[ \t]*+ (?:msgctxt\s*(?P<context>{_STRINGS})\s*)?
    msgid\s*(?P<id>{_STRINGS}) (?:\s*msgid_plural\s*(?P<plural>{_STRINGS}))?
    \s*(?P<forms>msgstr(?:\[\d+\])?\s*{_STRINGS}(?:\s*msgstr\[\d+\]\s*{_STRINGS})*)"""
)
_OBSOLETE = re.compile(r"(?m)(?:^#~.*\n?)+")
_ESCAPE = re.compile(
    r"\\(?:(?:033|x1[bB])\[[0-9;]*[A-Za-z]|[0-7]{1,3}|x[0-9A-Fa-f]+|.)"
)  # or a terminal's colour
_CHARACTERS = {r"\\": "\\", r"\"": '"', r"\n": "\n", r"\t": "\t"}
_ESCAPES = str.maketrans({character: escape for escape, character in _CHARACTERS.items()})

# Under a flag such as c-format, every use of its character is a directive, even one that looks like prose.
_DIRECTIVE = re.compile(r"%\d\d\b|%[-+ #0-9'$*.]*+[hlLjztqI]{0,2}[A-Za-z%]|~[-+0-9,:@']*+.|\$\d")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=\s*([^;\\]+)")
_HEADER_KEY = (None, "")
_DEFAULT_PLURAL_FORMS = "nplurals=2; plural=(n != 1);"


@dataclass
class _Entry:
    start: int  # of its comments
    match: re.Match[str]
    comments: str

    @cached_property
    def key(self) -> tuple[str | None, str]:
        context = self.match["context"]
        return context and _joined(context), _joined(self.match["id"])

    @property
    def forms(self) -> list[str]:
        """Each translation, as it is written."""
        return re.findall(_STRINGS, self.match["forms"])

    @property
    def flags(self) -> list[str]:
        return re.findall(r"[\w-]+", " ".join(re.findall(r"(?m)^\s*#,(.*)", self.comments)))

    @property
    def rank(self) -> int:
        """Of two entries with one key, that of the higher rank has the better translation."""
        if not any(map(_joined, self.forms)):
            return 0
        return 1 if "fuzzy" in self.flags else 2

    @property
    def raw(self) -> str:
        return self.match.string[self.start : self.match.end()]


class Catalogue(Document):
    title = "a PO file"
    endings = (".po", ".pot")
    has_keys = True
    allows_bom = False

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return po.is_po(text)

    def read(self) -> None:
        po.parse(self.text)
        lines = {entry.key: self.line_at(entry.match.start("id")) for entry in _entries(self.source)}
        if self.earlier:
            self.source = _merged(self.earlier.source, self.source)
        if not any(entry.key == _HEADER_KEY for entry in _entries(self.source)):
            self.source = f'msgid ""\nmsgstr ""\n\n{self.source}'

        self._open: list[tuple[_Entry, list[Message]]] = []  # with their singular, and any plural
        for entry in _entries(self.source):
            if entry.key == _HEADER_KEY:
                self._header = entry
            elif all(map(_joined, entry.forms)):
                self.kept += 1
            else:
                sources = filter(None, (entry.match["id"], entry.match["plural"]))
                messages = [_message(raw, lines.get(entry.key, 1), entry.flags) for raw in sources]
                self._open.append((entry, messages))
                self.messages += messages
        self.source_lang = self._field("X-Source-Language")
        self.target_lang = self._field("Language")

    def _field(self, name: str) -> str | None:
        field = re.search(rf"(?:^|\\n){name}:(.*?)(?:\\n|$)", _joined(self._header.match["forms"]))
        return (field[1].strip() or None) if field else None

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        fields = {}
        plural_forms = self._field("Plural-Forms") or ""
        if target_lang and not (self.target_lang and same_language(self.target_lang, target_lang)):
            fields["Language"] = canonical(target_lang).replace("-", "_")
            # A template's forms are those of the source language.
            plural_forms = plural_forms if self.kept else ""
        if not _PLURAL_FORMS.search(plural_forms):
            plural_forms = fields["Plural-Forms"] = _plural_forms(target_lang)
        if (self._field("Content-Type") or "").lower() != "text/plain; charset=utf-8":
            fields["Content-Type"] = "text/plain; charset=UTF-8"

        edits = [self._header_edit(fields)] if fields else []
        numbers = self._numbers_of_forms(plural_forms)
        for entry, messages in self._open:
            edits += _filled(entry, messages, numbers)
        return edited(self.source, edits)

    def _header_edit(self, fields: dict[str, str]) -> Edit:
        lines = re.split(r"(?<!\\)\\n", _joined(self._header.match["forms"]))
        header = {line.partition(":")[0]: line for line in lines if line}
        header |= {name: f"{name}: {value}" for name, value in fields.items()}
        strings = "".join(f'\n"{line}\\n"' for line in header.values())
        return Edit(*self._header.match.span("forms"), f'msgstr ""{strings}')

    def _numbers_of_forms(self, plural_forms: str) -> list[list[int]]:
        """For each plural form, the numbers below 200 that take it."""
        match = _PLURAL_FORMS.search(plural_forms)
        assert match is not None
        try:
            form_of: Callable[[int], int] = gettext.c2py(match[2])
            forms = [form_of(number) for number in range(200)]
        except (ValueError, ZeroDivisionError):
            raise DataError(
                f"{self.name}: the formula in the header's Plural-Forms cannot be read.\n"
                "Mend it, or remove that line to get the usual one of the target language."
            ) from None
        return [[number for number in range(200) if forms[number] == form] for form in range(int(match[1]))]


def _entries(source: str) -> Iterator[_Entry]:
    end = 0
    for match in _ENTRY.finditer(source):
        # Comments above an obsolete entry belong to that one.
        obsolete = [block.end() for block in _OBSOLETE.finditer(source, end, match.start())]
        start = source.find("#", max([end, *obsolete]), match.start())
        start = match.start() if start < 0 else start
        yield _Entry(start, match, source[start : match.start()])
        end = match.end()


def _joined(strings: str) -> str:
    """The strings of several lines as one, still with its escapes."""
    return "".join(_STRING.findall(strings))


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


def _message(raw: str, line: int, flags: list[str]) -> Message:
    markup = Markup(raw)
    text = _ESCAPE.sub(lambda escape: _CHARACTERS.get(escape[0]) or markup.stand_in(escape[0]), _joined(raw))
    reserved = ""
    for flag in flags:
        if flag.endswith("-format") and not flag.startswith("no-"):
            reserved += _reserved_by(flag.removesuffix("-format"))

    def encode(translation: str) -> str:
        lines = re.findall(r"[^\n]*\n|[^\n]+", translation)
        strings = [f'"{markup.restored(line.translate(_ESCAPES))}"' for line in lines]
        return "\n".join(strings if len(strings) == 1 else ['""', *strings])

    return Message(
        _with_directives_set_aside(text, reserved, markup), line, raw, encode, Rules(reserved=reserved)
    )


def _reserved_by(language: str) -> str:
    """The characters that begin a directive in a format string of this programming language."""
    if language.endswith("brace") or language in ("csharp", "rust"):
        return "{}"
    return {"java": "{}'", "sh": "$", "lisp": "~", "scheme": "~"}.get(language, "%")


def _with_directives_set_aside(text: str, reserved: str, markup: Markup) -> str:
    """For those that are not found in any text, such as `% d` and `~a`."""
    known = find_placeholders(text)
    edits = []
    for directive in _DIRECTIVE.finditer(text):
        overlaps = any(each.start < directive.end() and directive.start() < each.end for each in known)
        if directive[0][0] in reserved and not overlaps:
            edits.append(Edit(*directive.span(), markup.stand_in(directive[0])))
    return edited(text, edits)


def _plural_forms(lang: str | None) -> str:
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    try:
        return get_plural(canonical(lang).replace("-", "_")).plural_forms if lang else _DEFAULT_PLURAL_FORMS
    except (UnknownLocaleError, ValueError):
        return _DEFAULT_PLURAL_FORMS


def _filled(entry: _Entry, messages: list[Message], numbers_of_forms: list[list[int]]) -> list[Edit]:
    """No edit unless every form has a translation."""
    singular, *others = messages
    keywords, wanted = ["msgstr"], [singular]
    if others:
        keywords = [f"msgstr[{form}]" for form in range(len(numbers_of_forms))]
        wanted = [_for_numbers(numbers, singular, others[0]) for numbers in numbers_of_forms]
    present = dict(enumerate(entry.forms))
    forms = [
        present[form] if _joined(present.get(form, "")) else message.translated
        for form, message in enumerate(wanted)
    ]
    if None in forms:
        return []
    lines = (f"{keyword} {form}" for keyword, form in zip(keywords, forms, strict=True))
    return [Edit(*entry.match.span("forms"), "\n".join(lines)), *_marked_fuzzy(entry)]


def _for_numbers(numbers: list[int], singular: Message, plural: Message) -> Message:
    """Russian's form for 1 is also that for 21, so there "One file" is no translation for it."""
    if 1 not in numbers or 2 in numbers:
        return plural
    own, others = ([each.text for each in find_placeholders(side.text)] for side in (singular, plural))
    return singular if max(numbers) == 1 or sorted(own) == sorted(others) else plural


def _marked_fuzzy(entry: _Entry) -> list[Edit]:
    if "fuzzy" in entry.flags:
        return []
    if flags := re.search(r"(?m)^[ \t]*#,", entry.comments):
        at = entry.start + flags.end()
        return [Edit(at, at, " fuzzy,")]
    previous = re.search(r"(?m)^#\|", entry.comments)  # flags go before an earlier msgid
    at = entry.start + previous.start() if previous else entry.match.start()
    return [Edit(at, at, "#, fuzzy\n")]
