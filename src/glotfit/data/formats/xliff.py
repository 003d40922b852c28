"""XLIFF 1.2 and 2: each segment's source and target.

In a translated file, a segment without a target gets one, in a state that asks for review.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element

from glotfit.data.edits import Edit, edited
from glotfit.data.findings import counted
from glotfit.data.formats.document import Document, Message, MessageRules
from glotfit.data.formats.table import Occurrences, Problem, Table
from glotfit.data.formats.xml_tree import (
    Found,
    InlineText,
    Node,
    declaring_utf8,
    elements,
    inline_codes,
    parse_document,
    root_tag,
    words,
)
from glotfit.data.languages import canonical, is_language, same_language
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_NOT_FOR_TRANSLATION = Problem('the unit is marked translate="no"', "Remove that attribute to use it.")
# Tools put a copy of the source into a target in these states.
_UNTRANSLATED_STATES = ("new", "needs-translation")
_INDENTATION = re.compile(r"\n[ \t]+")

_TARGET_STATE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}  # in version 1
_SEGMENT_STATE = {"state": "translated", "subState": "glotfit:needs-review"}  # next comes "reviewed"
_OPENING = ("bx", "bpt", "sc", "sm")
_CLOSING = ("ex", "ept", "ec", "em")


class _Row(NamedTuple):
    source: str
    target: str | None
    id: str | None
    source_lang: str
    target_lang: str


def is_xliff(text: Text) -> bool:
    return root_tag(text) == "xliff"


def read_xliff(text: Text) -> Table:
    # One document may hold files in several language pairs, which shows only at its end.
    records = list(_records(text))
    pairs = {(each.source_lang, each.target_lang) for _, each in records if not isinstance(each, Problem)}
    kind = f"XLIFF, {text.encoding}"
    if len(pairs) != 1:
        roles = {"source": [0], "target": [1], "text": [0], "id": [2]}
        return Table(text.name, kind, list(_Row._fields), iter(records), findings=text.findings, roles=roles)

    source_lang, target_lang = pairs.pop()
    target_lang = target_lang or _language_in_name(text, source_lang)
    rows = ((line, each if isinstance(each, Problem) else each[:3]) for line, each in records)
    table = Table(
        text.name, kind, ["source", "target", "id"], rows, findings=text.findings, roles={"id": [2]}
    )
    table.languages = {index: code for index, code in enumerate((source_lang, target_lang)) if code}
    table.source_lang = source_lang or None
    # Between two known languages, the flags may choose the other direction.
    is_reversible = source_lang and target_lang and canonical(source_lang) != canonical(target_lang)
    if not (is_reversible and (text.options.source_lang or text.options.target_lang)):
        table.roles.update(source=[0], target=[1], text=[0])
    return table


def _language_in_name(text: Text, source_lang: str) -> str:
    """Angular states a translation's language only in its name, as in `messages.de.xlf`."""
    code = text.content.source.filename.rpartition(".")[0].rpartition(".")[2]
    if text.options.target_lang or not is_language(code) or canonical(code) == canonical(source_lang):
        return ""
    return code


def _records(text: Text) -> Iterator[tuple[int, _Row | Problem]]:
    codes = inline_codes()
    untranslated = Occurrences("target", "in the state new or needs-translation, and so taken as missing.")

    def text_of(element: Element, unit: Found) -> str:
        found = words(element, unit.line, codes)
        if (unit.inherited | unit.element.attrib | element.attrib).get("xml:space") == "preserve":
            return found
        return _INDENTATION.sub(" ", found).strip()

    for unit in elements(text, ("trans-unit", "unit")):
        attributes = unit.inherited | unit.element.attrib
        if attributes.get("translate") == "no":
            yield unit.line, _NOT_FOR_TRANSLATION
            continue
        for source, target in _sides(unit, untranslated):
            row = _Row(
                source=text_of(source, unit),
                target=None if target is None else text_of(target, unit),
                id=unit.element.get("id"),
                source_lang=attributes.get("source-language") or attributes.get("srcLang", ""),
                target_lang=attributes.get("target-language") or attributes.get("trgLang", ""),
            )
            yield unit.line, row
    text.findings += codes.findings(text.name) + untranslated.findings(text.name)


def _sides(unit: Found, untranslated: Occurrences) -> Iterator[tuple[Element, Element | None]]:
    """The source and target of each segment. The suggestions in `alt-trans` and `matches` are not read."""
    for segment in unit.element.findall("segment") or [unit.element]:
        source = segment.find("source")
        target = segment.find("target")
        if target is not None and target.get("state") in _UNTRANSLATED_STATES:
            untranslated.add(unit.line)
            target = None
        # Version 1.2 marks sentences inside a copy of the source, and inside the target.
        sentences = segment.findall("seg-source//mrk[@mtype='seg']")
        translated = [] if target is None else target.findall(".//mrk[@mtype='seg']")
        if sentences and translated:
            by_id = {sentence.get("mid"): sentence for sentence in translated}
            for sentence in sentences:
                yield sentence, by_id.get(sentence.get("mid"))
        elif source is not None:
            yield source, target


@dataclass
class _Segment:
    """Where a text to translate and its translation are in the file."""

    key: tuple[str, ...]  # its file, its unit and its source
    node: Node  # a trans-unit, or in version 2 a segment
    source: Node
    target: Node | None

    @property
    def marked_source(self) -> Node:
        """A target must have the sentence marks of this copy of the source, if there is one."""
        marked = self.node.child("seg-source")
        return self.source if marked is None else marked

    @property
    def is_translated(self) -> bool:
        """Tools fill a new target with a copy of its source."""
        if self.target is None or not self.target.inner.strip():
            return False
        state = self.target.get("state") or self.node.get("state")
        is_new = state in (*_UNTRANSLATED_STATES, "initial")
        return not (is_new and self.target.inner == self.source.inner)


class Xliff(Document):
    title = "XLIFF"
    endings = (".xlf", ".xliff")
    has_keys = True

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_xliff(text)

    def read(self) -> None:
        root = parse_document(self.text, self.source)
        self._is_version_2 = root.get("version", "").startswith("2")
        # The elements that state the languages, and the attribute for the target's.
        self._language_nodes = [root] if self._is_version_2 else root.children("file")
        self._target_attribute = "trgLang" if self._is_version_2 else "target-language"
        self.source_lang = self._language("srcLang" if self._is_version_2 else "source-language")
        self.target_lang = self._language(self._target_attribute)

        self.segments = [segment for file in root.children("file") for segment in _segments(file, file)]
        earlier = self._earlier_translations()
        self._edits: list[Edit] = []
        self._untranslated: list[tuple[_Segment, Message]] = []
        for segment in self.segments:
            if segment.key in earlier:
                self._edits.append(Edit(segment.node.start, segment.node.end, earlier[segment.key].node.raw))
            if segment.key in earlier or segment.is_translated:
                self.kept += 1
            else:
                self._untranslated.append((segment, self._message(segment)))

    def _language(self, attribute: str) -> str | None:
        codes = list(filter(None, (node.get(attribute) for node in self._language_nodes)))
        if other := next((code for code in codes if not same_language(code, codes[0])), None):
            raise DataError(
                f"{self.name} has files with the {attribute} {excerpt(codes[0])} and {excerpt(other)}.\n"
                "Export one XLIFF file for each pair of languages."
            )
        return codes[0] if codes else None

    def _earlier_translations(self) -> dict[tuple[str, ...], _Segment]:
        if self.earlier is None:
            return {}
        self.target_lang = self.earlier.target_lang or self.target_lang
        earlier = {segment.key: segment for segment in self.earlier.segments if segment.is_translated}
        if lost := earlier.keys() - {segment.key for segment in self.segments}:
            line = self.earlier.line_at(min(earlier[key].node.start for key in lost))
            raise DataError(
                f"{self.earlier.name}, line {line}: {counted(len(lost), 'translation')} would be lost, as "
                f"{self.name} has no such source.\n"
                "Merge the two in your translation tool, or choose another --out."
            )
        return earlier

    def _message(self, segment: _Segment) -> Message:
        source = segment.marked_source
        inline = InlineText(source, _kind_of)
        keeps_space = "preserve" in (node.get("xml:space") for node in (segment.node, source))
        rules = MessageRules(wrapped=not keeps_space)
        return self.add(inline.text, source.inner_start, source.inner_end, inline.encoded, rules)

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        edits = self._edits + declaring_utf8(self.source)
        for node in self._language_nodes:
            stated = node.get(self._target_attribute)
            if target_lang and not (stated and same_language(stated, target_lang)):
                edits.append(node.with_attributes({self._target_attribute: canonical(target_lang)}))
        for segment, message in self._untranslated:
            if message.translated is not None:
                edits += self._with_target(segment, message.translated)
        return edited(self.source, edits)

    def _with_target(self, segment: _Segment, inner: str) -> Iterator[Edit]:
        attributes = _TARGET_STATE
        if self._is_version_2:
            attributes = {}
            yield segment.node.with_attributes(_SEGMENT_STATE)
        if (target := segment.target) is not None:
            yield Edit(target.start, target.end, f"{target.start_tag(attributes)}{inner}</{target.name}>")
            return
        name = segment.source.name.removesuffix("source") + "target"  # with the same prefix
        if space := segment.source.get("xml:space"):
            attributes = attributes | {"xml:space": space}
        opening = " ".join([name, *(f'{key}="{value}"' for key, value in attributes.items())])
        indent = self.indent_at(segment.source.start)
        new_line = "" if indent is None else f"\n{indent}"
        end = segment.marked_source.end
        yield Edit(end, end, f"{new_line}<{opening}>{inner}</{name}>")


def _segments(node: Node, file: Node, translates: bool = True, unit: str = "") -> Iterator[_Segment]:
    """Those that are meant for translation. A unit without `translate` takes its group's."""
    translates = node.get("translate", "yes" if translates else "no") != "no"
    if node.tag in ("trans-unit", "unit"):
        unit = node.get("id", "")
    source = node.child("source")
    if source is None:
        for child in node.children("body", "group", "trans-unit", "unit", "segment"):
            yield from _segments(child, file, translates, unit)
    elif translates:
        name = file.get("original") or file.get("id", "")
        yield _Segment((name, unit, source.inner), node, source, node.child("target"))


def _kind_of(node: Node) -> Kind | None:
    if node.tag in ("g", "pc", "mrk"):
        is_protected = node.get("mtype") == "protected" or node.get("translate") == "no"
        return Kind.VALUE if is_protected else None
    # Angular names its placeholders for the tags that they stand for.
    name = node.get("equiv") or node.get("id", "")
    if node.tag in _OPENING or name.startswith("START_"):
        return Kind.OPENING
    if node.tag in _CLOSING or name.startswith("CLOSE_"):
        return Kind.CLOSING
    if node.get("ctype") == "lb" or node.get("subType") == "xlf:lb":
        return Kind.BREAK
    return Kind.VALUE
