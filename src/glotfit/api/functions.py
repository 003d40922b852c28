"""The Python function of a command, with the keywords that `help()` and `inspect.signature` show."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from pydantic.fields import FieldInfo

from glotfit.api.declaration import Caller, Command
from glotfit.config.base import field_choices, field_help_with_default
from glotfit.tasks import TASKS, task_spec

Function = TypeVar("Function", bound=Callable[..., Any])
# A keyword's declarations, by the task that has each. One that does not depend on the task is under "".
Keywords = Mapping[str, Mapping[str, FieldInfo]]


def python_function(command: Command) -> Callable[..., Any]:
    """`glotfit.NAME` for a command."""
    parameters = [
        parameter.replace(annotation=get_args(parameter.annotation)[0]) for parameter, _ in command.arguments
    ]
    parameters.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    signature = inspect.signature(command.function).replace(parameters=parameters)

    def function(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        options = bound.arguments.pop("options")
        return command.run(bound.arguments | options, Caller())

    # With these, pickle finds the function, so that it can be sent to another process.
    function.__module__ = "glotfit"
    function.__name__ = function.__qualname__ = command.name
    function.__doc__ = _docstring(command)
    function.__signature__ = signature  # type: ignore[attr-defined]
    keywords = _task_keywords() if command.takes_task_settings else _as_keywords(command.options.offered())
    return _add_keywords(function, keywords)


def with_keywords(fields: Mapping[str, FieldInfo]) -> Callable[[Function], Function]:
    """A decorator for a function that is no command, and whose `**options` are these settings."""
    return lambda function: _add_keywords(function, _as_keywords(fields))


def _docstring(command: Command) -> str:
    """The command's own, with what its arguments are."""
    lines = [inspect.getdoc(command.function) or "", "", "Args:"]
    for parameter, argument in command.arguments:
        lines.append(f"    {parameter.name}: {argument.python_help or argument.help}")
    return "\n".join(lines)


def _as_keywords(fields: Mapping[str, FieldInfo]) -> Keywords:
    return {name: {"": field} for name, field in fields.items()}


def _task_keywords() -> Keywords:
    keywords: dict[str, dict[str, FieldInfo]] = defaultdict(dict)
    for task in TASKS:
        for name, field in task_spec(task).settings.offered().items():
            keywords[name][task] = field
    return keywords


def _add_keywords(function: Function, keywords: Keywords) -> Function:
    """Add the keywords to the docstring and the signature of a function that ends in `**options`.

    A parameter of the same name stands for its keyword.
    """
    if not keywords:
        return function
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    keywords = {name: fields for name, fields in keywords.items() if name not in signature.parameters}
    lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
    for name, fields in keywords.items():
        lines.append(f"    {name}: {_keyword_help(fields)}")
        is_required = all(field.is_required() for field in fields.values())
        default = inspect.Parameter.empty if is_required else None
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    function.__doc__ = "\n".join(lines)
    function.__signature__ = signature.replace(parameters=[*parameters, rest])  # type: ignore[attr-defined]
    function.keywords = keywords  # type: ignore[attr-defined]  # for the stubs that docs/keywords.py writes
    return function


def _keyword_help(fields: Mapping[str, FieldInfo]) -> str:
    """A description that holds for only some tasks begins with their names."""
    tasks_by_text = defaultdict(list)
    for task, field in fields.items():
        tasks_by_text[_field_help(field)].append(task)
    return " ".join(
        text if tasks in ([""], list(TASKS)) else f"[{', '.join(tasks)}] {text}"
        for text, tasks in tasks_by_text.items()
    )


def _field_help(field: FieldInfo) -> str:
    text = field_help_with_default(field)
    choices = field_choices(field)
    if all(choice in text for choice in choices):
        return text
    return f"{'|'.join(choices)}: {text}"
