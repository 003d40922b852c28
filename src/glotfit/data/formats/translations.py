"""A table with a column for each language, from units that each hold one text in several."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from glotfit.data.findings import finding_at, listed
from glotfit.data.formats.table import Problem, Record, Table, take_sample
from glotfit.data.languages import canonical
from glotfit.data.limits import check_width
from glotfit.data.sources.decoding import Text

# A unit's line, then its id and its texts by language code.
Unit = tuple[int, tuple[str | None, dict[str, Any]] | Problem]


def language_table(text: Text, kind: str, units: Iterator[Unit], id_column: str) -> Table:
    """The languages are those of the first units. Spellings such as `en-US` and `EN-us` are one column."""
    spellings: dict[str, str] = {}

    def by_language(texts: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for spelling, value in texts.items():
            language = canonical(spelling) or "und"
            spellings.setdefault(language, spelling)
            found.setdefault(language, value)
        return found

    head, _ = take_sample(units)
    usable = [unit for _, unit in head if not isinstance(unit, Problem)]
    languages = list({language: None for _, texts in usable for language in by_language(texts)})
    check_width(text.name, len(languages))

    def records() -> Iterator[Record]:
        for line, unit in chain(head, units):
            if isinstance(unit, Problem):
                yield line, unit
            else:
                unit_id, texts = unit
                yield line, [*map(by_language(texts).get, languages), unit_id]
        if late := [spelling for language, spelling in spellings.items() if language not in languages]:
            message = f"{listed(late)} is not read, because the first units lack it. Move one to the top."
            text.findings.append(finding_at("warning", text.name, [], message, quotes=()))

    codes = [spellings[language] for language in languages]
    has_ids = bool(usable) and all(unit_id is not None for unit_id, _ in usable)
    return Table(
        text.name,
        f"{kind}, {text.encoding}",
        [*codes, id_column],
        records(),
        findings=text.findings,
        languages=dict(enumerate(codes)),
        roles={"id": [len(codes)] if has_ids else []},
        bookkeeping=set() if has_ids else {len(codes)},
    )
