"""TMX translation memories, streamed: one column for each language. Entities are refused, not expanded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler, feature_external_ges

from glotfit.data.findings import finding_at, listed
from glotfit.data.formats.table import Record, Table, take_sample
from glotfit.data.languages import canonical
from glotfit.data.limits import field_limit, too_deep, too_long
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# These hold the original document's formatting codes, not words.
_CODES = frozenset({"bpt", "ept", "ph", "it", "ut"})
Unit = tuple[int, dict[str, str]]


def is_tmx(text: Text) -> bool:
    return text.head.lstrip().startswith("<") and re.search(r"<tmx[\s>]|<!DOCTYPE tmx", text.head) is not None


def read_tmx(text: Text) -> Table:
    handler = _Units(text)
    units = _parse(text, handler)
    head, _ = take_sample(units)
    found = {code: None for _, unit in head for code in unit if code}
    codes = [handler.spellings[code] for code in found]

    def records() -> Iterator[Record]:
        for line, unit in chain(head, units):
            yield line, [*(unit.get(code) for code in found), unit.get("")]
        if late := [spelling for code, spelling in handler.spellings.items() if code not in found]:
            message = f"{listed(late)} is not read, because the first units lack it. Move one to the top."
            text.findings.append(finding_at("warning", text.name, [], message))

    has_ids = bool(head) and all("" in unit for _, unit in head)
    return Table(
        text.name,
        f"TMX, {text.encoding}",
        [*codes, "tuid"],
        records(),
        findings=text.findings,
        languages=dict(enumerate(codes)),
        roles={"id": [len(codes)] if has_ids else []},
        source_lang=handler.source_lang,
    )


class _Units(ContentHandler):
    """Collects each unit as a text for each language, with its id under the empty key."""

    def __init__(self, text: Text) -> None:
        super().__init__()
        self.done: list[Unit] = []
        self.spellings: dict[str, str] = {}
        self.source_lang: str | None = None
        self.parser: Any = None
        self.unparsed = 0  # Characters fed since the last unit ended.
        self._text = text
        self._open: list[str] = []
        self._unit: Unit = (0, {})
        self._lang = ""
        self._pieces: list[str] = []

    def startElement(self, name: str, attrs: Any) -> None:
        self._open.append(name)
        if len(self._open) > self._text.options.max_nesting:
            raise too_deep(self._text.name, self.parser.getLineNumber(), self._text.options)
        if name == "header":
            self.source_lang = attrs.get("srclang")
        elif name == "tu":
            self._unit = (self.parser.getLineNumber(), {"": attrs["tuid"]} if "tuid" in attrs else {})
        elif name == "tuv":
            spelling = attrs.get("xml:lang") or attrs.get("lang") or "und"
            self._lang, self._pieces = canonical(spelling) or "und", []
            self.spellings.setdefault(self._lang, spelling)

    def characters(self, content: str) -> None:
        if "seg" in self._open and self._open[-1] not in _CODES:
            self._pieces.append(content)

    def skippedEntity(self, name: str) -> None:
        raise _entities_refused(self._text)

    def endElement(self, name: str) -> None:
        self._open.pop()
        if name == "tuv":
            self._unit[1].setdefault(self._lang, "".join(self._pieces))
        elif name == "tu":
            self.done.append(self._unit)
            self.unparsed = 0


def _parse(text: Text, handler: _Units) -> Iterator[Unit]:

    from defusedxml.expatreader import create_parser

    parser = handler.parser = create_parser(forbid_external=False)
    # Most memories name tmx14.dtd. With this feature off it is passed over, and never opened.
    parser.setFeature(feature_external_ges, False)
    parser.setContentHandler(handler)
    with _errors(text):
        for index, block in enumerate(text.blocks()):
            handler.unparsed += len(block)
            parser.feed(block if index else block.lstrip())
            if handler.unparsed > field_limit(text.options):
                raise too_long(text.name, parser.getLineNumber(), text.options)
            yield from handler.done
            handler.done.clear()
        parser.close()
        yield from handler.done


def _entities_refused(text: Text) -> DataError:
    return DataError(
        f"{text.name} declares or uses XML entities, which glotfit never expands or fetches.\n"
        "Export it again without them, or write the characters themselves."
    )


@contextmanager
def _errors(text: Text) -> Iterator[None]:
    from defusedxml import DefusedXmlException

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
