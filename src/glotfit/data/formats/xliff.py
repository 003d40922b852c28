"""XLIFF 1.2 and 2: each segment's source and target."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from glotfit.data.formats.table import Occurrences, Problem, Table
from glotfit.data.formats.xml_elements import Found, elements, inline_codes, root_tag, words
from glotfit.data.languages import canonical, is_language
from glotfit.data.sources.decoding import Text

_NOT_FOR_TRANSLATION = Problem('the unit is marked translate="no"', "Remove that attribute to use it.")
# Tools put a copy of the source into a target in these states.
UNTRANSLATED_STATES = ("new", "needs-translation")
_INDENTATION = re.compile(r"\n[ \t]+")


class _Segment(NamedTuple):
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
        return Table(
            text.name, kind, list(_Segment._fields), iter(records), findings=text.findings, roles=roles
        )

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


def _records(text: Text) -> Iterator[tuple[int, _Segment | Problem]]:
    codes = inline_codes()
    untranslated = Occurrences("target", "in the state new or needs-translation, and so taken as missing.")

    def text_of(element: Element, unit: Found) -> str:
        found = words(element, unit.line, codes)
        if (unit.inherited | unit.element.attrib | element.attrib).get("xml:space") == "preserve":
            return found
        return _INDENTATION.sub(" ", found).strip()

    for unit in elements(text, ("trans-unit", "unit")):
        attributes = unit.inherited | unit.element.attrib
        if attributes.get("translate") == "no":
            yield unit.line, _NOT_FOR_TRANSLATION
            continue
        for source, target in _sides(unit, untranslated):
            segment = _Segment(
                source=text_of(source, unit),
                target=None if target is None else text_of(target, unit),
                id=unit.element.get("id"),
                source_lang=attributes.get("source-language") or attributes.get("srcLang", ""),
                target_lang=attributes.get("target-language") or attributes.get("trgLang", ""),
            )
            yield unit.line, segment
    text.findings += codes.findings(text.name) + untranslated.findings(text.name)


def _sides(unit: Found, untranslated: Occurrences) -> Iterator[tuple[Element, Element | None]]:
    """The source and target of each segment. The suggestions in `alt-trans` and `matches` are not read."""
    for segment in unit.element.findall("segment") or [unit.element]:
        source = segment.find("source")
        target = segment.find("target")
        if target is not None and target.get("state") in UNTRANSLATED_STATES:
            untranslated.add(unit.line)
            target = None
        # Version 1.2 marks sentences inside a copy of the source, and inside the target.
        sentences = segment.findall("seg-source//mrk[@mtype='seg']")
        translated = [] if target is None else target.findall(".//mrk[@mtype='seg']")
        if sentences and translated:
            by_id = {sentence.get("mid"): sentence for sentence in translated}
            for sentence in sentences:
                yield sentence, by_id.get(sentence.get("mid"))
        elif source is not None:
            yield source, target
