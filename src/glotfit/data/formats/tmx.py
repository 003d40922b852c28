"""TMX translation memories, streamed: one column for each language."""

import re
from collections.abc import Iterator

from glotfit.data.formats.table import Table
from glotfit.data.formats.translations import Unit, language_table
from glotfit.data.formats.xml_tree import elements, inline_codes, words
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
        texts: dict[str, str] = {}
        for variant in element.iter("tuv"):
            lang = variant.get("xml:lang") or variant.get("lang") or "und"
            texts.setdefault(lang, "".join(words(segment, line, codes) for segment in variant.iter("seg")))
        yield line, (element.get("tuid"), texts)
    text.findings += codes.findings(text.name)
