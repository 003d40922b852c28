"""gettext catalogues. An empty translation is filled in and marked fuzzy, and nothing else is rewritten.

polib checks the syntax. It cannot write the file, as it would change the escapes in some msgids.
"""

import re
from collections.abc import Iterator

from glotfit.data.documents import po_plurals
from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Markup, Message
from glotfit.data.documents.po_entries import HEADER_KEY, Entry, find_entries, joined, marked_fuzzy, merged
from glotfit.data.documents.rules import Rules
from glotfit.data.edits import Edit, edited
from glotfit.data.formats import po
from glotfit.data.languages import canonical, same_language
from glotfit.data.placeholders import Kind, find_placeholders
from glotfit.data.sources.decoding import Text

# A terminal's colour code counts as one escape.
_ESCAPE = re.compile(r"\\(?:(?:033|x1[bB])\[[0-9;]*[A-Za-z]|[0-7]{1,3}|x[0-9A-Fa-f]+|.)")
_CHARACTERS = {r"\\": "\\", r"\"": '"', r"\n": "\n", r"\t": "\t"}
_ESCAPES = str.maketrans({character: escape for escape, character in _CHARACTERS.items()})

# Under a flag such as c-format, every use of its character is a directive, even one that looks like prose.
_DIRECTIVE = re.compile(r"%\d\d\b|%[-+ #0-9'$*.]*+[hlLjztqI]{0,2}[A-Za-z%]|~[-+0-9,:@']*+.|\$\d")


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
        lines = {entry.key: self.line_at(entry.match.start("id")) for entry in find_entries(self.source)}
        if self.earlier:
            self.source = merged(self.earlier.source, self.source)
        if not any(entry.key == HEADER_KEY for entry in find_entries(self.source)):
            self.source = f'msgid ""\nmsgstr ""\n\n{self.source}'

        self._open: list[tuple[Entry, list[Message]]] = []  # with their singular, and any plural
        for entry in find_entries(self.source):
            if entry.key == HEADER_KEY:
                self._header = entry
            elif all(map(joined, entry.forms)):
                self.kept += 1
            else:
                sources = filter(None, (entry.match["id"], entry.match["plural"]))
                messages = [_message(raw, lines.get(entry.key, 1), entry.flags) for raw in sources]
                self._open.append((entry, messages))
                self.messages += messages
        self.source_lang = self._field("X-Source-Language")
        self.target_lang = self._field("Language")

    def _field(self, name: str) -> str | None:
        field = re.search(rf"(?:^|\\n){name}:(.*?)(?:\\n|$)", joined(self._header.match["forms"]))
        return (field[1].strip() or None) if field else None

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        fields = {}
        plural_forms = self._field("Plural-Forms") or ""
        if target_lang and not (self.target_lang and same_language(self.target_lang, target_lang)):
            fields["Language"] = canonical(target_lang).replace("-", "_")
            # A template's forms are those of the source language.
            plural_forms = plural_forms if self.kept else ""
        if not po_plurals.RULE.search(plural_forms):
            plural_forms = fields["Plural-Forms"] = po_plurals.usual_rule(target_lang)
        if (self._field("Content-Type") or "").lower() != "text/plain; charset=utf-8":
            fields["Content-Type"] = "text/plain; charset=UTF-8"

        edits = [self._header_edit(fields)] if fields else []
        numbers = po_plurals.numbers_of_forms(plural_forms, self.name)
        for entry, messages in self._open:
            edits += _filled(entry, messages, numbers)
        return edited(self.source, edits)

    def _header_edit(self, fields: dict[str, str]) -> Edit:
        lines = re.split(r"(?<!\\)\\n", joined(self._header.match["forms"]))
        header = {line.partition(":")[0]: line for line in lines if line}
        header |= {name: f"{name}: {value}" for name, value in fields.items()}
        strings = "".join(f'\n"{line}\\n"' for line in header.values())
        return Edit(*self._header.match.span("forms"), f'msgstr ""{strings}')


def _message(raw: str, line: int, flags: list[str]) -> Message:
    markup = Markup(raw)
    text = _ESCAPE.sub(lambda escape: _CHARACTERS.get(escape[0]) or markup.stand_in(escape[0]), joined(raw))
    reserved = ""
    for flag in flags:
        if flag.endswith("-format") and not flag.startswith("no-"):
            reserved += _reserved_by(flag.removesuffix("-format"))

    def encode(translation: str) -> str:
        lines = re.findall(r"[^\n]*\n|[^\n]+", translation)
        strings = [f'"{markup.restored(line.translate(_ESCAPES))}"' for line in lines]
        return "\n".join(strings if len(strings) == 1 else ['""', *strings])

    text = markup.set_aside(text, _odd_directives(text, reserved))
    return Message(text, line, raw, encode, Rules(reserved=reserved))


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


def _filled(entry: Entry, messages: list[Message], numbers_of_forms: list[list[int]]) -> list[Edit]:
    """No edit unless every form has a translation."""
    singular, *others = messages
    keywords, wanted = ["msgstr"], [singular]
    if others:
        keywords = [f"msgstr[{form}]" for form in range(len(numbers_of_forms))]
        (plural,) = others
        wanted = [
            singular
            if po_plurals.takes_singular(numbers, singular.text, plural.text, entry.flags)
            else plural
            for numbers in numbers_of_forms
        ]
    present = dict(enumerate(entry.forms))
    forms = [
        present[form] if joined(present.get(form, "")) else message.translated
        for form, message in enumerate(wanted)
    ]
    if None in forms:
        return []
    lines = (f"{keyword} {form}" for keyword, form in zip(keywords, forms, strict=True))
    return [Edit(*entry.match.span("forms"), "\n".join(lines)), *marked_fuzzy(entry)]
