"""spaCy's JSON for training: documents of paragraphs of sentences, whose tokens carry the tags."""

from collections.abc import Iterator

from glotfit.data.formats.table import Expect, Problem, Record, Table, as_text, objects_in

_TAG_KEYS = ("ner", "pos", "tag")


def is_spacy(table: Table) -> bool:
    paragraphs = [each for cell in table.values("paragraphs") for each in objects_in(cell)]
    sentences = [each for paragraph in paragraphs for each in objects_in(paragraph.get("sentences"))]
    return any("orth" in token for sentence in sentences for token in objects_in(sentence.get("tokens")))


def read_spacy(table: Table, expect: Expect) -> Table:
    """A record for each sentence, with a list of tokens and one of each kind of tag."""
    columns = ["tokens", *_TAG_KEYS]
    kind = f"spaCy, {table.format}"
    return Table(table.name, kind, columns, _records(table), findings=table.findings)


def _records(table: Table) -> Iterator[Record]:
    index = table.columns.index("paragraphs")
    for line, cells in table.records:
        if isinstance(cells, Problem):
            yield line, cells
            continue
        for paragraph in objects_in(cells[index]):
            for sentence in objects_in(paragraph.get("sentences")):
                tokens = objects_in(sentence.get("tokens"))
                yield line, [[as_text(token.get(key)) for token in tokens] for key in ("orth", *_TAG_KEYS)]
