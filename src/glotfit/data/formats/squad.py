"""SQuAD's layout of articles, passages and questions. A record's line is the number of its article."""

from collections.abc import Iterator

from glotfit.data.findings import finding_at
from glotfit.data.formats.table import WITH_ANSWERS, Expect, Problem, Record, Table, objects_in

_UNANSWERABLE = Problem("the passage does not answer the question", "Such questions make no pair.")


def is_squad(table: Table) -> bool:
    return any(
        {"context", "qas"} <= each.keys() for cell in table.values("paragraphs") for each in objects_in(cell)
    )


def read_squad(table: Table, expect: Expect) -> Table:
    """A row for each question with its passage. As running text or as a corpus, each passage once."""
    kind = f"SQuAD, {table.format}"
    if expect in ("documents", "passages"):
        message = "only the passages are read, not the questions."
        columns = ["context"]
        roles = {"text": [0]}
        if expect == "passages":
            columns.append("id")
            roles["id"] = [1]
    else:
        message = "each question is paired with its passage. To use its first answer, give --target answer."
        columns = ["question", "context", "id", "answer", "title"]
        # The questions about one passage stay on one side of a split.
        roles = {"source": [0], "text": [0], "target": [1], "id": [2], "group": [1]}
    if expect in (*WITH_ANSWERS, "documents", "passages"):
        table.findings.append(finding_at("note", table.name, [], message, quotes=()))
    return Table(
        table.name,
        kind,
        columns,
        _records(table, expect),
        findings=table.findings,
        roles=roles,
        bookkeeping=set(range(3, len(columns))),
    )


def _records(table: Table, expect: Expect) -> Iterator[Record]:
    for line, cells in table.records:
        if isinstance(cells, Problem):
            yield line, cells
            continue
        article = dict(zip(table.columns, cells, strict=True))
        for number, passage in enumerate(objects_in(article["paragraphs"]), 1):
            context = passage.get("context")
            if expect == "documents":
                yield line, (context,)
                continue
            if expect == "passages":
                yield line, (context, f"{line}-{number}")
                continue
            for each in objects_in(passage.get("qas")):
                answer = next((found.get("text") for found in objects_in(each.get("answers"))), None)
                if each.get("is_impossible") and expect in WITH_ANSWERS:
                    yield line, _UNANSWERABLE
                else:
                    yield line, (each.get("question"), context, each.get("id"), answer, article.get("title"))
