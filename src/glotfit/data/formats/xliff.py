"""XLIFF 1.2 and 2: each segment's source and target.

In a translated file, a segment without a target gets one, in a state that asks for review.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self
from xml.etree.ElementTree import Element

from glotfit.data.edits import Edit, deletion, edited, space_before
from glotfit.data.formats.document import Document, Key, Merge, Message, MessageRules, Translation, Unit
from glotfit.data.formats.table import Occurrences, Problem, Table
from glotfit.data.formats.xml_tree import (
    CLOSING_CODES,
    OPENING_CODES,
    Found,
    InlineText,
    Node,
    declaring_utf8,
    elements,
    escaped,
    inline_codes,
    marked_texts,
    parse_document,
    root_tag,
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

_UNREVIEWED = Problem("the translation is marked for review", "Review it and change its state to use it.")

# For a target of version 1, and for a segment of version 2, where "reviewed" follows "translated".
_MACHINE_STATES = (
    {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    {"state": "translated", "subState": "glotfit:needs-review"},
)
_STALE_STATES = ({"state": "needs-review-translation"}, _MACHINE_STATES[1])
_APPROVED_STATES = ({"state": "translated", "state-qualifier": "leveraged-tm"}, {"state": "reviewed"})
_MATCHES = "urn:oasis:names:tc:xliff:matches:2.0"
_UNIT_TAGS = ("trans-unit", "unit")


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

    for unit in elements(text, _UNIT_TAGS):
        attributes = unit.inherited | unit.element.attrib
        if attributes.get("translate") == "no":
            yield unit.line, _NOT_FOR_TRANSLATION
            continue
        for sides in _sides(unit, untranslated):
            if isinstance(sides, Problem):
                yield unit.line, sides
                continue
            source, *target = (
                found if _keeps_space(attributes | side.attrib) else _INDENTATION.sub(" ", found).strip()
                for side, found in zip(sides, marked_texts(sides, unit.line, codes), strict=True)
            )
            row = _Row(
                source=source,
                target=target[0] if target else None,
                id=unit.element.get("id"),
                source_lang=attributes.get("source-language") or attributes.get("srcLang", ""),
                target_lang=attributes.get("target-language") or attributes.get("trgLang", ""),
            )
            yield unit.line, row
    text.findings += codes.findings(text.name) + untranslated.findings(text.name)


def _keeps_space(attributes: dict[str, str]) -> bool:
    return attributes.get("xml:space") == "preserve"


def _sides(unit: Found, untranslated: Occurrences) -> Iterator[list[Element] | Problem]:
    """The source and any target of each segment. Suggestions in `alt-trans` and `matches` are not read."""
    for segment in unit.element.findall("segment") or [unit.element]:
        source = segment.find("source")
        target = segment.find("target")
        if target is not None and target.get("state") in _UNTRANSLATED_STATES:
            untranslated.add(unit.line)
            target = None
        if target is not None and _is_draft(segment, target):
            yield _UNREVIEWED
            continue
        # Version 1.2 marks sentences inside a copy of the source, and inside the target.
        sentences = segment.findall("seg-source//mrk[@mtype='seg']")
        translated = [] if target is None else target.findall(".//mrk[@mtype='seg']")
        if sentences and translated:
            by_id = {sentence.get("mid"): [sentence] for sentence in translated}
            for sentence in sentences:
                yield [sentence, *by_id.get(sentence.get("mid"), [])]
        elif source is not None:
            yield [source] if target is None else [source, target]


def _is_draft(segment: Element, target: Element) -> bool:
    """Whether it waits for review. A tool that changes the state may leave the other attributes."""
    if segment.get("approved") == "yes":
        return False
    if state := target.get("state"):
        return state.startswith("needs-")
    is_ours = segment.get("subState") == _MACHINE_STATES[1]["subState"]
    return target.get("state-qualifier") == "mt-suggestion" or (
        is_ours and segment.get("state") == "translated"
    )


@dataclass(eq=False)
class _Element:
    """A unit in XLIFF's sense, which in version 2 may have several segments."""

    node: Node
    file: Node
    segments: list["_Segment"] = field(default_factory=list)

    @property
    def key(self) -> Key:
        return _name(self.file), self.node.get("id", "")

    @property
    def notes(self) -> str:
        return "\n".join(note.inner for note in self.node.iter("note") if isinstance(note, Node))


@dataclass(eq=False)
class _Segment:
    """Where a text to translate and its translation are in the file."""

    element: _Element
    node: Node  # a trans-unit, or in version 2 a segment
    source: Node
    target: Node | None
    attributes: dict[str, str]  # with those that it inherits

    @property
    def version(self) -> int:
        """0 for version 1, and 1 for version 2."""
        return int(self.node is not self.element.node)

    @property
    def marked_source(self) -> Node:
        """A target must have the sentence marks of this copy of the source, if there is one."""
        marked = self.node.child("seg-source")
        return self.source if marked is None else marked

    def translation(self, line: int) -> Translation:
        found = Translation(self.element.key, "", line, self, self.element.notes, self.source.inner, True)
        if self.target is None or not self.target.inner.strip():
            return found
        # Tools fill a new target with a copy of its source.
        is_new = (self.target.get("state") or self.node.get("state")) in (*_UNTRANSLATED_STATES, "initial")
        if not (is_new and self.target.inner == self.source.inner):
            found.text, found.is_open, found.is_draft = (
                self.target.inner,
                False,
                _is_draft(self.node, self.target),
            )
        return found

    def with_target(self, inner: str, state: dict[str, str]) -> Iterator[Edit]:
        attributes = state
        if self.version:
            attributes = {}
            yield self.node.with_attributes(state)
        if (target := self.target) is not None:
            yield Edit(target.start, target.end, f"{target.start_tag(attributes)}{inner}</{target.name}>")
            return
        if space := self.source.get("xml:space"):
            attributes = attributes | {"xml:space": space}
        yield self.after_source(self.new_element("target", attributes, inner))

    def new_element(self, tag: str, attributes: dict[str, str], inner: str) -> str:
        name = self.source.name.removesuffix("source") + tag  # with the same prefix
        opening = " ".join([name, *(f'{key}="{value}"' for key, value in attributes.items())])
        return f"<{opening}>{inner}</{name}>"

    def after_source(self, element: str) -> Edit:
        end = self.marked_source.end if self.target is None else self.target.end
        return Edit(end, end, space_before(self.source.source, self.source.start) + element)


class Xliff(Document):
    """Each segment is a unit. Those of one id share their key."""

    title = "XLIFF"
    endings = (".xlf", ".xliff")
    is_bilingual = True

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_xliff(text)

    def read(self) -> None:
        self.root = root = parse_document(self.text, self.source)
        self.is_version_2 = root.get("version", "").startswith("2")
        # The elements that state the languages, and the attribute for the target's.
        self._language_nodes = [root] if self.is_version_2 else root.children("file")
        self._target_attribute = "trgLang" if self.is_version_2 else "target-language"
        self.source_lang = self._language("srcLang" if self.is_version_2 else "source-language")
        self.target_lang = self._language(self._target_attribute)
        self.elements = [
            each for file in root.children("file") for each in _elements(file, file, root.attrib)
        ]

    def _language(self, attribute: str) -> str | None:
        codes = list(filter(None, (node.get(attribute) for node in self._language_nodes)))
        if other := next((code for code in codes if not same_language(code, codes[0])), None):
            raise DataError(
                f"{self.name} has files with the {attribute} {excerpt(codes[0])} and {excerpt(other)}.\n"
                "Export one XLIFF file for each pair of languages."
            )
        return codes[0] if codes else None

    def units(self, target_lang: str | None) -> list[Unit]:
        units = []
        for element in self.elements:
            protected: set[str] = set()  # The ids of the open marks, which may end in a later segment.
            for segment in element.segments:
                own = segment.translation(self.line_at(segment.source.start))
                message = self._message(segment, protected)
                messages = [] if segment.attributes.get("translate") == "no" else [message]
                unit = Unit(own.key, segment.source.inner, own.line, messages, segment, own.frame)
                unit.own = None if own.is_open else own
                units.append(unit)
        return units

    def _message(self, segment: _Segment, protected: set[str]) -> Message:
        source = segment.marked_source
        inline = InlineText(source, partial(_kind_of, protected=protected), protected)
        rules = MessageRules(wrapped=not _keeps_space(segment.attributes | source.attrib))
        return self.message(inline.text, source.inner_start, source.inner_end, inline.encoded, rules)

    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        if earlier.is_version_2 != self.is_version_2:
            raise DataError(
                f"{earlier.name} is in another version of XLIFF than {self.name}. Choose another --out."
            )
        for element in earlier.elements:
            for segment in element.segments:
                yield segment.translation(earlier.line_at(segment.node.start))

    def translation(self, merge: Merge) -> str:
        edits = declaring_utf8(self.source)
        attributes: dict[Node, dict[str, str]] = defaultdict(dict)
        for node in self._language_nodes:
            stated = node.get(self._target_attribute)
            if merge.target_lang and not (stated and same_language(stated, merge.target_lang)):
                attributes[node][self._target_attribute] = canonical(merge.target_lang)
        units: dict[_Element, list[Unit]] = defaultdict(list)
        for unit in merge.units:
            units[unit.place.element].append(unit)
        edits += (Edit(each.node.start, each.node.end, _written(each, own)) for each, own in units.items())
        if merge.earlier:
            if prefixes := merge.earlier.root.prefixes.items() - self.root.prefixes.items():
                attributes[self.root] |= sorted(prefixes)
            edits += self._carried_notes(merge.earlier)
            edits += self._leftovers(merge)
        return edited(self.source, edits + [node.with_attributes(own) for node, own in attributes.items()])

    def _containers(self) -> dict[tuple[str, str], Node]:
        """The files and the named groups."""
        containers = {}
        for file in self.root.children("file"):
            containers[_name(file), ""] = file
            groups = (group for group in file.iter("group") if isinstance(group, Node) and _name(group))
            containers |= {(_name(file), _name(group)): group for group in groups}
        return containers

    def _carried_notes(self, earlier: Self) -> Iterator[Edit]:
        containers = self._containers()
        for key, old in earlier._containers().items():
            if key in containers and len(containers[key]):
                yield from _with_notes(containers[key], old)

    def _leftovers(self, merge: Merge) -> Iterator[Edit]:
        """The units that have no source go to the end of their file."""
        in_use = {unit.earlier.place.element for unit in merge.units if unit.earlier}
        staying: dict[_Element, None] = {}
        for leftover in list(merge.leftovers):
            if leftover.place.element in in_use:
                merge.give_up(leftover)
            else:
                staying[leftover.place.element] = None
        # A segment that would go stays with the others of its unit.
        for removed in sorted(merge.removed, key=lambda each: each.place.node.start):
            if removed.place.element in staying:
                merge.leftovers[removed] = None

        by_file: dict[Node, list[Node]] = defaultdict(list)
        for element in staying:
            by_file[element.file].append(element.node)
        containers = self._containers()
        for old, nodes in by_file.items():
            added = "".join(space_before(node.source, node.start) + node.raw for node in nodes)
            if (file := containers.get((_name(old), ""))) is None:
                others = (
                    each.node for each in merge.earlier.elements if each.file is old and each not in staying
                )
                emptied = [deletion(old.source, node.start, node.end) for node in others]
                added = space_before(old.source, old.start) + edited(old.source, emptied, old.start, old.end)
            yield _appended(self.root if file is None else next(iter(file.children("body")), file), added)


def _name(container: Node) -> str:
    return container.get("original") or container.get("id") or container.get("resname", "")


def _elements(node: Node, file: Node, inherited: dict[str, str]) -> Iterator[_Element]:
    """A unit takes `translate` and `xml:space` from the nearest element around it that has them."""
    attributes = inherited | node.attrib
    if node.tag not in _UNIT_TAGS:
        for child in node.children("body", "group", *_UNIT_TAGS):
            yield from _elements(child, file, attributes)
        return
    element = _Element(node, file)
    for segment in node.children("segment") or [node]:
        if (source := segment.child("source")) is not None:
            own = attributes | segment.attrib
            element.segments.append(_Segment(element, segment, source, segment.child("target"), own))
    yield element


def _written(element: _Element, units: list[Unit]) -> str:
    """The earlier file's element with all that a reviewer added, while its sources are the same."""
    earlier = [unit.earlier for unit in units if unit.earlier]
    old = earlier[0].place.element if earlier else None
    is_same = (
        old is not None
        and old.key == element.key
        and old.segments == [each.place for each in earlier]
        and [each.source for each in earlier] == [unit.source for unit in units]
        and all(unit.is_kept or not unit.own for unit in units)
    )
    base = old if old and is_same else element
    edits: list[Edit] = []
    matches = []
    for position, (segment, unit) in enumerate(zip(base.segments, units, strict=True), 1):
        suggestions = _new_suggestions(unit, base)
        # A match of version 2 points to its segment.
        name = segment.node.get("id") or f"glotfit-{position}"
        needs_name = suggestions and segment.version and not segment.node.get("id")
        edits += _filled(segment, unit, {"id": name} if needs_name else {})
        matches += [_match(segment, name, suggestion) for suggestion in suggestions]
    if matches and base.segments[0].version:
        matches_element = f'<mtc:matches xmlns:mtc="{_MATCHES}">{"".join(matches)}</mtc:matches>'
        edits.append(_prepended(base.node, matches_element))
    else:
        edits += map(base.segments[0].after_source, matches)
    if old and not is_same and any(each.is_reframed for each in earlier):
        edits += _with_notes(element.node, old.node)
    return edited(base.node.source, edits, base.node.start, base.node.end)


def _filled(segment: _Segment, unit: Unit, naming: dict[str, str]) -> Iterator[Edit]:
    """`segment` is the unit's own or its earlier one. `naming` is an id to give it."""
    if unit.is_kept and unit.earlier:
        yield from _carried(segment, unit, unit.earlier.place)
    elif unit.own:
        unit.text, unit.is_draft = unit.own.text, unit.own.is_draft
    elif unit.messages and (message := unit.messages[0]).translated is not None:
        state = (_APPROVED_STATES if message.approved else _MACHINE_STATES)[segment.version]
        unit.text = message.translated if message.translated.strip() else ""
        unit.is_draft = bool(unit.text) and not message.approved and segment.node.get("approved") != "yes"
        yield from segment.with_target(message.translated, naming | state)
    else:
        unit.text = ""
        if naming:
            yield segment.node.with_attributes(naming)
        if segment.target is not None and not segment.translation(0).is_open:
            yield deletion(segment.target.source, segment.target.start, segment.target.end)


def _carried(segment: _Segment, unit: Unit, old: _Segment) -> Iterator[Edit]:
    """The earlier target with its state. A stale one asks for review again."""
    assert old.target is not None
    if segment is old and (unit.is_draft or not unit.is_stale):
        return
    names = ("state", "subState") if segment.version else ("approved",)
    state = {name: value for name, value in old.node.attrib.items() if name in names}
    target = old.target.raw
    if unit.is_stale and segment.version:
        state = _STALE_STATES[1]
    elif unit.is_stale:
        state = dict.fromkeys(state.keys() | (segment.node.attrib.keys() & names), "no")
        target = f"{old.target.start_tag(_STALE_STATES[0])}{old.target.inner}</{old.target.name}>"
    unit.is_draft |= unit.is_stale
    if state:
        yield segment.node.with_attributes(state)
    own = segment.target
    yield segment.after_source(target) if own is None else Edit(own.start, own.end, target)


def _new_suggestions(unit: Unit, base: _Element) -> list[dict[str, Any]]:
    has_some = any(each.get("origin") == "glotfit" for each in base.node.children("alt-trans"))
    if has_some or base.node.children("matches"):
        return []
    return [suggestion for message in unit.messages for suggestion in message.suggestions]


def _match(segment: _Segment, name: str, suggestion: dict[str, Any]) -> str:
    sides = "".join(segment.new_element(side, {}, escaped(suggestion[side])) for side in ("source", "target"))
    percent = f"{100 * suggestion['score']:.0f}"
    if segment.version:
        attributes = f'ref="#{escaped(name)}" type="tm" similarity="{percent}" origin="glotfit"'
        return f"<mtc:match {attributes}>{sides}</mtc:match>"
    return segment.new_element("alt-trans", {"match-quality": percent, "origin": "glotfit"}, sides)


def _with_notes(node: Node, old: Node) -> Iterator[Edit]:
    """The notes that only `old` has. Version 2 keeps them in `notes`, and a file of version 1 in `header`."""
    for holder in old.children("notes", "header"):
        own = node.child(holder.tag)
        if own is None:
            yield _prepended(node, holder.raw)
        elif not len(own):
            yield Edit(own.start, own.end, holder.raw)
        else:
            yield from _with_notes(own, holder)
    present = {note.inner for note in node.children("note")}
    before = [child for child in node.children() if child.tag not in ("group", "trans-unit")]
    end = before[-1].end if before else node.inner_start
    for note in old.children("note"):
        if note.inner not in present:
            yield Edit(end, end, space_before(note.source, note.start) + note.raw)


def _prepended(node: Node, element: str) -> Edit:
    return Edit(
        node.inner_start, node.inner_start, space_before(node.source, node.children()[0].start) + element
    )


def _appended(node: Node, elements: str) -> Edit:
    if not len(node):
        return node.with_inner(elements)
    end = node.children()[-1].end
    return Edit(end, end, elements)


def _kind_of(node: Node, protected: set[str]) -> Kind | None:
    """It also notes where text that is not to be translated begins and ends."""
    if node.tag in ("g", "pc", "mrk"):
        is_protected = node.get("mtype") == "protected" or node.get("translate") == "no"
        return Kind.VALUE if is_protected else None
    if node.tag == "sm" and node.get("translate") == "no":
        protected.add(node.get("id", ""))
        return Kind.VALUE
    if node.tag == "em" and node.get("startRef") in protected:
        protected.remove(node.attrib["startRef"])
        return Kind.VALUE
    # Angular names its placeholders for the tags that they stand for.
    name = node.get("equiv") or node.get("id", "")
    if node.tag in (*OPENING_CODES, "sm") or name.startswith("START_"):
        return Kind.OPENING
    if node.tag in (*CLOSING_CODES, "em") or name.startswith("CLOSE_"):
        return Kind.CLOSING
    if node.get("ctype") == "lb" or node.get("subType") == "xlf:lb":
        return Kind.BREAK
    return Kind.VALUE
