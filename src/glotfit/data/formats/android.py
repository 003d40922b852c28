"""Android string resources: strings, the items of arrays and the forms of plurals, each with its name."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Document, Markup, MessageRules
from glotfit.data.formats.table import Occurrences, Record, Table
from glotfit.data.formats.translations import keyed_table
from glotfit.data.formats.xml_tree import InlineText, Node, declaring_utf8, elements, parse_document, root_tag
from glotfit.data.placeholders import Kind, find_placeholders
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
    return keyed_table(text, "Android strings", _records(text))


def folder_language(folder: str) -> str | None:
    """The language of a folder such as `values-de`, `values-pt-rBR` or `values-b+sr+Latn`."""
    if match := re.fullmatch(r"values-b\+([a-z]{2,3}(?:\+\w+)*)", folder):
        return match[1].replace("+", "-")
    match = re.fullmatch(r"values-(?!car$|hdr$)([a-z]{2,3})(?:-r([A-Z]{2}))?", folder)
    return "-".join(filter(None, match.groups())) if match else None


def _records(text: Text) -> Iterator[Record]:
    left_out = Occurrences("string", 'left out: marked translatable="false", or only a reference to another.')
    for line, resource, _ in elements(text, _RESOURCE_TAGS):
        for key, element in _strings(resource):
            raw = "".join(element.itertext())
            if resource.get("translatable") == "false" or _REFERENCE.fullmatch(raw):
                left_out.add(line)
            else:
                yield line, (_unescaped(raw), key)
    text.findings += left_out.findings(text.name)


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


class AndroidStrings(Document):
    title = "Android strings"
    endings = (".xml",)
    has_keys = True
    resources: list[Node]

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return is_android(text)

    def read(self) -> None:
        self.root = parse_document(self.text, self.source)
        translated = {_key(resource) for resource in self.earlier.resources} if self.earlier else set()
        self.resources = self.root.children(*_RESOURCE_TAGS)
        self._missing = []
        for resource in self.resources:
            if _key(resource) in translated:
                self.kept += 1
            elif resource.get("translatable") != "false":
                self._missing.append(resource)
                for node in [resource] if resource.tag == "string" else resource.children("item"):
                    self._add_string(node)

    def _add_string(self, node: Node) -> None:
        inline = InlineText(node, _kind_of)
        if _REFERENCE.fullmatch(inline.text):
            return

        # A tag that is written as text keeps its own quotes, whether they are escaped or not.
        markup = Markup(inline.text)
        tags = (each for each in find_placeholders(inline.text) if each.text.startswith("<"))
        text = markup.mask(inline.text, ((tag.start, tag.end, tag.kind) for tag in tags))

        def encode(translation: str) -> str | None:
            return inline.encoded(markup.unmask(_escaped(translation)))

        self.add(_unescaped(text), node.inner_start, node.inner_end, encode, MessageRules())

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        if self.earlier is None:
            return edited(self.source, self.message_edits() + declaring_utf8(self.source))
        # The earlier file stays as it is, and gains the resources that it lacks.
        source, root = self.earlier.source, self.earlier.root
        edits = self.message_edits()
        added = "".join(self._translated_line(resource, edits) for resource in self._missing)
        prefixes = {name: value for name, value in self.root.attrib.items() if name.startswith("xmlns:")}
        inner = root.inner.rstrip() + added
        element = f"{root.start_tag(prefixes)}{inner}\n</{root.name}>" if added else root.raw
        return edited(source, [Edit(root.start, root.end, element), *declaring_utf8(source)])

    def _translated_line(self, resource: Node, edits: list[Edit]) -> str:
        own = [
            Edit(edit.start - resource.start, edit.end - resource.start, edit.text)
            for edit in edits
            if resource.start <= edit.start < resource.end
        ]
        return f"\n{self.indent_at(resource.start) or ''}{edited(resource.raw, own)}"


def _key(resource: Node) -> tuple[str, ...]:
    return resource.tag, resource.get("name", ""), resource.get("product", "default")


def _kind_of(node: Node) -> Kind | None:
    """What `xliff:g` encloses is not to be translated."""
    if node.tag == "br":
        return Kind.BREAK
    return Kind.VALUE if node.tag == "g" else None


def _escaped(text: str) -> str:
    text = text.translate(_ESCAPE_OF_CHARACTER)
    text = _NEEDS_CODE.sub(lambda character: f"\\u{ord(character[0]):04x}", text)
    return f"\\{text}" if text.startswith(("@", "?")) else text
