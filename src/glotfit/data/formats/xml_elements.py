"""Streams chosen elements out of an XML text, within the limits. Entities are refused, not expanded."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler, feature_external_ges

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from glotfit.data.formats.table import Occurrences
from glotfit.data.limits import field_limit, too_deep, too_long
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# Declarations and comments, and then the first tag without its namespace prefix.
_ROOT = re.compile(r"(?s)(?:\s+|<\?.*?\?>|<!--.*?-->)*+<(?i:!DOCTYPE\s+)?(?:[\w.-]+:)?([\w.-]+)")
# In TMX and XLIFF these stand for the original document's formatting codes, not for words.
_CODES = frozenset({"bpt", "ept", "ph", "it", "ut", "x", "bx", "ex", "sc", "ec"})


class Found(NamedTuple):
    line: int
    element: Element  # Tags have no namespace prefix.
    inherited: dict[str, str]  # The attributes of the elements around it; the innermost wins.


def root_tag(text: Text) -> str | None:
    """The name of the outermost element, if the text begins as XML does."""
    match = _ROOT.match(text.head)
    return match[1] if match else None


def elements(text: Text, tags: Collection[str]) -> Iterator[Found]:
    """Each element that has one of `tags`, whole."""
    # Most translation memories name a DTD. With this feature off it is passed over, and never opened.
    parser = create_parser(forbid_external=False)
    parser.setFeature(feature_external_ges, False)
    collector = _Collector(text, tags, parser)
    parser.setContentHandler(collector)
    pending = 0  # Characters fed since the last element ended.
    with _errors(text):
        for index, block in enumerate(text.blocks()):
            parser.feed(block if index else block.lstrip())
            pending = 0 if collector.found else pending + len(block)
            if pending > field_limit(text.options):
                raise too_long(text.name, parser.getLineNumber(), text.options)
            yield from collector.found
            collector.found.clear()
        parser.close()
        yield from collector.found


def inline_codes() -> Occurrences:
    """What `words` counts."""
    return Occurrences("inline code", "left out of the text, such as formatting tags and placeholders.")


def words(element: Element, line: int, codes: Occurrences) -> str:
    """The text of a TMX or XLIFF segment without its inline codes, which are counted."""
    is_code = element.tag in _CODES
    if is_code:
        codes.add(line)
    if element.tag == "cp" and re.fullmatch("[0-9A-Fa-f]{1,4}", element.get("hex", "")):
        return chr(int(element.attrib["hex"], 16))  # A character that XML cannot hold.
    pieces = [] if is_code else [element.text]
    for child in element:
        pieces.append(words(child, line, codes))
        if not is_code:
            pieces.append(child.tail)
    return "".join(filter(None, pieces))


class _Collector(ContentHandler):
    def __init__(self, text: Text, tags: Collection[str], parser: Any) -> None:
        super().__init__()
        self.found: list[Found] = []
        self._text = text
        self._tags = tags
        self._parser = parser
        self._open: list[dict[str, str]] = []  # The attributes of each open element.
        self._builder: TreeBuilder | None = None
        self._depth = 0  # Of the element that is being built.
        self._line = 0
        self._size = 0

    def startElement(self, name: str, attrs: Any) -> None:
        tag = name.rpartition(":")[2]
        if self._builder is None and tag in self._tags:
            self._builder = TreeBuilder()
            self._size = 0
            self._depth = len(self._open)
            self._line = self._parser.getLineNumber()
        self._open.append(dict(attrs))
        if len(self._open) > self._text.options.max_nesting:
            raise too_deep(self._text.name, self._parser.getLineNumber(), self._text.options)
        if self._builder:
            self._builder.start(tag, self._open[-1])

    def characters(self, content: str) -> None:
        if self._builder:
            self._builder.data(content)
            self._size += len(content)
            if self._size > field_limit(self._text.options):
                raise too_long(self._text.name, self._line, self._text.options)

    def skippedEntity(self, name: str) -> None:
        raise _entities_refused(self._text)

    def endElement(self, name: str) -> None:
        self._open.pop()
        if self._builder is None:
            return
        element = self._builder.end(name.rpartition(":")[2])
        if len(self._open) == self._depth:
            inherited = {key: value for attributes in self._open for key, value in attributes.items()}
            self.found.append(Found(self._line, element, inherited))
            self._builder = None


def _entities_refused(text: Text) -> DataError:
    return DataError(
        f"{text.name} declares or uses XML entities, which glotfit never expands or fetches.\n"
        "Export it again without them, or write the characters themselves."
    )


@contextmanager
def _errors(text: Text) -> Iterator[None]:
    try:
        yield
    except DefusedXmlException:
        raise _entities_refused(text) from None
    except SAXParseException as error:
        raise DataError(
            f"{text.name}, line {error.getLineNumber()}: this is not valid XML: {error.getMessage()}.\n"
            "Export it again, or repair that line."
        ) from None
    except UnicodeError:
        raise DataError(
            f"{text.name} holds bytes that are not {text.encoding}. Give its --encoding."
        ) from None
