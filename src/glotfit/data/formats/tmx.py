"""TMX translation memories, streamed: one column for each language."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from glotfit.data.formats.table import Table
from glotfit.data.formats.translations import Unit, language_table
from glotfit.data.formats.xml_tree import elements, inline_codes, marked_texts
from glotfit.data.sources.decoding import Text


def is_tmx(text: Text) -> bool:
    return text.head.lstrip().startswith("<") and re.search(r"<tmx[\s>]|<!DOCTYPE tmx", text.head) is not None


def read_tmx(text: Text) -> Table:
    header: dict[str, str] = {}
    table = language_table(text, "TMX", _units(text, header), "tuid")
    table.source_lang = header.get("srclang")
    return table


def _units(text: Text, header: dict[str, str]) -> Iterator[Unit]:
    codes = inline_codes()
    for line, element, _ in elements(text, ("header", "tu")):
        if element.tag == "header":
            header.update(element.attrib)
            continue
        segments: dict[str, Element] = {}
        for variant in element.iter("tuv"):
            lang = variant.get("xml:lang") or variant.get("lang") or "und"
            segments.setdefault(lang, next(variant.iter("seg"), Element("seg")))
        texts = marked_texts(list(segments.values()), line, codes)
        yield line, (element.get("tuid"), dict(zip(segments, texts, strict=True)))
    text.findings += codes.findings(text.name)
