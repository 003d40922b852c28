"""Prodigy's `db-out`: each record is one verdict, and only what was accepted is true."""

from collections import Counter
from typing import Any

from glotfit.data.findings import finding_at
from glotfit.data.formats.table import WITH_ANSWERS, Expect, Problem, Table, as_list, as_text, objects_in
from glotfit.data.formats.tools.annotations import OPEN, Fields, Task, answered_table, as_inputs, tasks_of
from glotfit.terminal import excerpt

_TOOL = "Prodigy"
_VERDICTS = frozenset({"accept", "reject", "ignore"})
_BOOKKEEPING = frozenset(
    {"answer", "accept", "options", "config", "tokens", "meta", "score", "priority", "flagged", "spans"}
)
_REJECTED = Problem("the annotator rejected it", "A rejected label says only what the text is not.")
_IGNORED = Problem("the annotator ignored it", "Annotate it to use it.")


def is_prodigy(table: Table) -> bool:
    verdicts = list(map(_verdict, table.values("answer")))
    if sum(verdict in _VERDICTS for verdict in verdicts) <= len(verdicts) / 2:
        return False
    # Without its hashes, a table with nothing else to learn from has the verdict as its label.
    return not {"_input_hash", "_task_hash", "_view_id", "label", "accept", "spans"}.isdisjoint(table.columns)


def read_prodigy(table: Table, expect: Expect) -> Table:
    if expect not in WITH_ANSWERS:
        return as_inputs(table, _TOOL, _is_bookkeeping)
    by_input: dict[Any, list[Task]] = {}
    for record in tasks_of(table):
        record.data["answer"] = _verdict(record.data.get("answer"))
        input_hash = record.data.get("_input_hash")
        key = record.line if input_hash is None else (str(input_hash), str(record.data.get("text")))
        by_input.setdefault(key, []).append(record)
    records = [record for group in by_input.values() for record in group]
    question = _only_question(records)
    if question:
        quotes = [excerpt(question), excerpt(f"not {question}")]
        message = f"every verdict is about {quotes[0]}, so a rejected text has the label {quotes[1]}."
        table.findings.append(finding_at("note", table.name, [], message, quotes=quotes))
    tasks = [_task(group, question) for group in by_input.values()]
    answered = answered_table(table, _TOOL, tasks, _is_bookkeeping)
    if "text" in answered.columns and answered.values("text"):  # It is what the annotators were shown.
        answered.roles["text"] = [answered.columns.index("text")]
    return answered


def _verdict(answer: Any) -> str:
    return as_text(answer).strip().lower()


def _is_bookkeeping(column: str) -> bool:
    return column.startswith("_") or column.partition(".")[0] in _BOOKKEEPING


def _only_question(records: list[Task]) -> str | None:
    """The label, if all were asked about the same one: then a rejection is the other class."""
    labels = {as_text(record.data.get("label")) for record in records if not record.problem}
    is_rejected = any(record.data.get("answer") == "reject" for record in records)
    return labels.pop() or None if len(labels) == 1 and is_rejected else None


def _task(records: list[Task], only_question: str | None) -> Task:
    """One task from all the verdicts on one text."""
    task = records[0]
    task.with_options = ["label"]
    accepted = [record.data for record in records if record.data.get("answer") == "accept"]
    rejected = [record.data for record in records if record.data.get("answer") == "reject"]
    if only_question:
        task.annotations = [{"label": [only_question]} for _ in accepted]
        task.annotations += [{"label": [f"not {only_question}"]} for _ in rejected]
    elif any(record.get("accept") is not None for record in accepted):
        task.annotations = [{"label": _chosen(record)} for record in accepted]
    elif any(record.get("label") is not None for record in accepted):
        # A text is shown once for each label, and keeps those that most people accepted.
        balance = Counter(as_text(record.get("label")) for record in accepted)
        task.is_disputed = any(as_text(record.get("label")) in balance for record in rejected)
        balance.subtract(as_text(record.get("label")) for record in rejected)
        labels = [label for label, votes in balance.items() if votes > 0]
        task.annotations = [{"label": labels}] if labels else []
    elif _has_verdict_for_each_span([*accepted, *rejected]):
        spans = {_place(span): span for record in accepted for span in objects_in(record["spans"])}
        balance = Counter(_place(span) for record in accepted for span in objects_in(record["spans"]))
        refused = [_place(span) for record in rejected for span in objects_in(record["spans"])]
        task.is_disputed = not balance.keys().isdisjoint(refused)
        balance.subtract(refused)
        agreed = [span for place, span in spans.items() if balance[place] > 0]
        task.annotations = [{"label": agreed}] if agreed else []
    else:
        task.annotations = [{"label": record.get("spans")} for record in accepted]
    if not task.annotations and not task.problem:
        task.problem = _why_unanswered(records)
    return task


def _has_verdict_for_each_span(records: list[Fields]) -> bool:
    """As from `ner.teach`. In a manual recipe, each record is one person's spans for the whole text."""
    if any(len(objects_in(record.get("spans"))) != 1 for record in records):
        return False
    views = {as_text(record.get("_view_id")) for record in records} - {""}
    if views:
        return views <= {"ner", "spans"}
    return len({as_text(record.get("_session_id") or record.get("_annotator_id")) for record in records}) == 1


def _place(span: Fields) -> str:
    return str([span.get(key) for key in ("start", "end", "label")])


def _chosen(record: Fields) -> list[Any]:
    """The ids of the accepted options. An id that is only a number gives way to the option's text."""
    options = objects_in(record.get("options"))
    texts = {each["id"]: each.get("text", each["id"]) for each in options if isinstance(each.get("id"), int)}
    chosen = as_list(record.get("accept"))
    return [texts.get(each, each) if isinstance(each, int) else each for each in chosen]


def _why_unanswered(records: list[Task]) -> Problem:
    verdicts = [record.data.get("answer") for record in records]
    if "reject" in verdicts:
        return _REJECTED
    return _IGNORED if "ignore" in verdicts else OPEN
