"""The public names, keywords, flags and config keys.

`python -m tests.stored.public` pins those that the manual has begun to show.
"""

import inspect
import re
from pathlib import Path

import glotfit
import glotfit.batch
import glotfit.sklearn
from glotfit.api.commands import COMMANDS
from glotfit.cli.flags import Parser
from glotfit.tasks import TASKS, task_spec

PINNED = Path(__file__).with_name("public.txt")
ROOT = Path(__file__).parent.parent.parent


def surface():
    """A line for each thing that a user can type, with a pattern for how the manual would show it."""
    return dict([*_python(), *_flags(), *_config_keys()])


def shown_in_the_manual(root=ROOT):
    """The lines of `surface` that a page or an example shows. The generated page lists whatever there is."""
    files = [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.toml")]
    manual = "\n".join(file.read_text() for file in files if file.name != "settings.md")
    return {line for line, pattern in surface().items() if re.search(pattern, manual)}


def _python():
    owners = {"glotfit": {name: getattr(glotfit, name) for name in glotfit.__all__}}
    kinds = {
        "model": glotfit.Model,
        "sklearn.TextClassifier": glotfit.sklearn.TextClassifier,
        "batch.Predictor": glotfit.batch.Predictor,
    }
    for owner, kind in kinds.items():
        # scikit-learn adds `set_*_request` methods of its own.
        own = {name: member for name, member in vars(kind).items() if not name.endswith("_request")}
        owners[owner] = {
            name: own[name] for name in own if name in ("__call__", "__init__") or name[0] != "_"
        }
    for owner, members in owners.items():
        for name, member in members.items():
            word = {"__call__": "model", "__init__": owner.rpartition(".")[2]}.get(name, name)
            yield f"{owner}.{name}", word
            if not inspect.isfunction(member) and member is not glotfit.Run:
                continue
            for place, parameter in enumerate(inspect.signature(member).parameters.values()):
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{owner}.{name}({parameter.name} at {place})", word
                elif parameter.kind is parameter.KEYWORD_ONLY:
                    yield f"{owner}.{name}({parameter.name})", rf"{word}\(.*\b{parameter.name}="


def _flags():
    """A flag that the manual names outside a command line has a line without a command."""
    for name, command in COMMANDS.items():
        for task in TASKS if name == "train" else [None]:
            words = f"{name} {task}" if task else name
            # argparse has no public list of the flags.
            for flag, action in Parser(command, task)._option_string_actions.items():
                yield f"{words} {flag}", rf"glotfit {words} .*{flag}(?![\w-])"
                yield flag, rf"{flag}(?![\w-])"
                for choice in filter(str.islower, (action.metavar or "").split("|")):
                    yield f"{flag} {choice}", rf"{flag} {choice}\b"


def _config_keys():
    for task in TASKS:
        for key in task_spec(task).settings.offered():
            yield f"config {key}", rf"(?m)^{key} = |`{key}( = .*)?`"


if __name__ == "__main__":
    lines = {*PINNED.read_text().splitlines(), *shown_in_the_manual()}
    PINNED.write_text("".join(line + "\n" for line in sorted(lines)))
