"""TBX termbases, of 2008 and of 2019, streamed: one column for each language.

A cell lists a concept's terms in one language, with the preferred ones first and without the deprecated.
"""

from collections.abc import Iterator
from itertools import chain
from xml.etree.ElementTree import Element

from glotfit.data.formats.table import Table
from glotfit.data.formats.translations import Unit, language_table
from glotfit.data.formats.xml_tree import elements, root_tag
from glotfit.data.sources.decoding import Text

# Each element's name in the older version, and in the newer.
_CONCEPTS = ("termEntry", "conceptEntry")
_LANGUAGES = ("langSet", "langSec")
_TERMS = ("tig", "ntig", "termSec")
_STATUS_NOTES = ("administrativeStatus", "normativeAuthorization", "usageStatus")
_NOT_TO_BE_USED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")


def is_tbx(text: Text) -> bool:
    return root_tag(text) in ("martif", "tbx")


def read_tbx(text: Text) -> Table:
    root: dict[str, str] = {}
    table = language_table(text, "TBX", _units(text, root), "id")
    table.source_lang = root.get("xml:lang")
    return table


def _units(text: Text, root: dict[str, str]) -> Iterator[Unit]:
    for line, concept, inherited in elements(text, _CONCEPTS):
        root.update(inherited)
        terms: dict[str, list[str]] = {}
        for section in _inside(concept, _LANGUAGES):
            terms.setdefault(section.get("xml:lang") or "und", []).extend(_terms(section))
        # A lone term is a plain text, as in any other table.
        yield (
            line,
            (concept.get("id"), {lang: own[0] if len(own) == 1 else own for lang, own in terms.items()}),
        )


def _terms(section: Element) -> list[str]:
    usable = [entry for entry in _inside(section, _TERMS) if not _status(entry).startswith(_NOT_TO_BE_USED)]
    usable.sort(key=lambda entry: not _status(entry).startswith("preferred"))
    return [" ".join("".join(term.itertext()).split()) for entry in usable for term in entry.iter("term")]


def _status(entry: Element) -> str:
    """Such as preferredterm-admn-sts. A dialect may write the note's type as its tag."""
    notes = (note for note in entry.iter() if note.get("type", note.tag) in _STATUS_NOTES)
    return next(((note.text or "").strip().lower() for note in notes), "")


def _inside(element: Element, tags: tuple[str, ...]) -> Iterator[Element]:
    return chain.from_iterable(map(element.iter, tags))
