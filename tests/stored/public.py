"""The public names, keywords, flags and config keys. `python -m tests.stored.public` pins new ones."""

import inspect
from pathlib import Path

import glotfit
import glotfit.sklearn
from glotfit.api.commands import COMMANDS
from glotfit.cli.flags import Parser
from glotfit.tasks import TASKS, task_spec

PINNED = Path(__file__).with_name("public.txt")


def parser_of(command, task=None):
    return Parser(COMMANDS[command], task)


def surface():
    owners = {"glotfit": {name: getattr(glotfit, name) for name in glotfit.__all__}}
    for owner, kind in (("model", glotfit.Model), ("sklearn.TextClassifier", glotfit.sklearn.TextClassifier)):
        # scikit-learn adds `set_*_request` methods of its own.
        own = {name: member for name, member in vars(kind).items() if not name.endswith("_request")}
        owners[owner] = {name: own[name] for name in own if name == "__call__" or not name.startswith("_")}
    for owner, members in owners.items():
        for name, member in members.items():
            yield f"{owner}.{name}"
            if inspect.isfunction(member) or member is glotfit.Run:
                for place, own in enumerate(inspect.signature(member).parameters.values()):
                    at = f" at {place}" if own.kind is own.POSITIONAL_OR_KEYWORD else ""
                    yield f"{owner}.{name}({own.name}{at}{'' if own.default is own.empty else ', optional'})"
    for command in [
        *([name] for name in COMMANDS if name != "train"),
        *(["train", task] for task in TASKS),
    ]:
        for flag, action in parser_of(*command)._option_string_actions.items():
            choices = (action.metavar or "").split("|")
            yield f"{' '.join(command)} {flag}"
            yield from (f"{' '.join(command)} {flag} {choice}" for choice in choices if choice.islower())
    yield from (f"config {task} {key}" for task in TASKS for key in task_spec(task).settings.model_fields)


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(line + "\n" for line in sorted({*before, *surface()})))
