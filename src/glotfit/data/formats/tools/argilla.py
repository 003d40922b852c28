"""Argilla's records, nested or flat, in JSON, Parquet or CSV. A model's suggestions are never labels."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from glotfit.data.formats.table import WITH_ANSWERS, Expect, Problem, Table, as_list, objects_in, written_list
from glotfit.data.formats.tools.annotations import OPEN, Fields, Task, answered_table, as_inputs, tasks_of

_TOOL = "Argilla"
_DISCARDED = Problem("the record was discarded by its annotators", "Submit a response to use it.")
_PENDING = Problem(
    "the record is pending, so its responses may be drafts",
    "Submit them, or set the config key pending_records to use them.",
)
_BOOKKEEPING = re.compile(
    r"(responses|suggestions|vectors|metadata|metrics|inputs)(\..*)?|.*[.-](responses|suggestion)([.-].*)?"
    r"|status|_server_id|inserted_at|updated_at|external_id|event_timestamp|explanation|multi_label"
    r"|prediction(_agent)?|annotation_agent|.*\.(user_id|value|status)"
)


def is_argilla(table: Table) -> bool:
    return bool(_questions(table)) or {"annotation", "annotation_agent", "status"} <= set(table.columns)


def read_argilla(table: Table, expect: Expect, pending_records: bool = False) -> Table:
    questions = _questions(table)

    def is_bookkeeping(column: str) -> bool:
        if column.startswith("inputs.") and not table.values("text"):
            return False
        return column in questions.values() or _BOOKKEEPING.fullmatch(column) is not None

    if expect not in WITH_ANSWERS:
        return as_inputs(table, _TOOL, is_bookkeeping)
    return answered_table(table, _TOOL, list(_tasks(table, questions, pending_records)), is_bookkeeping)


def _questions(table: Table) -> dict[str, str]:
    """The column that holds the responses to each question."""
    questions = {}
    columns = set(table.columns)
    for column in table.columns:
        cells = [_listed(cell) for cell in table.values(column) if cell != ""]
        if not all(isinstance(cell, list) for cell in cells):
            continue
        # Flat exports have a list of values beside a list of their users.
        stem, _, last = column.rpartition(".")
        is_flat = last == "responses" and f"{column}.users" in columns
        is_flat_version_1 = last == "value" and {f"{stem}.user_id", f"{stem}.status"} <= columns
        if is_flat or is_flat_version_1:
            questions[stem] = column
        elif column == "responses":  # Version 1's records have all of one user's answers together.
            responses = (each for cell in cells for each in objects_in(cell))
            questions |= {question: column for each in responses for question in _values_of(each)}
        elif stem == "responses" or "external_id" in columns:
            responses = (each for cell in cells for each in objects_in(cell))
            if any({"user_id", "value"} <= each.keys() for each in responses):
                questions[column.removeprefix("responses.")] = column
    return questions


def _tasks(table: Table, questions: dict[str, str], pending_records: bool) -> Iterator[Task]:
    for task in tasks_of(table):
        statuses = {str(task.data.get("status")).lower()}
        # Argilla 2's JSON gives responses no status. Only the record's shows that they were submitted.
        unstated = "pending" if "pending" in statuses and not pending_records else "submitted"
        has_draft = False
        for question, column in questions.items():
            for value, status in _responses(task.data, column, question):
                has_draft |= status is None and value is not None
                statuses.add(str(status))
                if (status or unstated) == "submitted" and value is not None:
                    task.annotations.append({question: value})
        # Version 1 has a single annotation, and the status belongs to the record.
        if not questions and task.data.get("annotation") is not None and "discarded" not in statuses:
            task.annotations.append({"annotation": task.data["annotation"]})
        if not task.annotations and not task.problem:
            task.problem = _DISCARDED if "discarded" in statuses else OPEN
            if has_draft:
                task.problem = _PENDING
        yield task


def _responses(record: Fields, column: str, question: str) -> Iterator[tuple[Any, Any]]:
    """Each answer, and whether it is submitted, a draft or discarded."""
    values = as_list(_listed(record.get(column)))
    if column.endswith((".responses", ".value")):
        statuses = record.get(f"{column.removesuffix('.value')}.status")
        return zip_longest(values, as_list(_listed(statuses)))
    if column == "responses":
        return ((_values_of(each).get(question), each.get("status")) for each in objects_in(values))
    return ((each.get("value"), each.get("status")) for each in objects_in(values))


def _values_of(response: Fields) -> Fields:
    """The answers by question in `{"user_id": …, "values": {"topic": {"value": …}}}`."""
    values = response.get("values")
    if not isinstance(values, dict) or "user_id" not in response:
        return {}
    return {question: each.get("value") for question, each in values.items() if isinstance(each, dict)}


def _listed(cell: Any) -> Any:
    """A CSV holds each list as Python or numpy prints it."""
    if isinstance(cell, str) and (items := written_list(cell)) is not None:
        return items
    return cell
