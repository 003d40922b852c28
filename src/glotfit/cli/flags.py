"""Flags from settings classes. Values stay strings here, and pydantic checks them."""

import argparse
import difflib
from collections.abc import Iterable
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from glotfit.config.base import ConfigOnly, Options
from glotfit.config.data import DataOptions
from glotfit.config.train import BackendOptions, CorpusOptions, TrainSettings
from glotfit.errors import SettingsError

_GROUPS: dict[type[Options], str] = {
    DataOptions: "reading the data",
    BackendOptions: "devices and processes",
    CorpusOptions: "splits and model",
}


class Parser(argparse.ArgumentParser):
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
        hidden = ["\0" + argument if argument.startswith("-@") else argument for argument in arguments]
        values, unknown = self.parse_known_intermixed_args(hidden)
        if unknown:
            near = difflib.get_close_matches(unknown[0].partition("=")[0], self._option_string_actions, n=1)
            self.error(f"{unknown[0]} is not an option here" + (f"; did you mean {near[0]}" if near else ""))
        return {
            name: [item.removeprefix("\0") for item in value] if isinstance(value, list) else value
            for name, value in vars(values).items()
            if value not in ([], argparse.SUPPRESS)
        }

    def add_options(self, classes: Iterable[type[Options]]) -> None:
        fields = {name: field for options in classes for name, field in options.model_fields.items()}
        groups: dict[str, list[str]] = {"options of the task": [], "training": []}
        for name, field in fields.items():
            if ConfigOnly not in field.metadata:
                groups.setdefault(_group_of(name), []).append(name)
        for title, names in groups.items():
            group = self.add_argument_group(title)
            for name in names:
                group.add_argument("--" + name.replace("_", "-"), **_argument(fields[name]))


def _group_of(name: str) -> str:
    titles = (title for options, title in _GROUPS.items() if name in options.model_fields)
    return next(titles, "training" if name in TrainSettings.model_fields else "options of the task")


def _argument(field: FieldInfo) -> dict[str, Any]:
    kinds = (field.annotation, *get_args(field.annotation))
    text = (field.description or "").replace("%", "%%").removesuffix(".")
    text = text[:1].lower() + text[1:]
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction, "help": text}
    if not field.is_required() and field.default and str(field.default).strip():
        text += f" (default: {field.default})"
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    metavar = "|".join(choices) or ("N" if int in kinds else "X" if float in kinds else "TEXT")
    return {
        "action": "append" if get_origin(field.annotation) is list else "store",
        "metavar": metavar,
        "help": text,
    }
