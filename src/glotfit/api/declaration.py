"""How a command is declared.

A command is a function with the decorator `command`. The first line of its docstring is its summary in
`glotfit --help`. Its parameters are, in this order:

- its arguments, each annotated with an `Argument`. On the command line a keyword-only one is a flag;
- `options`, whose class in `config/` gives the other flags and keywords;
- `caller`, if it matters whether Python or the command line called.

`functions.py` makes the Python function of it, and `cli/flags.py` the subcommand.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from glotfit.config.base import Options
from glotfit.engine.tuning import may_import_torch
from glotfit.errors import SettingsError
from glotfit.terminal import excerpt

if TYPE_CHECKING:
    from rich.console import Console

# In place of a class of options. The settings of `train` can be validated only once the config file is
# read, since that may name the task, and each task has its own class.
TaskSettings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Argument:
    """What the type of a command's parameter leaves unsaid."""

    metavar: str
    help: str
    python_help: str = ""  # where `help` is true only of the command line
    is_path: bool = False
    many: bool = False  # whether the command line takes several words for it
    is_flag: bool = False  # on the command line, although Python takes it by position
    shell_default: str | None = None


@dataclass(frozen=True)
class Caller:
    """Who runs a command: a Python program, or the command line."""

    is_shell: bool = False
    wants_json: bool = False
    owns_process: bool = False  # whether the process is the command's alone, and so may be tuned for it

    @property
    def wants_tables(self) -> bool:
        """Whether to print a result that Python would only return."""
        return self.is_shell and not self.wants_json and is_main_process()

    @property
    def console(self) -> "Console":
        """For tables and summaries: standard output, unless that is the program's or is to hold JSON."""
        from glotfit.report.terminal.screen import plain_console

        if not self.is_shell or self.wants_json:
            return self.messages
        return plain_console(quiet=not is_main_process())

    @property
    def messages(self) -> "Console":
        """Standard error."""
        from glotfit.report.terminal.screen import plain_console

        return plain_console(stderr=True)


@dataclass(frozen=True)
class Command:
    function: Callable[..., Any]
    has_json: bool
    flags: Sequence[type[Options]]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").partition("\n")[0]

    @property
    def arguments(self) -> list[tuple[inspect.Parameter, Argument]]:
        own = (parameter for name, parameter in self._parameters.items() if name not in ("options", "caller"))
        return [(parameter, get_args(parameter.annotation)[1]) for parameter in own]

    @property
    def takes_task_settings(self) -> bool:
        return "options" in self._parameters and self._parameters["options"].annotation is TaskSettings

    @property
    def options(self) -> type[Options]:
        """The class of its options. That of a command without any, or with a task's, has no fields."""
        if self.takes_task_settings or "options" not in self._parameters:
            return Options
        return self._parameters["options"].annotation

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def run(self, values: Mapping[str, Any], caller: Caller) -> Any:
        """Validate the arguments and options that the user gave, which `values` has by name, and call it."""
        values = dict(values)
        positional = []
        keywords = {}
        for parameter, argument in self.arguments:
            value = values.pop(parameter.name, parameter.default)
            is_left_out = value is None and parameter.default is None
            if argument.is_path and not is_left_out:
                check_path(value, parameter.name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += value
            else:
                keywords[parameter.name] = value

        # What is left are options. A command that has none refuses any.
        options = values if self.takes_task_settings else self.options.from_user(values)
        if "options" in self._parameters:
            keywords["options"] = options
        if "caller" in self._parameters:
            keywords["caller"] = caller
        with may_import_torch():
            return self.function(*positional, **keywords)


def check_path(value: object, name: str) -> None:
    """Stop unless `value` is a path or a URL."""
    if not isinstance(value, str | os.PathLike):
        shown = "None" if value is None else f"the {type(value).__name__} {excerpt(value)}"
        raise SettingsError(f'`{name}` must be a path or a URL, such as "runs/first", and it is {shown}.')
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        raise SettingsError(f"`{name}` has a character that no path can have: {excerpt(value)}.") from None


def is_main_process() -> bool:
    """False in all but the first of the processes that a launcher such as torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def showing_progress() -> AbstractContextManager[object]:
    """Show the phases of the block that last more than a few seconds."""
    from glotfit.report.terminal.screen import Screen

    return Screen(quiet=not is_main_process()).watching()
