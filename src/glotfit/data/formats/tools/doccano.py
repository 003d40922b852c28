"""doccano: a list of labels for each text, or in its early versions each user's annotations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from glotfit.data.formats.table import WITH_ANSWERS, Expect, Table, as_text, objects_in
from glotfit.data.formats.tools.annotations import OPEN, Task, answered_table, as_inputs, tasks_of

_TOOL = "doccano"
_BOOKKEEPING = ("Comments", "annotations", "annotation_approver", "user", "relations", "entities")
_ANSWERS = ("label", "cats", "entities")


def is_doccano(table: Table) -> bool:
    columns = set(table.columns)
    if "id" not in columns or columns.isdisjoint({"text", "data"}):
        return False
    if _has_row_for_each_label(table):
        return True
    if "annotations" in columns:
        annotations = [each for cell in table.values("annotations") for each in objects_in(cell)]
        return any({"label", "user"} <= each.keys() for each in annotations)
    has_lists = any(isinstance(cell, list) for name in _ANSWERS for cell in table.values(name))
    return not columns.isdisjoint(_ANSWERS) and ("Comments" in columns or ("data" in columns and has_lists))


def _has_row_for_each_label(table: Table) -> bool:
    """As in the CSV of early versions."""
    return {"id", "text", "label", "user", "annotation_approver"} <= set(table.columns)


def read_doccano(table: Table, expect: Expect) -> Table:
    if expect in WITH_ANSWERS and _has_row_for_each_label(table):
        return answered_table(table, _TOOL, _tasks_from_rows(table), _BOOKKEEPING.__contains__)
    # In CSV the labels are joined by #, and are split as in any other table.
    has_lists = any(
        isinstance(cell, list) for name in (*_ANSWERS, "annotations") for cell in table.values(name)
    )
    if expect not in WITH_ANSWERS or not has_lists:
        return as_inputs(table, _TOOL, _BOOKKEEPING.__contains__)
    answered = answered_table(table, _TOOL, list(_tasks(table)), _BOOKKEEPING.__contains__)
    answered.blank_answer = "doubtful"
    question = _question(table)
    if question in answered.columns:  # Even if it is empty, as for a member who only manages the project.
        answered.roles.setdefault("label", [answered.columns.index(question)])
    return answered


def is_export(table: Table) -> bool:
    """Whether the table is one that `read_doccano` gave."""
    return table.format.startswith(f"{_TOOL}, ")


def sample_keys(table: Table) -> set[Any]:
    """What identifies each of a file's first texts."""
    return {_key(Task(0, dict(zip(table.columns, cells, strict=True)))) for cells in table.sample}


def merge_annotators(name: str, tables: Sequence[Table]) -> Table:
    """One table from each annotator's, with the majority's labels. Lines are those of the first file."""
    first = tables[0]
    question = _question(first)
    tasks: dict[Any, Task] = {}
    for table in tables:
        for row in tasks_of(table):
            task = tasks.setdefault(_key(row), row)
            task.annotations.append({question: row.data.get(question)})
    kind = first.format.removeprefix(f"{_TOOL}, ") + ", a file for each annotator"
    findings = [finding for table in tables for finding in table.findings]
    merged = Table(name, kind, first.columns, iter(()), findings=findings)
    answered = answered_table(merged, _TOOL, list(tasks.values()), _BOOKKEEPING.__contains__)
    answered.blank_answer = "doubtful"
    return answered


def _question(table: Table) -> str:
    return next((name for name in _ANSWERS if name in table.columns), "label")


def _tasks_from_rows(table: Table) -> list[Task]:
    tasks: dict[Any, Task] = {}
    labels: dict[Any, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))  # By task and user.
    for row in tasks_of(table):
        key = _key(row)
        tasks.setdefault(key, row)
        labels[key][as_text(row.data.get("user"))].append(row.data.get("label"))
    for key, task in tasks.items():
        task.annotations = [{"label": given} for given in labels[key].values()]
    return list(tasks.values())


def _key(task: Task) -> Any:
    """What is the same in all the rows about one text."""
    if task.problem:
        return id(task)
    return as_text(task.data.get("id")), as_text(task.data.get("text", task.data.get("data")))


def _tasks(table: Table) -> Iterator[Task]:
    """An empty list may mean that no label applies, so --empty-labels decides on it."""
    question = _question(table)
    for task in tasks_of(table):
        if "annotations" in task.data:
            by_user = defaultdict(list)
            for each in objects_in(task.data["annotations"]):
                by_user[str(each.get("user"))].append(each if "start_offset" in each else each.get("label"))
            task.annotations = [{question: labels} for labels in by_user.values()]
            task.problem = None if by_user else OPEN
        else:
            task.annotations = [{question: task.data.pop(question, None)}]
        yield task
