"""What labelling tools share: tasks that several people may answer, and the majority of their answers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from glotfit.data.formats.table import Occurrences, Problem, Record, Table, as_number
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
    with_options: Collection[str] = ()  # Questions that are known to be answered by a choice.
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
    kinds = _question_kinds(tasks)
    data_columns = [name for name in table.columns if name not in kinds]
    columns = [*data_columns, *kinds]
    check_width(table.name, len(columns))
    shown = [name for name in data_columns if name != "id" and not is_bookkeeping(name)]
    roles = _roles(kinds, has_text=any(_holds_text(name, tasks) for name in shown))
    return Table(
        table.name,
        f"{tool}, {table.format}",
        columns,
        _records(table, tasks, columns, kinds),
        findings=table.findings,
        roles={role: [columns.index(question)] for role, question in roles.items()},
        class_names={columns.index(table.columns[at]): names for at, names in table.class_names.items()},
        bookkeeping={index for index, name in enumerate(data_columns) if is_bookkeeping(name)},
        blank_answer="none",
    )


def _question_kinds(tasks: Sequence[Task]) -> dict[str, _Kind]:
    """The kind of each question, in the order of their names."""
    answers: dict[str, list[Any]] = defaultdict(list)
    for task in tasks:
        for question in {question for annotation in task.annotations for question in annotation}:
            if given := _given(task, question):
                answers[question] += _items(given[0])
    with_options = {question for task in tasks for question in task.with_options}
    return {question: _kind(answers[question], question in with_options) for question in sorted(answers)}


def _roles(kinds: dict[str, _Kind], has_text: bool) -> dict[str, str]:
    """The questions that settle a role. `has_text` says that the annotators were shown a text."""

    def questions(wanted: _Kind) -> list[str]:
        return [question for question, kind in kinds.items() if kind == wanted]

    roles = {}
    texts = questions("text") if has_text else []
    if len(texts) == 1:
        roles["target"] = texts[0]  # Such as a translation.
    # Spans are offered as the label only if there is nothing else, to be refused by name.
    labels = questions("class") or questions("structure") or texts
    if len(labels) == 1:
        roles["label"] = labels[0]
    return roles


def _given(task: Task, question: str) -> list[Any]:
    """The answers to a question, of those who gave one."""
    answers = [annotation.get(question) for annotation in task.annotations]
    return [answer for answer in answers if answer not in (None, "", [])]


def _items(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _holds_text(name: str, tasks: Sequence[Task]) -> bool:
    values = [value for task in tasks[:100] if isinstance(value := task.data.get(name), str)]
    return any(char.isalpha() for value in values for char in value)


def _kind(items: list[Any], has_options: bool) -> _Kind:
    if any(isinstance(item, dict | list) for item in items):
        return "structure"
    texts = [str(item) for item in items]
    if has_options or all(as_number(text) is not None for text in texts):
        return "class"
    distinct_share = len(set(texts)) / len(texts)
    are_phrases = sum(map(len, texts)) > 12 * len(texts) and distinct_share > 0.5
    return "text" if are_phrases or (len(texts) > 20 and distinct_share > 0.9) else "class"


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
            if kind == "class" and not given:
                row[question] = ""  # None is for a tie.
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
