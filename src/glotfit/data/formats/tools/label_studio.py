"""Label Studio: JSON with a record for each task, and JSON-MIN and CSV with one for each annotation."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from glotfit.data.formats.table import (
    WITH_ANSWERS,
    Expect,
    Problem,
    Record,
    Table,
    as_list,
    as_text,
    objects_in,
)
from glotfit.data.formats.tools.annotations import OPEN, Fields, Task, answered_table, as_inputs, tasks_of
from glotfit.errors import DataError

_TOOL = "Label Studio"
_CANCELLED = Problem("the task was cancelled or skipped by its annotators", "Annotate it to use it.")
_CHOICES = ('{"choices"', "{'choices'")
_FLAT_BOOKKEEPING = frozenset(
    {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "history"}
)


def is_label_studio(table: Table) -> bool:
    return _is_full(table) or _is_flat(table) or _is_stored(table) or bool(_choice_columns(table))


def read_label_studio(table: Table, expect: Expect) -> Table:
    if _is_full(table):
        tasks = _full_tasks(table)
        is_bookkeeping = _is_outside_data
    elif _is_stored(table):
        tasks = _stored_tasks(table)
        is_bookkeeping = _is_outside_data
    elif _is_flat(table):
        tasks = _flat_tasks(table)
        is_bookkeeping = _is_flat_bookkeeping
    else:
        return _with_choices_as_lists(table)
    if expect not in WITH_ANSWERS:
        return as_inputs(table, _TOOL, is_bookkeeping)
    answered = list(tasks)
    if expect == "tagged":
        _refuse_spans_in_nodes(table, answered)
    return answered_table(table, _TOOL, answered, is_bookkeeping)


def _refuse_spans_in_nodes(table: Table, tasks: list[Task]) -> None:
    """Their offsets count within a node of a page as a browser shows it, unless there are others too."""
    regions = [
        (task.line, region)
        for task in tasks
        for annotation in task.annotations
        for answer in annotation.values()
        for region in objects_in(answer)
        if "start" in region
    ]
    if regions and all("startOffset" in region for _, region in regions):
        line, region = regions[0]
        where = "paragraphs" if "paragraphlabels" in region else "HTML"
        raise DataError(
            f"{table.name}, line {line}: the spans were marked on {where}, so their offsets do not count the "
            "characters of a text.\nLabel plain text with <Text> and <Labels>. Or save each text without "
            'its markup, beside the spans\' own words, as in {"text": …, "spans": {"PER": ["Mira"]}}.'
        )


def _is_full(table: Table) -> bool:
    cells = table.values("annotations") + table.values("completions")
    annotations = [annotation for cell in cells for annotation in objects_in(cell)]
    has_data = any(name.startswith("data.") for name in table.columns)
    return has_data and bool(cells) and (not annotations or any("result" in each for each in annotations))


def _is_flat(table: Table) -> bool:
    columns = {name.partition(".")[0] for name in table.columns}
    has_times = "lead_time" in columns or "created_at" in columns
    return has_times and {"id", "annotator", "annotation_id"} <= columns


def _is_stored(table: Table) -> bool:
    """A target storage gets a file for each annotation, with the task inside it."""
    return "result" in table.columns and any(name.startswith("task.data.") for name in table.columns)


def _choice_columns(table: Table) -> list[str]:
    """Those with several choices in some cells, which are all that shows of an export that was cut down."""
    nested = [name.removesuffix(".choices") for name in table.columns if name.endswith(".choices")]
    written = [
        name
        for name in table.columns
        if any(isinstance(cell, str) and cell.startswith(_CHOICES) for cell in table.values(name))
    ]
    return written + [name for name in nested if name in table.columns]


def _with_choices_as_lists(table: Table) -> Table:
    questions = _choice_columns(table)
    columns = [name for name in table.columns if name not in [f"{each}.choices" for each in questions]]

    def records() -> Iterator[Record]:
        for task in tasks_of(table):
            for question in questions:
                task.data[question] = task.data.get(f"{question}.choices") or _choices(
                    task.data.get(question)
                )
            yield task.line, task.problem or [task.data[name] for name in columns]

    kind = f"{_TOOL}, {table.format}"
    return Table(
        table.name, kind, columns, records(), table.named, findings=table.findings, blank_answer="doubtful"
    )


def _choices(cell: Any) -> Any:
    """A cell as a list. One that is empty or cannot be parsed stays as it is."""
    if isinstance(cell, str) and cell.startswith(_CHOICES):
        for parse in (json.loads, ast.literal_eval):  # pandas saves an object as Python prints it.
            with suppress(ValueError, SyntaxError, TypeError, KeyError, MemoryError, RecursionError):
                return parse(cell)["choices"]
        return cell
    return [cell] if as_text(cell).strip() else cell


def _is_outside_data(column: str) -> bool:
    return column != "id" and not column.startswith(("data.", "task.data."))


def _is_flat_bookkeeping(column: str) -> bool:
    # A nested answer is read into the column of its question.
    return column.partition(".")[0] in _FLAT_BOOKKEEPING or column.endswith((".choices", ".text"))


def _full_tasks(table: Table) -> Iterator[Task]:
    for task in tasks_of(table):
        annotations = objects_in(task.data.pop("annotations", None) or task.data.pop("completions", None))
        yield _annotated(task, annotations)


def _stored_tasks(table: Table) -> Iterator[Task]:
    for task in tasks_of(table):
        yield _annotated(task, [task.data])


def _annotated(task: Task, annotations: list[Fields]) -> Task:
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    # An annotation that a reviewer marked as ground truth settles the task.
    reviewed = [each for each in done if each.get("ground_truth")]
    task.annotations = [_answers(each) for each in reviewed or done]
    results = [result for each in done for result in objects_in(each.get("result"))]
    task.with_options = [_question(each) for each in results if each.get("type") in ("choices", "taxonomy")]
    if not done and not task.problem:
        task.problem = _CANCELLED if annotations or task.data.get("cancelled_annotations") else OPEN
    return task


def _answers(annotation: Fields) -> Fields:
    """The results by the name of their control, such as `<Choices name="sentiment">`."""
    answers: Fields = defaultdict(list)
    for result in objects_in(annotation.get("result")):
        if isinstance(result.get("value"), dict):  # A relation between regions has none.
            answers[_question(result)] += _values(result["value"])
    return answers


def _question(result: Fields) -> str:
    return as_text(result.get("from_name")) or "label"


def _values(value: Fields) -> list[Any]:
    if "start" not in value:
        if "taxonomy" in value:
            return [" > ".join(map(as_text, as_list(path))) for path in as_list(value["taxonomy"])]
        for key in ("choices", "text", "rating", "number"):
            if key in value:
                return value[key] if isinstance(value[key], list) else [value[key]]
    return [value]  # A span, or another region.


def _flat_tasks(table: Table) -> Iterator[Task]:
    """These exports do not mark the questions. But an open task has nothing but data."""
    rows = list(tasks_of(table))
    open_tasks = [row.data for row in rows if not as_text(row.data.get("annotation_id"))]
    data_columns = {"id"} | {column for data in open_tasks for column in data if as_text(data[column])}
    data_columns.update(_data_by_position(table.columns))
    tasks: dict[Any, Task] = {}
    for row in rows:
        task = tasks.setdefault(as_text(row.data.get("id")) or row.line, row)
        if as_text(row.data.get("annotation_id")):
            task.annotations.append(_flat_answers(row.data, data_columns))
    for task in tasks.values():
        if not task.annotations and not task.problem:
            task.problem = OPEN
        yield task


def _data_by_position(columns: list[str]) -> list[str]:
    """JSON-MIN has the data, then `id`, the answers and `annotator`, unless its keys have been sorted."""
    if "annotator" not in columns or "id" not in columns:
        return []
    id_at = columns.index("id")
    annotator_at = columns.index("annotator")
    answers = columns[id_at + 1 : annotator_at]
    is_as_exported = columns[annotator_at + 1 : annotator_at + 3] == ["annotation_id", "created_at"]
    return columns[:id_at] if answers and is_as_exported else []


def _flat_answers(row: Fields, data_columns: set[str]) -> Fields:
    answers = {}
    for column, cell in row.items():
        if column in data_columns or column.partition(".")[0] in _FLAT_BOOKKEEPING or cell in (None, ""):
            continue
        # One choice is written as its text, and several as {"choices": [...]}, which CSV holds as JSON.
        if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        regions = objects_in(cell if isinstance(cell, list) else [cell])
        question = column.removesuffix(".choices").removesuffix(".text")
        answers[question] = [value for region in regions for value in _values(region)] if regions else cell
    return answers
