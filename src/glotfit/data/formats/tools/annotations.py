"""What labelling tools share: tasks that several people may answer, and the majority of their answers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from glotfit.data.formats.table import Occurrences, Problem, Record, Table
from glotfit.data.limits import check_width

OPEN = Problem("the task is open: nobody has annotated it", "Finish it, or leave it for predict.")
_TIED = Problem("the annotators disagree, and no answer has a majority", "Add an annotation that settles it.")

Fields = dict[str, Any]
_Kind = Literal["class", "text", "structure"]


@dataclass
class Task:
    line: int
    data: Fields  # What the annotators saw, and the tool's bookkeeping, by column.
    annotations: list[Fields] = field(default_factory=list)  # Each person's answers, by question.
    problem: Problem | None = None
    is_disputed: bool = False  # Set by a reader that has counted the votes itself.


def tasks_of(table: Table) -> Iterator[Task]:
    """Each record as a task that has no annotations yet."""
    for line, cells in table.records:
        if isinstance(cells, Problem):
            yield Task(line, {}, problem=cells)
        else:
            yield Task(line, dict(zip(table.columns, cells, strict=True)))


def as_inputs(table: Table, tool: str, is_bookkeeping: Callable[[str], bool]) -> Table:
    """The table with all its rows, for uses that need no answers."""
    table.format = f"{tool}, {table.format}"
    table.bookkeeping = {index for index, name in enumerate(table.columns) if is_bookkeeping(name)}
    return table


def answered_table(
    table: Table, tool: str, tasks: Sequence[Task], is_bookkeeping: Callable[[str], bool]
) -> Table:
    """A row for each task, with a column for each question that holds the majority's answer."""
    answers: dict[str, list[Any]] = defaultdict(list)
    for task in tasks:
        for question in {question for annotation in task.annotations for question in annotation}:
            if given := _given(task, question):
                answers[question].append(given[0])
    kinds = {question: _kind(answers[question]) for question in sorted(answers)}
    columns = [*(name for name in table.columns if name not in kinds), *kinds]
    check_width(table.name, len(columns))

    # The label is the one question with classes. Spans are offered only if there is nothing else.
    by_kind = {
        kind: [columns.index(q) for q in kinds if kinds[q] == kind] for kind in ("class", "text", "structure")
    }
    labels = by_kind["class"] or by_kind["structure"]
    roles = {"label": labels} if len(labels) == 1 else {}
    # A written answer is the target, such as the translation, of a text that was shown.
    shown = [name for name in columns if name not in kinds and not is_bookkeeping(name)]
    if len(by_kind["text"]) == 1 and any(_holds_text(name, tasks) for name in shown):
        roles["target"] = by_kind["text"]
    return Table(
        table.name,
        f"{tool}, {table.format}",
        columns,
        _records(table, tasks, columns, kinds),
        findings=table.findings,
        roles=roles,
        class_names={
            columns.index(table.columns[index]): names for index, names in table.class_names.items()
        },
        bookkeeping={
            index for index, name in enumerate(columns) if name not in kinds and is_bookkeeping(name)
        },
        choices=table.choices,
    )


def _given(task: Task, question: str) -> list[Any]:
    """The answers to a question, of those who gave one."""
    answers = [annotation.get(question) for annotation in task.annotations]
    return [answer for answer in answers if answer not in (None, "", [])]


def _items(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _holds_text(name: str, tasks: Sequence[Task]) -> bool:
    values = [value for task in tasks[:100] if isinstance(value := task.data.get(name), str)]
    return any(not value.isdigit() for value in values)


def _kind(answers: list[Any]) -> _Kind:
    items = [item for answer in answers for item in _items(answer)]
    if any(isinstance(item, dict | list) for item in items):
        return "structure"
    texts = [str(item) for item in items]
    are_phrases = sum(map(len, texts)) > 12 * len(texts)
    return "text" if are_phrases and len(set(texts)) > len(texts) / 2 else "class"


def _records(
    table: Table, tasks: Sequence[Task], columns: list[str], kinds: dict[str, _Kind]
) -> Iterator[Record]:
    disputed = Occurrences(
        "task", "on which the annotators disagree. The majority's answer is used.", "warning"
    )
    for task in tasks:
        if task.problem:
            yield task.line, task.problem
            continue
        row = dict(task.data)
        votes = []
        for question, kind in kinds.items():
            given = _given(task, question)
            row[question] = _all_texts(given) if kind == "text" else _majority(given)
            if kind != "text" and given:
                votes.append((row[question], len(set(map(_ballot, given)))))
        if votes and all(winner is None for winner, _ in votes):
            yield task.line, _TIED
            continue
        if task.is_disputed or any(different > 1 for _, different in votes):
            disputed.add(task.line)
        yield task.line, [row.get(column) for column in columns]
    table.findings += disputed.findings(table.name)


def _ballot(answer: Any) -> tuple[str, ...]:
    """An answer in a form that is equal whatever the order of its labels."""
    return tuple(sorted(map(str, _items(answer))))


def _majority(answers: list[Any]) -> Any:
    """The most frequent answer, else the labels that most people gave, else None."""
    ballots = [_ballot(answer) for answer in answers]
    top = Counter(ballots).most_common(2)
    if len(top) == 1 or (top and top[0][1] > top[1][1]):
        return answers[ballots.index(top[0][0])]
    items = {str(item): item for answer in answers for item in _items(answer)}
    counts = Counter(label for ballot in ballots for label in set(ballot))
    return [item for label, item in items.items() if 2 * counts[label] > len(answers)] or None


def _all_texts(answers: list[Any]) -> Any:
    """Written answers are not voted on: each is a reference."""
    texts = list({str(text): text for answer in answers for text in _items(answer)}.values())
    if len(texts) > 1:
        return texts
    return texts[0] if texts else None
