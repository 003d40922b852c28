"""What the public functions share: the types of their arguments, late imports, and their help."""

import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, TypeAlias, TypeVar, get_args

from glotfit.errors import SettingsError
from glotfit.terminal import excerpt

Function = TypeVar("Function", bound=Callable[..., Any])

# A path or a URL.
Where: TypeAlias = str | os.PathLike[str]
# What a setting that is text may be given as. A column's position and a number of layers are ints.
Text: TypeAlias = str | int | os.PathLike[str]
# Paths, a list of dicts, or a table of a library that need not be installed.
Data: TypeAlias = Any


def private(module: str) -> Any:
    """Import one of glotfit's modules. Unlike a statement, this does not lead a type checker into torch."""
    return import_module(f"glotfit.{module}")


def leads() -> bool:
    """False in all but the first of the processes that a launcher such as torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def showing_progress() -> AbstractContextManager[object]:
    """Shows the phases of the block that last more than a few seconds."""
    return private("report.terminal.screen").Screen(quiet=not leads()).watching()


def checked_path(value: Where, name: str) -> Where:
    """`value`, if it is a path or a URL."""
    if not isinstance(value, str | os.PathLike):
        shown = "None" if value is None else f"the {type(value).__name__} {excerpt(value)}"
        raise SettingsError(f'`{name}` must be a path or a URL, such as "runs/first", and it is {shown}.')
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        raise SettingsError(f"`{name}` has a character that no path can have: {excerpt(value)}.") from None
    return value


def explain_keywords(function: Function) -> Function:
    """Add the keywords of `**options: Unpack[...]` to the docstring and the signature.

    A type checker reads them from the annotation, but `help()` and notebooks do not.
    """
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    (keywords,) = get_args(rest.annotation)
    lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
    for name, annotation in keywords.__annotations__.items():
        _, description = get_args(annotation)
        lines.append(f"    {name}: {description}")
        named.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
    function.__doc__ = "\n".join(lines)
    function.__signature__ = signature.replace(parameters=[*named, rest])  # type: ignore[attr-defined]
    return function
