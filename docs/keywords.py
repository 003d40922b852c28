"""Writes the stubs that a user's type checker reads in place of the source: python docs/keywords.py

They spell out every keyword with its type, and import nothing that leads to torch.
"""

import ast
import inspect
import json
import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

import glotfit
from glotfit.api.commands import COMMANDS
from glotfit.config.data import DATA_KEYS
from glotfit.sklearn import TextClassifier

PACKAGE = Path(__file__).parent.parent / "src/glotfit"
NOTICE = """\
# Generated from the declarations in api/ and config/: python docs/keywords.py
# fmt: off
# ruff: noqa
"""
PACKAGE_IMPORTS = """
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from glotfit._version import __version__
from glotfit.api.results import Calibration, Check, Comparison, Predictions, Rows, Run, SplitScores
from glotfit.api.types import Data, Text, Where
from glotfit.errors import DataError, GlotfitError, Interrupted, ModelError, RunError, SettingsError
"""
SKLEARN_IMPORTS = """
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin  # type: ignore[import-untyped, unused-ignore]

from glotfit import Model
from glotfit.api.results import Metrics
from glotfit.api.types import Text, Where
"""


def accepted_types(annotation: Any) -> list[str]:
    """The members of the union that a caller may give for a setting of this type."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation is NoneType:
        return []
    if annotation is str:
        return ["Text"]
    if annotation in (bool, int, float):
        return [annotation.__name__]
    if origin is Annotated:
        return accepted_types(arguments[0])
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in accepted_types(argument)]
    if origin is Literal:
        return [f"Literal{json.dumps(arguments)}"]
    if origin is list:
        item = " | ".join(accepted_types(arguments[0]))
        return [item, f"Sequence[{item}]"]
    if origin is dict:
        return [f"Mapping[str, {' | '.join(accepted_types(arguments[1]))}]"]
    raise TypeError(f"Add a rule for settings of the type {annotation}.")


def keyword_types(name: str, field: FieldInfo) -> list[str]:
    if name in DATA_KEYS:
        return ["Data"]
    types = accepted_types(field.annotation)
    is_parsed = any(isinstance(rule, BeforeValidator) for rule in field.metadata)
    if is_parsed and get_origin(field.annotation) is not list:
        types.append("str")  # as it is typed after a flag, such as "spam=5,ham=1"
    return types


def keyword(name: str, fields: list[FieldInfo]) -> str:
    union = " | ".join(dict.fromkeys(kind for field in fields for kind in keyword_types(name, field)))
    if all(field.is_required() for field in fields):
        return f"{name}: {union}"
    return f"{name}: {union} | None = None"  # None leaves any setting open


def written_types(function: Any) -> tuple[dict[str, str], str]:
    """The types of the function's parameters and of its result, as its source spells them."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    types = {}
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg) and node.annotation:
            is_annotated = ast.unparse(node.annotation).startswith("Annotated[")
            types[node.arg] = ast.unparse(node.annotation.slice.elts[0] if is_annotated else node.annotation)
    return types, ast.unparse(definition.returns)


def function_stub(function: Any, source: Any = None) -> str:
    """`source` is the function that declares it, if that is another."""
    types, result = written_types(source or function)
    keywords = getattr(function, "keywords", {})
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(line[0] == "*" for line in parameters):
            parameters.append("*")
        if name in keywords:
            parameters.append(keyword(name, list(keywords[name].values())))
        elif name == "self":
            parameters.append(name)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            parameters.append(f"*{name}: {types[name]}")
        elif parameter.kind is not parameter.VAR_KEYWORD:
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            parameters.append(f"{name}: {types[name]}{default}")
    lines = "".join(f"    {line},\n" for line in parameters)
    # The keywords' help would double the stub, and `help()` has it.
    docstring = (inspect.getdoc(function) or "").partition("\n\nKeyword Args:")[0]
    body = textwrap.indent(f'"""{docstring}"""' if docstring else "...", "    ")
    return f"\ndef {function.__name__}(\n{lines}) -> {result}:\n{body}\n"


def class_stub(kind: type, bases: str = "") -> str:
    body = f'"""{inspect.getdoc(kind)}"""\n'
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            body += f"{ast.unparse(node)}\n"
        elif isinstance(node, ast.FunctionDef) and (
            node.name in ("__init__", "__call__") or node.name[0] != "_"
        ):
            member = vars(kind)[node.name]
            body += (
                f"\n@property{function_stub(member.fget)}"
                if isinstance(member, property)
                else function_stub(member)
            )
    return f"\nclass {kind.__name__}{bases}:\n{textwrap.indent(body, '    ')}"


def stubs() -> dict[Path, str]:
    package = [NOTICE, PACKAGE_IMPORTS, f"\n__all__ = {json.dumps(glotfit.__all__)}\n"]
    package += [function_stub(getattr(glotfit, name), command.function) for name, command in COMMANDS.items()]
    package += [function_stub(glotfit.load), class_stub(glotfit.Model)]
    estimator = class_stub(TextClassifier, "(ClassifierMixin, BaseEstimator)")
    return {
        PACKAGE / "__init__.pyi": "".join(package),
        PACKAGE / "sklearn.pyi": NOTICE + SKLEARN_IMPORTS + estimator,
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
