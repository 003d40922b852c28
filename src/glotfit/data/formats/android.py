"""Android string resources: strings, the items of arrays and the forms of plurals, each with its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, Self, cast
from xml.etree.ElementTree import Element

from glotfit.data.edits import Edit, deletion, edited, space_before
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
from glotfit.data.formats.plurals import source_forms
from glotfit.data.formats.table import Occurrences, Record, Table
from glotfit.data.formats.translations import keyed_table
from glotfit.data.formats.xml_tree import InlineText, Node, declaring_utf8, elements, parse_document, root_tag
from glotfit.data.languages import canonical
from glotfit.data.placeholders import Kind, find_placeholders
from glotfit.data.reruns import record_beside
from glotfit.data.sources.decoding import Text

_RESOURCE_TAGS = ("string", "string-array", "plurals")
_REFERENCE = re.compile(r"\s*[@?][\w.:+]+/[\w.]+\s*")
_SYNTAX = re.compile(r'\\u[0-9A-Fa-f]{4}|\\.|"|[ \t\r\n]+', re.DOTALL)
_CHARACTER_OF_ESCAPE = {"n": "\n", "t": "\t"}

_ESCAPE_OF_CHARACTER = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\t": r"\t"})
# Spaces that the resource compiler would drop, and characters that XML cannot hold.
_NEEDS_CODE = re.compile("^ | $|(?<= ) |[\0-\x1f]")


def is_android(text: Text) -> bool:
    return root_tag(text) == "resources"


def read_android(text: Text) -> Table:
    unreviewed = set()
    if record := record_beside(text.content.source):
        strings = chain.from_iterable(map(_strings, AndroidStrings(text).resources))
        unreviewed = record.unreviewed((key, cast(Node, node).inner) for key, node in strings)
    return keyed_table(text, "Android strings", _records(text), unreviewed)


def folder_language(folder: str) -> str | None:
    """The language of a folder such as `values-de`, `values-pt-rBR` or `values-b+sr+Latn`."""
    if match := re.fullmatch(r"values-b\+([a-z]{2,3}(?:\+\w+)*)", folder):
        return match[1].replace("+", "-")
    match = re.fullmatch(r"values-(?!car$|hdr$)([a-z]{2,3})(?:-r([A-Z]{2}))?", folder)
    return "-".join(filter(None, match.groups())) if match else None


def folder_qualifier(lang: str) -> str:
    """The inverse: `pt-rBR` for `pt-BR`, and `b+sr+Latn` for `sr-Latn`."""
    language, *others = canonical(lang).split("-")
    if all(len(other) == 2 for other in others):
        return "-r".join([language, *others])
    return "+".join(["b", language, *others])


def _records(text: Text) -> Iterator[Record]:
    left_out = Occurrences("string", 'left out: marked translatable="false", or only a reference to another.')
    for line, resource, _ in elements(text, _RESOURCE_TAGS):
        for key, element in _strings(resource):
            raw = _with_tags(element)
            if resource.get("translatable") == "false" or _REFERENCE.fullmatch(raw):
                left_out.add(line)
            else:
                yield line, (_unescaped(raw), key)
    text.findings += left_out.findings(text.name)


def _with_tags(element: Element) -> str:
    """Its text with bare tags such as `<b>`, which a translator learns as placeholders."""
    pieces = [element.text or ""]
    for child in element:
        inner = _with_tags(child)
        if child.tag != "g":  # `xliff:g` only marks a placeholder
            inner = f"<{child.tag}>{inner}</{child.tag}>" if inner else f"<{child.tag}/>"
        pieces += [inner, child.tail or ""]
    return "".join(pieces)


def _strings(resource: Element) -> Iterator[tuple[str, Element]]:
    name = resource.get("name", "")
    if resource.get("product", "default") != "default":
        name += f"@{resource.get('product')}"
    if resource.tag == "string":
        yield name, resource
    for position, item in enumerate(resource.findall("item")):
        yield f"{name}[{item.get('quantity', position)}]", item


def _unescaped(raw: str) -> str:
    """The text that the app shows. Outside double quotes, any run of white space is one space."""
    in_quotes = False

    def replace(match: re.Match[str]) -> str:
        nonlocal in_quotes
        token = match[0]
        if token == '"':
            in_quotes = not in_quotes
            return ""
        if token.isspace():
            return token if in_quotes else " "
        if len(token) > 2:
            return chr(int(token[2:], 16))
        return _CHARACTER_OF_ESCAPE.get(token[1], token[1])

    shown = _SYNTAX.sub(replace, raw.strip(" \t\r\n"))
    # An emoji is escaped as two surrogates.
    return shown.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


class _Place(NamedTuple):
    resource: Node
    node: Node  # the resource itself, or one of its items
    added_quantity: str | None = None  # of a plural form that the source lacks, which goes before `node`


class AndroidStrings(Document):
    """Each string and each item is a unit. The items of an array share their key."""

    title = "Android strings"
    endings = (".xml",)

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_android(text)

    def read(self) -> None:
        self.root = parse_document(self.text, self.source)
        self.resources = self.root.children(*_RESOURCE_TAGS)

    def units(self, target_lang: str | None) -> list[Unit]:
        units = []
        for resource in self.resources:
            is_translatable = resource.get("translatable") != "false"
            forms = {item.get("quantity", ""): item for item in _nodes(resource) if resource.tag == "plurals"}
            texts = {quantity: item.inner for quantity, item in forms.items()}
            sources = source_forms(texts, target_lang if is_translatable else None)
            for node in _nodes(resource):
                quantity = node.get("quantity", "")
                source = forms[sources[quantity]] if forms else node
                missing = [each for each in sources if each not in forms and quantity == "other"]
                for added in (*missing, None):
                    key = _unit_key(resource, added or quantity)
                    messages = list(self._messages(source)) if is_translatable else []
                    line = self.line_at(node.start)
                    units.append(Unit(key, source.inner, line, messages, _Place(resource, node, added)))
        return units

    def _messages(self, node: Node) -> Iterator[Message]:
        """None for a reference to another resource."""
        inline = InlineText(node, _kind_of)
        if _REFERENCE.fullmatch(inline.text):
            return

        # A tag that is written as text keeps its own quotes, whether they are escaped or not.
        markup = Markup(inline.text)
        tags = (each for each in find_placeholders(inline.text) if each.text.startswith("<"))
        text = markup.mask(inline.text, ((tag.start, tag.end, tag.kind) for tag in tags))

        def encode(translation: str) -> str | None:
            return inline.encoded(markup.unmask(_escaped(translation)))

        yield self.message(_unescaped(text), node.inner_start, node.inner_end, encode, MessageRules())

    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        for resource in earlier.resources:
            for node in _nodes(resource):
                key, line = _unit_key(resource, node.get("quantity", "")), earlier.line_at(node.start)
                yield Translation(
                    key, node.inner, line, _Place(resource, node), is_open=not node.inner.strip()
                )

    def translation(self, merge: Merge) -> str:
        units: dict[Node, list[Unit]] = defaultdict(list)
        for unit in merge.units:
            if not unit.is_kept:
                unit.text = unit.messages[0].result if unit.messages else unit.source
            units[unit.place.resource].append(unit)
        if merge.earlier is None:
            return edited(self.source, [*map(_edit, merge.units), *declaring_utf8(self.source)])

        # The earlier file stays as it is, but for the texts that change.
        source, root = merge.earlier.source, merge.earlier.root
        fates = {each.place.node: each for each in (*merge.removed, *merge.leftovers)}
        wanted = {_key(resource): own for resource, own in units.items()}
        edits: list[Edit] = []
        for old in merge.earlier.resources:
            edits += _updates(old, wanted.pop(_key(old), []), fates, merge)
        inner = edited(source, edits, root.inner_start, root.inner_end)
        if added := "".join(map(_new_line, wanted.values())):
            inner = f"{inner.rstrip()}{added}\n"
        element = f"{root.start_tag(self.root.prefixes)}{inner}</{root.name}>"
        root_edits = [] if inner == root.inner else [Edit(root.start, root.end, element)]
        return edited(source, root_edits + declaring_utf8(source))


def _nodes(resource: Node) -> list[Node]:
    return [resource] if resource.tag == "string" else resource.children("item")


def _unit_key(resource: Node, quantity: str) -> Key:
    return *_key(resource), quantity


def _edit(unit: Unit) -> Edit:
    """Its text in the source."""
    _, node, added_quantity = unit.place
    if added_quantity is None:
        return node.with_inner(unit.text or "")
    return Edit(node.start, node.start, _item(unit, added_quantity) + space_before(node.source, node.start))


def _item(unit: Unit, quantity: str) -> str:
    return f'<item quantity="{quantity}">{unit.text}</item>'


def _whole(units: list[Unit]) -> str:
    """A resource of the source with its texts."""
    resource = units[0].place.resource
    return edited(resource.source, map(_edit, units), resource.start, resource.end)


def _new_line(units: list[Unit]) -> str:
    resource = units[0].place.resource
    if resource.get("translatable") == "false":
        return ""
    indent = space_before(resource.source, resource.start).rpartition("\n")[2]
    return f"\n{indent}{_whole(units)}"


def _updates(old: Node, units: list[Unit], fates: dict[Node, Translation], merge: Merge) -> Iterator[Edit]:
    """For a resource of the earlier file. `fates` has those of its texts that go, or stay with no source."""
    nodes = _nodes(old)
    if old.tag == "string-array" and units:
        for node in nodes:
            if node in fates and fates[node] in merge.leftovers:
                merge.give_up(fates[node])
    gone = [node for node in nodes if fates.get(node) in merge.removed]
    if not units and gone == nodes and gone:
        yield deletion(old.source, old.start, old.end)
    elif units and (not nodes or (old.tag == "string-array" and len(nodes) != len(units))):
        yield Edit(old.start, old.end, _whole(units))
    elif units and old.tag != "plurals":
        pairs = zip(nodes, units, strict=True)
        yield from (node.with_inner(unit.text or "") for node, unit in pairs if node.inner != unit.text)
    else:
        forms = {_unit_key(old, node.get("quantity", "")): node for node in nodes}
        for unit in units:
            if (form := forms.get(unit.key)) is not None:
                yield form.with_inner(unit.text or "")
            else:
                quantity = unit.place.added_quantity or unit.place.node.get("quantity")
                space = space_before(old.source, nodes[-1].start)
                yield Edit(nodes[-1].end, nodes[-1].end, space + _item(unit, quantity))
        yield from (deletion(old.source, node.start, node.end) for node in gone)


def _key(resource: Node) -> tuple[str, ...]:
    product = resource.get("product", "default")
    return resource.tag, resource.get("name", ""), "" if product == "default" else product


def _kind_of(node: Node) -> Kind | None:
    """What `xliff:g` encloses is not to be translated."""
    if node.tag == "br":
        return Kind.BREAK
    return Kind.VALUE if node.tag == "g" else None


def _escaped(text: str) -> str:
    text = text.translate(_ESCAPE_OF_CHARACTER)
    text = _NEEDS_CODE.sub(lambda character: f"\\u{ord(character[0]):04x}", text)
    return f"\\{text}" if text.startswith(("@", "?")) else text
