"""Relevance judgments: which passages answer which query, and how well."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.findings import listed
from glotfit.data.formats import open_table
from glotfit.data.formats.table import BLANK, Problem, Table, as_number, as_text
from glotfit.data.sources.source import Source
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.terminal import excerpt

# By the query's id and then the passage's. A grade above 0 means relevant.
Qrels = dict[str, dict[str, float]]
# The columns of the query, the passage and the grade. Without a grade, every passage is relevant.
_Places = tuple[int, int, int | None]

_QUERY = names.words("query_id queryid qid q_id query topic topic_id question_id")
_PASSAGE = names.words("corpus_id doc_id docid docno pid passage_id document_id")
_GRADE = names.words("score relevance rel label grade")
_BY_WIDTH: dict[int, _Places] = {2: (0, 1, None), 3: (0, 1, 2), 4: (0, 2, 3)}  # 4 is TREC's layout
_FIX = "Each line of qrels has a query's id, a passage's id and a grade, as in: q1 d7 1"


def read_qrels(sources: Iterable[Source], options: DataOptions) -> Qrels:
    """From BEIR's tables, TREC's lines, or any table with such columns."""
    qrels: Qrels = {}
    # Ids look much like column names, so a header is recognised here, by those of qrels.
    options = options.model_copy(update={"header": False})
    for source in sources:
        with ExitStack() as stack:
            table = open_table(Content(source, options, stack), "texts")
            line = None
            for line, query, passage, grade in _judgments(table):
                if qrels.setdefault(query, {}).setdefault(passage, grade) != grade:
                    raise DataError(
                        f"{table.name}, line {line}: the query {excerpt(query)} has another grade for "
                        f"{excerpt(passage)} on an earlier line.\nKeep one of them."
                    )
            if line is None:
                raise DataError(f"{table.name} has no judgments.\n{_FIX}")
    return qrels


def _judgments(table: Table) -> Iterator[tuple[int, str, str, float]]:
    places = _named_places(table.columns, table.name)
    if places is None and table.named and not table.plain:
        raise DataError(f"{table.name} has no columns named query-id and corpus-id.\n{_FIX}")
    width = len(table.columns) if places else 0
    for line, cells in table.records:
        if isinstance(cells, Problem) and cells is not BLANK:
            raise DataError(f"{table.name}, line {line}: {cells}.\n{_FIX}")
        fields = [] if cells is BLANK else _fields(cells)
        if not any(fields):
            continue
        if places is None:
            width = len(fields)
            if places := _named_places(fields, table.name):
                continue
            places = _BY_WIDTH.get(width)
        if places is None or len(fields) != width or not (fields[places[0]] and fields[places[1]]):
            raise DataError(f"{table.name}, line {line}: {excerpt(' '.join(fields))} is no judgment.\n{_FIX}")
        grade = 1.0 if places[2] is None else as_number(fields[places[2]])
        if grade is None:
            raise DataError(f"{table.name}, line {line}: the grade is not a number.\n{_FIX}")
        yield line, fields[places[0]], fields[places[1]], grade


def _fields(cells: Sequence[Any]) -> list[str]:
    texts = [as_text(cell).strip() for cell in cells]
    return texts[0].split() if len(texts) == 1 else texts


def _named_places(header: Sequence[str], file: str) -> _Places | None:
    keys = [names.folded(name) for name in header]
    query, passage, grade = (
        next((index for index, key in enumerate(keys) if key in known), None)
        for known in (_QUERY, _PASSAGE, _GRADE)
    )
    if query is None or passage is None:
        return None
    if grade is None and len(header) > 2:  # or a passage that was judged irrelevant would count as relevant
        raise DataError(f"{file}: none of {listed(header)} is known as the grade.\nName that column `score`.")
    return query, passage, grade
