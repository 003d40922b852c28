"""Flags from settings classes. Values stay strings here, and pydantic checks them."""

import argparse
import difflib
from collections.abc import Iterable
from typing import Any, NoReturn, get_origin

from pydantic.fields import FieldInfo

from glotfit.config.base import (
    ConfigOnly,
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

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        # Without abbreviations, a new flag can never change what an old command means.
        super().__init__(
            prog, description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS, **options
        )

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

    def add_options(self, classes: Iterable[type[Options]]) -> None:
        """Add a flag for each setting of these classes, in the groups that --help shows."""
        fields = {name: field for options in classes for name, field in options.model_fields.items()}
        groups: dict[str, list[str]] = {_TASK_GROUP: [], _TRAINING_GROUP: []}
        for name, field in fields.items():
            if ConfigOnly not in field.metadata:
                groups.setdefault(_group_of(name), []).append(name)
        for title, names in groups.items():
            group = self.add_argument_group(title)
            for name in names:
                group.add_argument("--" + name.replace("_", "-"), **_argument(fields[name]))


def _shown(argument: str) -> str:
    return argument.removeprefix(_HIDE)


def _group_of(name: str) -> str:
    for options, title in _GROUPS.items():
        if name in options.model_fields:
            return title
    return _TASK_GROUP


def _argument(field: FieldInfo) -> dict[str, Any]:
    if bool in field_types(field):
        return {"action": argparse.BooleanOptionalAction, "help": field_help(field).replace("%", "%%")}
    return {
        "action": "append" if get_origin(field.annotation) is list else "store",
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
