"""Where each element of an XML file starts and ends, so that one can be changed and the others stay."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from glotfit.data.documents.message import Markup
from glotfit.data.edits import Edit
from glotfit.data.formats.xml_elements import elements
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text

# The file is known to be well formed by the time that this is used.
_TOKEN = re.compile(
    r"""(?sx) <!\[CDATA\[(?P<data>.*?)\]\]> | <!--.*?--> | <\?.*?\?> | <!(?:[^>\[]|\[.*?\])*>
    | <(?P<closes>/?)(?P<name>[^\s/>]+)(?:"[^"]*"|'[^']*'|[^>])*+>"""
)
_ATTRIBUTE = re.compile(r"""([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_DECLARED_ENCODING = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["']((?!(?i:utf-8))[^"']*)""")
_ILLEGAL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DATA = "#data"


@dataclass
class Node:
    """An element. A comment or a CDATA section is one too, with a name that begins with #."""

    source: str
    name: str  # with any prefix
    start: int
    inner_start: int
    inner_end: int
    end: int
    children: list["Node"] = field(default_factory=list)

    @property
    def tag(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def raw(self) -> str:
        return self.source[self.start : self.end]

    @property
    def inner(self) -> str:
        return self.source[self.inner_start : self.inner_end]

    @property
    def attributes(self) -> dict[str, str]:
        found = _ATTRIBUTE.findall(self.source, self.start, self.inner_start)
        return {name: html.unescape(value[1:-1]) for name, value in found}

    def find(self, tag: str) -> "Node | None":
        return next(self.find_all(tag), None)

    def find_all(self, *tags: str) -> Iterator["Node"]:
        return (child for child in self.children if child.tag in tags)

    def opening(self, attributes: dict[str, str]) -> str:
        """Its start tag with these attributes set, and never in the form of an empty element."""
        tag = self.source[self.start : self.inner_start].removesuffix(">").removesuffix("/")
        added = {name: f'{name}="{html.escape(value)}"' for name, value in attributes.items()}
        tag = _ATTRIBUTE.sub(lambda attribute: added.pop(attribute[1], attribute[0]), tag)
        return " ".join([tag.rstrip(), *added.values()]) + ">"

    def with_attributes(self, attributes: dict[str, str]) -> Edit:
        is_empty = self.inner_start == self.end
        tag = self.opening(attributes)
        return Edit(self.start, self.inner_start, f"{tag[:-1]}/>" if is_empty else tag)


def parse(text: Text, source: str) -> Node:
    """The root of `source`, which is the whole of `text`."""
    for _ in elements(text, ("trans-unit", "unit", "string")):  # it raises for what is not well formed
        pass
    top = Node(source, "", 0, 0, len(source), len(source))
    open_nodes = [top]
    for token in _TOKEN.finditer(source):
        start, end = token.span()
        if token["closes"]:
            closed = open_nodes.pop()
            closed.inner_end, closed.end = start, end
            continue
        node = Node(source, token["name"] or "#other", start, end, end, end)
        if token["data"] is not None:
            node = Node(source, _DATA, start, *token.span("data"), end)
        open_nodes[-1].children.append(node)
        if token["name"] and not token[0].endswith("/>"):
            open_nodes.append(node)
    return next(node for node in top.children if not node.name.startswith("#"))


def declaring_utf8(source: str) -> list[Edit]:
    declared = _DECLARED_ENCODING.match(source)
    return [Edit(*declared.span(1), "UTF-8")] if declared else []


class Content:
    """An element's text, with stand-ins for the elements inside it."""

    def __init__(self, node: Node, kind_of: Callable[[Node], Kind | None]) -> None:
        """`kind_of` gives None for an element whose own text is translated, and else the whole is kept."""
        self._markup = Markup(node.inner)
        self._kind_of = kind_of
        self._is_data = any(
            child.name == _DATA and child.raw == node.inner.strip() for child in node.children
        )
        self.text = self._text(node)

    def _text(self, node: Node) -> str:
        source = node.source
        pieces = []
        position = node.inner_start
        for child in node.children:
            pieces += [html.unescape(source[position : child.start]), self._child(child)]
            position = child.end
        return "".join([*pieces, html.unescape(source[position : node.inner_end])])

    def _child(self, node: Node) -> str:
        if node.name == _DATA:
            return node.inner
        kind = Kind.VALUE if node.name.startswith("#") else self._kind_of(node)
        if kind is not None or not node.inner:
            return self._markup.stand_in(node.raw, kind or Kind.VALUE)
        opening = self._markup.stand_in(node.source[node.start : node.inner_start], Kind.OPENING)
        closing = self._markup.stand_in(node.source[node.inner_end : node.end], Kind.CLOSING)
        return opening + self._text(node) + closing

    def encoded(self, translation: str) -> str | None:
        if _ILLEGAL.search(translation):
            return None
        if self._is_data and "]]>" not in translation:
            return f"<![CDATA[{translation}]]>"
        return self._markup.restored(html.escape(translation, quote=False))
