"""XLIFF 1.2 and 2. A segment without a target gets one, in a state that asks for review."""

from collections.abc import Iterator
from dataclasses import dataclass

from glotfit.data.documents import xml_spans
from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Message
from glotfit.data.documents.rules import Rules
from glotfit.data.documents.xml_spans import Content, Node
from glotfit.data.edits import Edit, edited
from glotfit.data.findings import counted
from glotfit.data.formats import xliff
from glotfit.data.languages import canonical, same_language
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_TARGET_STATE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}  # in version 1
_SEGMENT_STATE = {"state": "translated", "subState": "glotfit:needs-review"}  # next comes "reviewed"
_OPENING = ("bx", "bpt", "sc", "sm")
_CLOSING = ("ex", "ept", "ec", "em")


@dataclass
class _Segment:
    key: tuple[str, ...]  # its file, its unit and its source
    node: Node  # a trans-unit, or in version 2 a segment
    source: Node
    target: Node | None

    @property
    def marked_source(self) -> Node:
        """A target must have the sentence marks of this copy of the source, if there is one."""
        return self.node.find("seg-source") or self.source

    @property
    def is_translated(self) -> bool:
        """Tools fill a new target with a copy of its source."""
        if self.target is None or not self.target.inner.strip():
            return False
        state = self.target.attributes.get("state") or self.node.attributes.get("state")
        is_new = state in (*xliff.UNTRANSLATED_STATES, "initial")
        return not (is_new and self.target.inner == self.source.inner)


class Xliff(Document):
    title = "XLIFF"
    endings = (".xlf", ".xliff")
    has_keys = True

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return xliff.is_xliff(text)

    def read(self) -> None:
        root = xml_spans.parse(self.text, self.source)
        self._is_version_2 = root.attributes.get("version", "").startswith("2")
        # The elements that state the languages, and the attribute for the target's.
        self._stating = [root] if self._is_version_2 else list(root.find_all("file"))
        self._target_attribute = "trgLang" if self._is_version_2 else "target-language"
        self.source_lang = self._language("srcLang" if self._is_version_2 else "source-language")
        self.target_lang = self._language(self._target_attribute)

        self.segments = [segment for file in root.find_all("file") for segment in _segments(file, file)]
        earlier = self._earlier_translations()
        self._edits: list[Edit] = []
        self._open: list[tuple[_Segment, Message]] = []
        for segment in self.segments:
            if segment.key in earlier:
                self._edits.append(Edit(segment.node.start, segment.node.end, earlier[segment.key].node.raw))
            if segment.key in earlier or segment.is_translated:
                self.kept += 1
            else:
                self._open.append((segment, self._message(segment)))

    def _language(self, attribute: str) -> str | None:
        codes = list(filter(None, (node.attributes.get(attribute) for node in self._stating)))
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
        content = Content(source, _kind_of)
        keeps_space = "preserve" in (node.attributes.get("xml:space") for node in (segment.node, source))
        rules = Rules(wrapped=not keeps_space)
        return self.add(content.text, source.inner_start, source.inner_end, content.encoded, rules)

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        edits = self._edits + xml_spans.declaring_utf8(self.source)
        for node in self._stating:
            stated = node.attributes.get(self._target_attribute)
            if target_lang and not (stated and same_language(stated, target_lang)):
                edits.append(node.with_attributes({self._target_attribute: canonical(target_lang)}))
        for segment, message in self._open:
            if message.translated is not None:
                edits += self._with_target(segment, message.translated)
        return edited(self.source, edits)

    def _with_target(self, segment: _Segment, inner: str) -> Iterator[Edit]:
        attributes = _TARGET_STATE
        if self._is_version_2:
            attributes = {}
            yield segment.node.with_attributes(_SEGMENT_STATE)
        if target := segment.target:
            yield Edit(target.start, target.end, f"{target.opening(attributes)}{inner}</{target.name}>")
            return
        name = segment.source.name.removesuffix("source") + "target"  # with the same prefix
        if space := segment.source.attributes.get("xml:space"):
            attributes = attributes | {"xml:space": space}
        opening = " ".join([name, *(f'{key}="{value}"' for key, value in attributes.items())])
        indent = self.indent_at(segment.source.start)
        new_line = "" if indent is None else f"\n{indent}"
        end = segment.marked_source.end
        yield Edit(end, end, f"{new_line}<{opening}>{inner}</{name}>")


def _segments(node: Node, file: Node, translates: bool = True, unit: str = "") -> Iterator[_Segment]:
    """Those that are meant for translation. A unit without `translate` takes its group's."""
    attributes = node.attributes
    translates = attributes.get("translate", "yes" if translates else "no") != "no"
    if node.tag in ("trans-unit", "unit"):
        unit = attributes.get("id", "")
    source = node.find("source")
    if source is None:
        for child in node.find_all("body", "group", "trans-unit", "unit", "segment"):
            yield from _segments(child, file, translates, unit)
    elif translates:
        name = file.attributes.get("original") or file.attributes.get("id", "")
        yield _Segment((name, unit, source.inner), node, source, node.find("target"))


def _kind_of(node: Node) -> Kind | None:
    attributes = node.attributes
    if node.tag in ("g", "pc", "mrk"):
        is_protected = attributes.get("mtype") == "protected" or attributes.get("translate") == "no"
        return Kind.VALUE if is_protected else None
    # Angular names its placeholders for the tags that they stand for.
    name = attributes.get("equiv") or attributes.get("id", "")
    if node.tag in _OPENING or name.startswith("START_"):
        return Kind.OPENING
    if node.tag in _CLOSING or name.startswith("CLOSE_"):
        return Kind.CLOSING
    if attributes.get("ctype") == "lb" or attributes.get("subType") == "xlf:lb":
        return Kind.BREAK
    return Kind.VALUE
