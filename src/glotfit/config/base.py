"""What all settings classes share. A field is declared once: flag, keyword and config key follow."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from glotfit.errors import SettingsError

_SEE_HELP = "The command's --help lists the settings."


class ConfigOnly:
    """Marks a rare setting: it is a config key and a Python keyword, but has no flag."""


def as_strings(value: Any) -> Any:
    """One value or several, as a list of strings."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in values]


# A repeatable flag; a single value, a path or a column position is accepted too.
Strings = Annotated[list[str], BeforeValidator(as_strings)]


class IsData:
    """Marks a setting that names data. From Python it may be a table, which the command has to `stage`."""


GivenData = Annotated[Any, IsData]


class Options(BaseModel):
    """Validated settings. Field descriptions are the help text."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    # Inherited settings that have no effect here. They have no flag and no keyword, and keep their default.
    unused: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        """The settings that the user may give."""
        return {name: field for name, field in cls.model_fields.items() if name not in cls.unused}

    @classmethod
    def from_user(cls, values: Mapping[str, Any]) -> Self:
        """Validate flags or keywords. None leaves a setting open."""
        cls.refuse_unused(values)
        return cls.parse(given(values))

    @classmethod
    def refuse_unused(cls, values: Mapping[str, Any]) -> None:
        if unused := given(values).keys() & cls.unused:
            raise SettingsError(f"{min(unused)!r} is not a setting here. {_SEE_HELP}")

    def updated(self, **values: Any) -> Self:
        """A validated copy with these values."""
        return self.parse(self.model_dump(exclude_unset=True) | given(values))

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Validate `values`, raising a SettingsError that starts with `where`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = dict.fromkeys(cls._explain(problem) for problem in error.errors())
            raise SettingsError(where + "\n".join(problems)) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return str(message)
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            if near := difflib.get_close_matches(name, cls.offered(), n=1):
                return f"{name!r} is not a setting here. Did you mean {near[0]!r}?"
            return f"{name!r} is not a setting here. {_SEE_HELP}"
        if problem["type"] == "missing":
            return f"{cls.spelling(name)} is needed: {cls.model_fields[name].description}."
        return f"{cls.spelling(name)} cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."

    @classmethod
    def spelling(cls, name: str) -> str:
        """The setting as the user types it: its flag, or its config key if it has none."""
        if ConfigOnly in cls.model_fields[name].metadata:
            return name
        return "--" + name.replace("_", "-")

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of `names` whose value is not the default."""
        fields = type(self).model_fields
        return [name for name in names if getattr(self, name) != fields[name].default]


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are not None, with paths as strings."""
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in values.items()
        if value is not None
    }


def field_types(field: FieldInfo) -> tuple[Any, ...]:
    """A setting's type, and the members of that type if it is a union or a list."""
    return (field.annotation, *get_args(field.annotation))


def field_choices(field: FieldInfo) -> list[str]:
    """The values that a setting may have, or none if it is free."""
    literals = [kind for kind in field_types(field) if get_origin(kind) is Literal]
    return [choice for literal in literals for choice in get_args(literal)]


def field_help(field: FieldInfo) -> str:
    """A setting's description as a phrase: no capital letter and no full stop."""
    text = (field.description or "").removesuffix(".")
    first_word = text.partition(" ")[0]
    if first_word.istitle():  # unlike "DeepSpeed's" and "JSON"
        return text[0].lower() + text[1:]
    return text


def field_help_with_default(field: FieldInfo) -> str:
    """The description, with the default if there is one to show."""
    if field.is_required() or not field.default or not str(field.default).strip():
        return field_help(field)
    return f"{field_help(field)} (default: {field.default})"
