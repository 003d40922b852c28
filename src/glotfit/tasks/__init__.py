"""The table of tasks. A task is one folder and one line here. None imports another."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from glotfit.config.files import read_config
from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError
from glotfit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from glotfit.runs.folder import RunFolder

TASKS = {
    "classify": "glotfit.tasks.classify.spec:CLASSIFY",
    "embed": "glotfit.tasks.embed.spec:EMBED",
    "translate": "glotfit.tasks.seq2seq.spec:TRANSLATE",
    "summarize": "glotfit.tasks.seq2seq.spec:SUMMARIZE",
    "tag": "glotfit.tasks.tag.spec:TAG",
    "lm": "glotfit.tasks.lm.spec:LM",
}


def task_spec(name: object) -> TaskSpec:
    if not isinstance(name, str) or name not in TASKS:
        problem = "Name a task" if name is None else f"{name!r} is not a task"
        raise SettingsError(f"{problem}. The tasks are {', '.join(TASKS)}.")
    spec: TaskSpec = resolve_name(TASKS[name])
    return spec


def run_spec(run: "RunFolder") -> TaskSpec:
    return task_spec(run.read_record().task)


def run_settings(run: "RunFolder") -> TrainSettings:
    """The run's config.toml, with every choice that was made at its start."""
    values = read_config(run.config)
    spec = task_spec(values.pop("task", None)).for_settings(values)
    return spec.settings.parse(values, f"{run.config}: ")
