"""What all settings classes share. A field is declared once: flag, keyword and config key follow."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from glotfit.errors import SettingsError


class ConfigOnly:
    """Marks a rare setting: it is a config key and a Python keyword, but has no flag."""


def as_strings(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in values]


# A repeatable flag; a single value, a path or a column position is accepted too.
Strings = Annotated[list[str], BeforeValidator(as_strings)]


class Options(BaseModel):
    """Validated settings. Field descriptions are the help text."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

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
            near = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else "`glotfit train TASK --help` lists the settings."
            return f"{name!r} is not a setting here. {hint}"
        if problem["type"] == "missing":
            return f"{cls.spelling(name)} is needed: {cls.model_fields[name].description}."
        return f"{cls.spelling(name)} cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."

    @classmethod
    def spelling(cls, name: str) -> str:
        """The setting as the user types it: its flag, or its config key if it has none."""
        return name if ConfigOnly in cls.model_fields[name].metadata else "--" + name.replace("_", "-")
