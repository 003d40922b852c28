"""XML, parsed by expat: chosen elements as a stream, or a whole document with each element's offsets.

Entities are refused, never expanded. Most translation memories name a DTD, which is never opened.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, NoReturn, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from glotfit.data.edits import Edit
from glotfit.data.formats.document import Markup
from glotfit.data.formats.table import Occurrences
from glotfit.data.limits import field_limit, too_deep, too_long
from glotfit.data.placeholders import Kind
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# Declarations and comments, and then the first tag without its namespace prefix.
_ROOT = re.compile(r"(?s)(?:\s+|<\?.*?\?>|<!--.*?-->)*+<(?i:!DOCTYPE\s+)?(?:[\w.-]+:)?([\w.-]+)")
# In TMX and XLIFF these stand for the original document's formatting codes, not for words.
OPENING_CODES = ("bx", "bpt", "sc")
CLOSING_CODES = ("ex", "ept", "ec")
_ENCLOSING_CODES = ("g", "pc", "hi")
_LONE_CODES = ("ph", "it", "ut", "x")
_ATTRIBUTE = re.compile(r"""([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_DECLARED_ENCODING = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["']((?!(?i:utf-8))[^"']*)""")
_ILLEGAL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CDATA = "#cdata"
_COMMENT = "#comment"  # or a processing instruction


class Found(NamedTuple):
    line: int
    element: Element  # Tags have no namespace prefix.
    inherited: dict[str, str]  # The attributes of the elements around it; the innermost wins.


class Node(Element):
    """An element that knows where it is in `source`. So is a comment or a CDATA section, tagged with a #."""

    source: str
    name: str  # The tag with any prefix.
    start: int
    inner_start: int
    inner_end: int
    end: int

    @property
    def raw(self) -> str:
        return self.source[self.start : self.end]

    @property
    def inner(self) -> str:
        return self.source[self.inner_start : self.inner_end]

    def children(self, *tags: str) -> list["Node"]:
        """Those with one of `tags`, or else all."""
        return [cast(Node, child) for child in self if not tags or child.tag in tags]

    def child(self, tag: str) -> "Node | None":
        return cast(Node | None, self.find(tag))

    def start_tag(self, attributes: dict[str, str]) -> str:
        """Its start tag with these attributes set, and never in the form of an empty element."""
        tag = self.source[self.start : self.inner_start].removesuffix(">").removesuffix("/")
        added = {name: f'{name}="{html.escape(value)}"' for name, value in attributes.items()}
        tag = _ATTRIBUTE.sub(lambda attribute: added.pop(attribute[1], attribute[0]), tag)
        return " ".join([tag.rstrip(), *added.values()]) + ">"

    @property
    def prefixes(self) -> dict[str, str]:
        """The attributes that declare namespace prefixes."""
        return {name: value for name, value in self.attrib.items() if name.startswith("xmlns:")}

    def with_inner(self, inner: str) -> Edit:
        if self.inner_start == self.end and inner:
            return Edit(self.start, self.end, f"{self.start_tag({})}{inner}</{self.name}>")
        return Edit(self.inner_start, self.inner_end, inner)

    def with_attributes(self, attributes: dict[str, str]) -> Edit:
        is_empty = self.inner_start == self.end
        tag = self.start_tag(attributes)
        return Edit(self.start, self.inner_start, f"{tag[:-1]}/>" if is_empty else tag)


def root_tag(text: Text) -> str | None:
    """The name of the outermost element, if the text begins as XML does."""
    match = _ROOT.match(text.head)
    return match[1] if match else None


def elements(text: Text, tags: Collection[str]) -> Iterator[Found]:
    """Each element that has one of `tags`, whole."""
    parser = _StreamParser(text, tags)
    pending = 0  # Characters fed since the last element ended.
    for index, block in enumerate(text.blocks()):
        parser.feed(block if index else block.lstrip())
        pending = 0 if parser.found else pending + len(block)
        if pending > field_limit(text.options):
            raise too_long(text.name, parser.line, text.options)
        yield from parser.found
        parser.found.clear()
    parser.feed("", is_last=True)
    yield from parser.found


def parse_document(text: Text, source: str) -> Node:
    """The root of `source`, which is the whole of `text`."""
    return _DocumentParser(text, source).parse()


class _Parser:
    """expat, with the limit on nesting and errors that name the file."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._expat = expat.ParserCreate("utf-8")  # The text is decoded already, whatever it declares.
        self._expat.EntityDeclHandler = self._refuse_entity
        self._expat.SkippedEntityHandler = self._refuse_entity

    @property
    def line(self) -> int:
        return self._expat.CurrentLineNumber

    def feed(self, block: str, is_last: bool = False) -> None:
        try:
            self._expat.Parse(block, is_last)
        except expat.ExpatError as error:
            raise DataError(
                f"{self._text.name}, line {error.lineno}: this is not valid XML: "
                f"{expat.ErrorString(error.code)}.\nExport it again, or repair that line."
            ) from None

    def _check_depth(self, depth: int) -> None:
        if depth > self._text.options.max_nesting:
            raise too_deep(self._text.name, self.line, self._text.options)

    def _refuse_entity(self, *_: object) -> NoReturn:
        raise DataError(
            f"{self._text.name} declares or uses XML entities, which glotfit never expands or fetches.\n"
            "Export it again without them, or write the characters themselves."
        )


class _StreamParser(_Parser):
    """Builds only the elements that have one of `tags`, and adds each to `found`."""

    def __init__(self, text: Text, tags: Collection[str]) -> None:
        super().__init__(text)
        self.found: list[Found] = []
        self._tags = tags
        self._open: list[dict[str, str]] = []  # The attributes of each open element.
        self._builder: TreeBuilder | None = None
        # Of the element that is being built:
        self._depth = 0
        self._first_line = 0
        self._size = 0
        self._expat.StartElementHandler = self._start
        self._expat.CharacterDataHandler = self._characters
        self._expat.EndElementHandler = self._end

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = _without_prefix(name)
        if self._builder is None and tag in self._tags:
            self._builder = TreeBuilder()
            self._depth = len(self._open)
            self._first_line = self.line
            self._size = 0
        self._open.append(attributes)
        self._check_depth(len(self._open))
        if self._builder:
            self._builder.start(tag, attributes)

    def _characters(self, characters: str) -> None:
        if self._builder:
            self._builder.data(characters)
            self._size += len(characters)
            if self._size > field_limit(self._text.options):
                raise too_long(self._text.name, self._first_line, self._text.options)

    def _end(self, name: str) -> None:
        self._open.pop()
        if self._builder is None:
            return
        element = self._builder.end(_without_prefix(name))
        if len(self._open) == self._depth:
            inherited = {key: value for attributes in self._open for key, value in attributes.items()}
            self.found.append(Found(self._first_line, element, inherited))
            self._builder = None


class _DocumentParser(_Parser):
    """Builds a `Node` for everything in the root."""

    def __init__(self, text: Text, source: str) -> None:
        super().__init__(text)
        self._source = source
        self._builder = TreeBuilder(element_factory=Node)
        self._open: list[Node] = []
        self._just_opened: Node | None = None
        # expat allows no space before the declaration, and counts in bytes.
        self._fed = source.lstrip()
        self._fed_bytes = self._fed.encode()
        self._byte_offset = 0
        self._offset = len(source) - len(self._fed)
        self._expat.StartElementHandler = self._start
        self._expat.CharacterDataHandler = self._characters
        self._expat.EndElementHandler = self._end
        self._expat.StartCdataSectionHandler = lambda: self._start(_CDATA, {})
        self._expat.EndCdataSectionHandler = lambda: self._end(_CDATA)
        self._expat.CommentHandler = lambda _: self._comment("<!--", "-->")
        self._expat.ProcessingInstructionHandler = lambda *_: self._comment("<?", "?>")

    def parse(self) -> Node:
        self.feed(self._fed, is_last=True)
        return cast(Node, self._builder.close())

    def _advance(self) -> int:
        """The offset at which the current event begins. A start tag ends where the next event does."""
        byte_offset = self._expat.CurrentByteIndex
        self._offset += len(self._fed_bytes[self._byte_offset : byte_offset].decode())
        self._byte_offset = byte_offset
        if self._just_opened is not None:
            self._just_opened.inner_start = self._offset
            self._just_opened = None
        return self._offset

    def _new_node(self, name: str, attributes: dict[str, str]) -> Node:
        node = cast(Node, self._builder.start(_without_prefix(name), attributes))
        node.source = self._source
        node.name = name
        node.start = self._advance()
        return node

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._just_opened = self._new_node(name, attributes)
        self._open.append(self._just_opened)
        self._check_depth(len(self._open))

    def _characters(self, characters: str) -> None:
        self._advance()
        self._builder.data(characters)

    def _end(self, name: str) -> None:
        node = self._open.pop()
        node.inner_end = self._advance()
        has_end_tag = not self._source.endswith("/>", node.start, node.inner_start)
        node.end = self._source.index(">", node.inner_end) + 1 if has_end_tag else node.inner_end
        self._builder.end(node.tag)

    def _comment(self, opening: str, closing: str) -> None:
        if not self._open:
            return
        node = self._new_node(_COMMENT, {})
        node.inner_start = node.start + len(opening)
        node.inner_end = self._source.index(closing, node.inner_start)
        node.end = node.inner_end + len(closing)
        self._builder.end(_COMMENT)


def _without_prefix(name: str) -> str:
    return name.rpartition(":")[2]


def inline_codes() -> Occurrences:
    """What `marked_texts` counts."""
    return Occurrences("inline code", "left out of the text, as the other language does not have the same.")


class _Code(NamedTuple):
    """An inline code of TMX or XLIFF."""

    name: tuple[str, int]  # What it shares with its counterpart in another language, and with its other end.
    kind: Kind


def marked_texts(segments: Sequence[Element], line: int, dropped: Occurrences) -> list[str]:
    """The texts of one segment in several languages, with numbered tags for their inline codes.

    A translator takes `<1>`, `</1>` and `<2/>` for placeholders, as it does the codes of a file to translate.
    """
    texts = [list(_pieces(segment, Counter(), {})) for segment in segments]
    codes = [[piece for piece in pieces if isinstance(piece, _Code)] for pieces in texts]
    filled = [own for own, pieces in zip(codes, texts, strict=True) if pieces]
    shared = set(filled[0]).intersection(*filled) if filled else set()
    numbers: dict[tuple[str, int], int] = {}
    tags = {}
    for code in chain.from_iterable(codes):
        if code not in shared:
            dropped.add(line)
            continue
        number = numbers.setdefault(code.name, len(numbers) + 1)
        is_paired = {_Code(code.name, Kind.OPENING), _Code(code.name, Kind.CLOSING)} <= shared
        template = "<{}/>" if not is_paired else "<{}>" if code.kind is Kind.OPENING else "</{}>"
        tags[code] = template.format(number)
    return [
        "".join(piece if isinstance(piece, str) else tags.get(piece, "") for piece in pieces)
        for pieces in texts
    ]


def _pieces(
    element: Element, seen: Counter[str], opened: dict[str, tuple[str, int]]
) -> Iterator[str | _Code]:
    """`opened` has the name of each opening code, by the id that its closing one refers to."""

    def named(code: Element) -> tuple[str, int]:
        name = code.get("x") or code.get("id") or code.text or code.tag
        seen[name] += 1
        return name, seen[name]

    if element.text:
        yield element.text
    for child in element:
        link = child.get("startRef") or child.get("rid") or child.get("i") or child.get("id", "")
        if child.tag == "cp" and re.fullmatch("[0-9A-Fa-f]{1,4}", child.get("hex", "")):
            yield chr(int(child.attrib["hex"], 16))  # A character that XML cannot hold.
        elif child.tag in _ENCLOSING_CODES:
            name = child.get("x") or child.get("id") or child.tag
            yield _Code((name, 0), Kind.OPENING)
            yield from _pieces(child, seen, opened)
            yield _Code((name, 0), Kind.CLOSING)
        elif child.tag in OPENING_CODES:
            opened[link] = named(child)
            yield _Code(opened[link], Kind.OPENING)
        elif child.tag in CLOSING_CODES:
            yield _Code(opened.get(link) or named(child), Kind.CLOSING)
        elif child.tag in _LONE_CODES:
            yield _Code(named(child), Kind.VALUE)
        else:
            yield from _pieces(child, seen, opened)
        if child.tail:
            yield child.tail


def escaped(text: str) -> str:
    """Without the characters that XML cannot hold."""
    return html.escape(_ILLEGAL.sub("", text), quote=False)


def declaring_utf8(source: str) -> list[Edit]:
    declared = _DECLARED_ENCODING.match(source)
    return [Edit(*declared.span(1), "UTF-8")] if declared else []


class InlineText:
    """An element's text to translate, with the elements inside it masked."""

    def __init__(
        self, node: Node, kind_of: Callable[[Node], Kind | None], protected: Collection[str] = ()
    ) -> None:
        """`kind_of` gives None for an element whose own text is translated, and else the whole is kept.

        So is text while `protected` is not empty, which `kind_of` may change as it meets each element.
        """
        self._protected = protected
        self._markup = Markup(node.inner)
        self._kind_of = kind_of
        self._is_cdata = any(child.raw == node.inner.strip() for child in node.children(_CDATA))
        self.text = self._masked_inside(node)

    def _masked_inside(self, node: Node) -> str:
        pieces = [self._words(node.text)]
        for child in node.children():
            pieces += [self._masked(child), self._words(child.tail)]
        return "".join(pieces)

    def _words(self, text: str | None) -> str:
        if text and self._protected:
            return self._markup.stand_in(html.escape(text, quote=False))
        return text or ""

    def _masked(self, node: Node) -> str:
        if node.tag == _CDATA:
            return node.inner
        kind = Kind.VALUE if node.tag == _COMMENT else self._kind_of(node)
        if kind is not None or not node.inner:
            return self._markup.stand_in(node.raw, kind or Kind.VALUE)
        opening = self._markup.stand_in(node.source[node.start : node.inner_start], Kind.OPENING)
        closing = self._markup.stand_in(node.source[node.inner_end : node.end], Kind.CLOSING)
        return opening + self._masked_inside(node) + closing

    def encoded(self, translation: str) -> str | None:
        if _ILLEGAL.search(translation):
            return None
        if self._is_cdata and "]]>" not in translation:
            return f"<![CDATA[{translation}]]>"
        return self._markup.unmask(html.escape(translation, quote=False))
