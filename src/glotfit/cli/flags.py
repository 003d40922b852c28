"""A command's arguments and flags, from its declaration. Values stay strings until pydantic checks them."""

import argparse
import difflib
import inspect
from typing import Any, NoReturn, get_origin

from pydantic.fields import FieldInfo

from glotfit.api.declaration import Argument, Command
from glotfit.config.base import (
    ConfigOnly,
    IsData,
    Options,
    field_choices,
    field_help,
    field_help_with_default,
    field_types,
)
from glotfit.config.commands import ModelOptions
from glotfit.config.data import DataOptions
from glotfit.config.train import BackendOptions, CorpusOptions, TrainSettings
from glotfit.errors import SettingsError
from glotfit.tasks import TASKS, task_spec

_HIDE = "\0"  # no argument can hold it
_TASK_GROUP = "options of the task"
_TRAINING_GROUP = "training"
# A flag stands in the first of these groups that has it.
_GROUPS: dict[type[Options], str] = {
    ModelOptions: "a model that glotfit did not train",
    DataOptions: "reading the data",
    BackendOptions: "devices and processes",
    CorpusOptions: "splits and model",
    TrainSettings: _TRAINING_GROUP,
}


class Parser(argparse.ArgumentParser):
    """Raises our own errors, and gives only the values that the user typed."""

    def __init__(self, command: Command, task: str | None = None) -> None:
        """A command that takes a task's settings has those of `task`, or else of all the tasks."""
        # Without abbreviations, a new flag can never change what an old command means.
        super().__init__(
            f"glotfit {command.name}",
            description=command.summary,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        for parameter, argument in command.arguments:
            self._add_parameter(parameter, argument)
        if command.has_json:
            self.add_argument("--json", action="store_true", help="print one JSON object")
        if command.takes_task_settings:
            self.usage = "%(prog)s TASK DATA... [options]"
        arguments = {parameter.name for parameter, _ in command.arguments}
        fields = _fields(command, task)
        self._add_options({name: field for name, field in fields.items() if name not in arguments})

    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self, arguments: list[str]) -> dict[str, Any]:
        """The values that were given."""
        # `-@en` is standard input with a language, which argparse would take for a flag.
        hidden = [_HIDE + argument if argument.startswith("-@") else argument for argument in arguments]
        parsed, unknown = self.parse_known_intermixed_args(hidden)
        if unknown:
            self._refuse(_shown(unknown[0]))
        values = {}
        for name, value in vars(parsed).items():
            if value in ([], argparse.SUPPRESS):
                continue
            if isinstance(value, list):
                value = [_shown(item) for item in value]
            elif isinstance(value, str):
                value = _shown(value)
            values[name] = value
        return values

    def _refuse(self, argument: str) -> NoReturn:
        flags = self._option_string_actions  # argparse has no public list of them
        if near := difflib.get_close_matches(argument.partition("=")[0], flags, n=1):
            self.error(f"{argument} is not an option here; did you mean {near[0]}")
        self.error(f"{argument} is not an option here")

    def _add_parameter(self, parameter: inspect.Parameter, argument: Argument) -> None:
        if parameter.default is False:
            self.add_argument(f"--{parameter.name}", action="store_true", help=argument.help)
        elif argument.is_flag or parameter.kind is parameter.KEYWORD_ONLY:
            default = argument.shell_default or argparse.SUPPRESS
            self.add_argument(
                f"--{parameter.name}", metavar=argument.metavar, help=argument.help, default=default
            )
        else:
            if parameter.default is parameter.empty:
                count = "+" if argument.many else None
            else:
                count = "*" if argument.many else "?"
            self.add_argument(parameter.name, metavar=argument.metavar, help=argument.help, nargs=count)

    def _add_options(self, fields: dict[str, FieldInfo]) -> None:
        """Add a flag for each setting, in the groups that --help shows."""
        groups: dict[str, list[str]] = {_TASK_GROUP: [], _TRAINING_GROUP: []}
        for name, field in fields.items():
            if ConfigOnly not in field.metadata:
                groups.setdefault(_group_of(name), []).append(name)
        for title, names in groups.items():
            group = self.add_argument_group(title)
            for name in names:
                group.add_argument("--" + name.replace("_", "-"), **_flag(fields[name]))


def _fields(command: Command, task: str | None) -> dict[str, FieldInfo]:
    if not command.takes_task_settings:
        return command.options.offered()
    tasks = [task] if task in TASKS else TASKS
    fields = {name: field for task in tasks for name, field in task_spec(task).settings.offered().items()}
    if command.flags:
        names = {name for options in command.flags for name in options.model_fields}
        return {name: field for name, field in fields.items() if name in names}
    return fields


def _shown(argument: str) -> str:
    return argument.removeprefix(_HIDE)


def _group_of(name: str) -> str:
    for options, title in _GROUPS.items():
        if name in options.model_fields:
            return title
    return _TASK_GROUP


def _flag(field: FieldInfo) -> dict[str, Any]:
    if bool in field_types(field):
        return {"action": argparse.BooleanOptionalAction, "help": field_help(field).replace("%", "%%")}
    repeats = get_origin(field.annotation) is list or IsData in field.metadata
    return {
        "action": "append" if repeats else "store",
        "metavar": _metavar(field),
        "help": field_help_with_default(field).replace("%", "%%"),
    }


def _metavar(field: FieldInfo) -> str:
    if choices := field_choices(field):
        return "|".join(choices)
    if int in field_types(field):
        return "N"
    if float in field_types(field):
        return "X"
    return "TEXT"
