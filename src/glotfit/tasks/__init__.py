"""The tasks. None imports another, and each is imported only when it is used."""

from importlib import import_module

from glotfit.tasks.base import Task

_TASKS = {
    "classify": "classify.task:Classify",
    "embed": "embed.task:Embed",
    "translate": "seq2seq.task:Translate",
    "summarize": "seq2seq.task:Summarize",
    "lm": "lm.task:LanguageModelling",
}


def task_class(name: str) -> type[Task]:
    module, _, attribute = _TASKS[name].partition(":")
    found: type[Task] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found
