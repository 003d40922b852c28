"""Writes the typed keywords of the Python API from the settings' own declarations: python docs/keywords.py"""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from glotfit.commands.request import DATA_KEYS
from glotfit.config import commands
from glotfit.config.base import Options, field_choices, field_help_with_default
from glotfit.config.data import DataOptions
from glotfit.config.students import DistillOptions
from glotfit.config.train import BackendOptions, DeviceOptions, StopOptions, TrainSettings
from glotfit.tasks import TASKS, task_spec

MODULE = Path(__file__).parent.parent / "src/glotfit/api/keywords.py"
HEAD = '''\
"""The keywords of the public functions. Generated from the settings classes: python docs/keywords.py"""

# fmt: off
# ruff: noqa: E501

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from glotfit.api.support import Data, Text
'''
# Each TypedDict, bases first, and the settings class that it mirrors.
NAMES: dict[type[Options], str] = {
    DataOptions: "DataKeywords",
    DeviceOptions: "DeviceKeywords",
    commands.ModelOptions: "ModelKeywords",
    commands.LoadOptions: "LoadKeywords",
    BackendOptions: "BackendKeywords",
    StopOptions: "StopKeywords",
    TrainSettings: "TrainKeywords",
    commands.ResumeOptions: "ResumeKeywords",
    commands.EvaluateOptions: "EvaluateKeywords",
    commands.ScoreOptions: "ScoreKeywords",
    commands.PredictOptions: "PredictKeywords",
    commands.ServeOptions: "ServeKeywords",
    commands.GenerateOptions: "GenerateKeywords",
    commands.CalibrateOptions: "CalibrateKeywords",
    commands.AuditOptions: "AuditKeywords",
    commands.SuggestOptions: "SuggestKeywords",
    commands.SearchOptions: "SearchKeywords",
    commands.MineOptions: "MineKeywords",
    commands.DedupeOptions: "DedupeKeywords",
    commands.CompareOptions: "CompareKeywords",
    commands.ExportOptions: "ExportKeywords",
    DistillOptions: "DistillKeywords",
}
# Settings that the functions declare as ordinary parameters.
PARAMETERS = {
    TrainSettings: {"data"},
    commands.GenerateOptions: {"prompt"},
    commands.SuggestOptions: {"count"},
    commands.MineOptions: {"source", "target"},
    commands.ExportOptions: {"format", "out"},
}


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


def description(field: FieldInfo) -> str:
    text = field_help_with_default(field)
    choices = field_choices(field)
    if all(choice in (field.description or "") for choice in choices):
        return text
    return f"{'|'.join(choices)}: {text}"


def line(name: str, types: list[str], text: str) -> str:
    union = " | ".join([*dict.fromkeys(types), "None"])  # None leaves any setting open
    return f"    {name}: Annotated[{union}, {json.dumps(text)}]\n"


def task_lines() -> list[str]:
    """The settings that only some tasks have. Each description begins with the names of those."""
    types: dict[str, list[str]] = {}
    tasks: dict[str, dict[str, list[str]]] = {}  # by setting and description
    for task in TASKS:
        for name, field in task_spec(task).settings.model_fields.items():
            if name not in TrainSettings.model_fields:
                types.setdefault(name, []).extend(keyword_types(name, field))
                tasks.setdefault(name, {}).setdefault(description(field), []).append(task)
    lines = []
    for name, by_description in tasks.items():
        texts = [f"[{', '.join(names)}] {text}" for text, names in by_description.items()]
        lines.append(line(name, types[name], " ".join(texts)))
    return lines


def typed_dict(options: type[Options]) -> str:
    ancestors = [other for other in NAMES if other is not options and issubclass(options, other)]
    # A function's own parameter cannot be one of its keywords too, so no base may bring it.
    ancestors = [other for other in ancestors if not PARAMETERS.get(options, set()) & set(other.model_fields)]
    inherited = {name for ancestor in ancestors for name in ancestor.model_fields}
    bases = [NAMES[base] for base in ancestors if not any(base in other.__mro__[1:] for other in ancestors)]
    lines = [
        line(name, keyword_types(name, field), description(field))
        for name, field in options.model_fields.items()
        if name not in inherited | PARAMETERS.get(options, set())
    ]
    if options is TrainSettings:
        lines += task_lines()
    body = "".join(lines) or "    pass\n"
    return f"\n\nclass {NAMES[options]}({', '.join(bases) or 'TypedDict'}, total=False):\n{body}"


def estimator_dict() -> str:
    """A classifier's settings, but for those that name or read data, which comes to `fit` as arrays."""
    fields = task_spec("classify").settings.model_fields
    inherited = {*BackendOptions.model_fields, *StopOptions.model_fields}
    left_out = {*DataOptions.model_fields, *DATA_KEYS, "by", "weight"}
    lines = [
        line(name, keyword_types(name, field), description(field))
        for name, field in fields.items()
        if name not in inherited | left_out
    ]
    return f"\n\nclass EstimatorKeywords(BackendKeywords, StopKeywords, total=False):\n{''.join(lines)}"


def module() -> str:
    return HEAD + "".join(map(typed_dict, NAMES)) + estimator_dict()


if __name__ == "__main__":
    MODULE.write_text(module(), encoding="utf-8")
