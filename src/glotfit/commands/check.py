"""`check`."""

from typing import Any

from rich.console import Console

from glotfit.commands.request import merge, read_corpus, scratch_folders
from glotfit.config.models import RECURRENT
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Finding, tokenizer_findings
from glotfit.errors import SettingsError
from glotfit.report.terminal.check import print_check
from glotfit.report.terminal.screen import Screen
from glotfit.tasks import task_spec


def check(options: dict[str, Any], console: Console | None = None) -> dict[str, Any]:
    """The findings as `--json` prints them. With a console, they are shown on it too."""
    with scratch_folders() as scratch:
        values = merge(options, scratch)
        values.pop("out", None)
        task = values.pop("task", None)
        settings = task_spec(task).settings.parse(values)
        if not settings.data:
            raise SettingsError(f"Name the data, as in: glotfit check {task} data.csv")
        corpus = read_corpus(task, settings.data, settings, scratch)
        if settings.model not in (None, RECURRENT) and task_spec(task).default_lengths:
            corpus.findings.extend(_model_findings(task, settings, corpus))
        if console:
            print_check(corpus, console)
        return corpus.to_json()


def _model_findings(task: str, settings: TrainSettings, corpus: Corpus) -> list[Finding]:
    from glotfit.models.loading import hub, pretrained
    from glotfit.models.loading.lengths import planned_limits

    with pretrained.quiet_libraries():
        folder = hub.locate(settings.model or "", Screen().say, with_modules=task == "embed", weights=False)
        limits = planned_limits(task, folder, settings)
        return tokenizer_findings(
            task_spec(task).reading(), corpus.train, pretrained.load_tokenizer(folder), *limits
        )
