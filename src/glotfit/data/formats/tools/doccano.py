"""doccano: a list of labels for each text, or in its early versions each user's annotations."""

from collections import defaultdict
from collections.abc import Iterator

from glotfit.data.formats.table import Expect, Table, objects_in
from glotfit.data.formats.tools.annotations import OPEN, Task, answered_table, as_inputs, tasks_of

_TOOL = "doccano"
_BOOKKEEPING = ("Comments", "annotations", "annotation_approver", "relations", "entities")
_ANSWERS = ("label", "cats", "entities")


def is_doccano(table: Table) -> bool:
    columns = set(table.columns)
    if "id" not in columns or columns.isdisjoint({"text", "data"}):
        return False
    if "annotations" in columns:
        annotations = [each for cell in table.values("annotations") for each in objects_in(cell)]
        return any({"label", "user"} <= each.keys() for each in annotations)
    has_lists = any(isinstance(cell, list) for name in _ANSWERS for cell in table.values(name))
    return not columns.isdisjoint(_ANSWERS) and ("Comments" in columns or ("data" in columns and has_lists))


def read_doccano(table: Table, expect: Expect) -> Table:
    # In CSV the labels are joined by #, and are split as in any other table.
    has_lists = any(
        isinstance(cell, list) for name in (*_ANSWERS, "annotations") for cell in table.values(name)
    )
    if expect != "table" or not has_lists:
        return as_inputs(table, _TOOL, _BOOKKEEPING.__contains__)
    return answered_table(table, _TOOL, list(_tasks(table)), _BOOKKEEPING.__contains__)


def _tasks(table: Table) -> Iterator[Task]:
    """An empty list may mean that no label applies, so --empty-labels decides on it."""
    question = next((name for name in _ANSWERS if name in table.columns), "label")
    for task in tasks_of(table):
        if "annotations" in task.data:
            by_user = defaultdict(list)
            for each in objects_in(task.data["annotations"]):
                by_user[str(each.get("user"))].append(each if "start_offset" in each else each.get("label"))
            task.annotations = [{question: labels} for labels in by_user.values()]
            task.problem = None if by_user else OPEN
        else:
            task.annotations = [{question: task.data.get(question)}]
        yield task
