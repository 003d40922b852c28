"""The test sets of WMT: XML with sources and references since 2021, and before that SGML for each side."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element
from xml.sax.saxutils import unescape

from glotfit.data.formats.table import Occurrences, Problem, Record, Table
from glotfit.data.formats.translations import Unit, keyed_table, language_table
from glotfit.data.formats.xml_tree import elements, root_tag
from glotfit.data.languages import same_language
from glotfit.data.limits import field_limit, too_long
from glotfit.data.sources.decoding import Text

_SGML_ROOTS = ("srcset", "refset", "tstset", "mteval")
_SGML_TAG = re.compile(r"(?i)<(/?)(doc|seg)\b([^<>]*)>")
_SGML_ID = re.compile(r"""(?i)\b(?:doc)?id\s*=\s*("[^"]*"|'[^']*'|\S+)""")
_UNCLOSED = Problem("a segment has no closing tag", "End it with </seg>.", malformed=True)


def is_wmt(text: Text) -> bool:
    return _is_sgml(text) or (root_tag(text) == "dataset" and re.search(r"<src\s", text.head) is not None)


def read_wmt(text: Text) -> Table:
    if _is_sgml(text):
        return keyed_table(text, "WMT SGML", _sgml_records(text))
    table = language_table(text, "WMT XML", _units(text), "id")
    table.source_lang = table.languages.get(0)
    return table


def _is_sgml(text: Text) -> bool:
    return (root_tag(text) or "").lower() in _SGML_ROOTS


def _units(text: Text) -> Iterator[Unit]:
    """Each source segment with its references. Several in one language are a list."""
    outputs = Occurrences("document", "with the output of systems, which is left out.")
    for line, document, _ in elements(text, ("doc",)):
        if document.find("hyp") is not None:
            outputs.add(line)
        references = [(each.get("lang", "und"), _segments(each)) for each in document.findall("ref")]
        for source in document.findall("src"):
            for number, words in _segments(source).items():
                translations = defaultdict(list)
                for lang, segments in references:
                    if segments.get(number):
                        translations[lang].append(segments[number])
                texts = {lang: _one_or_all(each, lang, text) for lang, each in translations.items()}
                yield line, (f"{document.get('id')}/{number}", {source.get("lang", "und"): words, **texts})
    text.findings += outputs.findings(text.name)


def _segments(side: Element) -> dict[str, str]:
    segments = enumerate(side.iter("seg"), 1)
    return {each.get("id", str(position)): "".join(each.itertext()).strip() for position, each in segments}


def _one_or_all(references: list[str], lang: str, text: Text) -> str | list[str]:
    """A target may have several references. A source is one text."""
    sources = (text.options.source_lang or "").split(",")
    is_source = any(code == "all" or same_language(code, lang) for code in sources)
    return references[0] if is_source or len(references) == 1 else references


def _sgml_records(text: Text) -> Iterator[Record]:
    """These files leave `&` and `<` as they are in the text, so no XML parser reads them."""
    document = key = ""
    start = 0  # The line on which the open segment began, if there is one.
    words = ""
    for number, line in enumerate(text.lines(), 1):
        at = 0
        for tag in _SGML_TAG.finditer(line):
            is_end, name, attributes = tag.groups()
            is_segment = name.lower() == "seg"
            if start and is_end and is_segment:
                words += line[at : tag.start()]
                yield start, (unescape(words.strip(), {"&quot;": '"', "&apos;": "'"}), key)
            elif start:
                yield start, _UNCLOSED
            start = 0
            words = ""
            at = tag.end()
            found = _SGML_ID.search(attributes)
            own_id = found[1].strip("\"'") if found else str(number)
            if is_segment and not is_end:
                start = number
                key = f"{document}/{own_id}"
            elif not is_end:
                document = own_id if found else ""
        if start:
            words += line[at:].strip() + " "
            if len(words) > field_limit(text.options):
                raise too_long(text.name, start, text.options)
    if start:
        yield start, _UNCLOSED
