"""The public names, keywords, flags and config keys.

`python -m tests.stored.public` pins those that the manual has begun to show.
"""

import inspect
import re
from pathlib import Path

import glotfit
import glotfit.sklearn
from glotfit.api.commands import COMMANDS
from glotfit.cli.flags import Parser
from glotfit.tasks import TASKS, task_spec

PINNED = Path(__file__).with_name("public.txt")
ROOT = Path(__file__).parent.parent.parent


def surface():
    """A line for each thing that a user can type, with the word by which the manual would show it."""
    return dict([*_python(), *_flags(), *_config_keys()])


def shown_in_the_manual(root=ROOT):
    """The lines of `surface` whose word stands in the manual's code or in an example.

    The generated page does not count, as it lists whatever there is.
    """
    pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.name != "settings.md")]
    code = [span for page in pages for span in re.findall(r"(?s)```.*?```|`.*?`", page.read_text())]
    code += [example.read_text() for example in root.glob("examples/*.toml")]
    names = re.findall(r"\w[\w-]*", " ".join(code).replace("--no-", " "))
    words = {name.replace("-", "_") for name in names}
    return {line for line, word in surface().items() if word in words}


def _python():
    owners = {"glotfit": {name: getattr(glotfit, name) for name in glotfit.__all__}}
    for owner, kind in (("model", glotfit.Model), ("sklearn.TextClassifier", glotfit.sklearn.TextClassifier)):
        # scikit-learn adds `set_*_request` methods of its own.
        own = {name: member for name, member in vars(kind).items() if not name.endswith("_request")}
        owners[owner] = {name: own[name] for name in own if name == "__call__" or not name.startswith("_")}
    for owner, members in owners.items():
        for name, member in members.items():
            word = "model" if name == "__call__" else name
            yield f"{owner}.{name}", word
            if not inspect.isfunction(member) and member is not glotfit.Run:
                continue
            for place, parameter in enumerate(inspect.signature(member).parameters.values()):
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{owner}.{name}({parameter.name} at {place})", word
                elif parameter.kind is parameter.KEYWORD_ONLY:
                    yield f"{owner}.{name}({parameter.name})", parameter.name


def _flags():
    for name, command in COMMANDS.items():
        for task in TASKS if name == "train" else [None]:
            words = f"{name} {task}" if task else name
            # argparse has no public list of the flags.
            for flag, action in Parser(command, task)._option_string_actions.items():
                yield f"{words} {flag}", action.dest
                for choice in filter(str.islower, (action.metavar or "").split("|")):
                    yield f"{words} {flag} {choice}", action.dest


def _config_keys():
    for task in TASKS:
        for key in task_spec(task).settings.offered():
            yield f"config {task} {key}", key


if __name__ == "__main__":
    lines = {*PINNED.read_text().splitlines(), *shown_in_the_manual()}
    PINNED.write_text("".join(line + "\n" for line in sorted(lines)))
