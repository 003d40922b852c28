"""`check`: read the data as training would, and say what was found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glotfit.commands.request import merge, scratch_folders
from glotfit.commands.training.data import read_corpus
from glotfit.config.models import RECURRENT, LongTextOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, Finding, tokenizer_findings
from glotfit.errors import SettingsError
from glotfit.report.terminal.screen import Screen
from glotfit.runs.records import MODEL_INFO
from glotfit.tasks import task_spec
from glotfit.tasks.spec import TaskSpec


@contextmanager
def checked(options: dict[str, Any]) -> Iterator[Corpus]:
    """The data with its findings. Its rows can be read until the block ends."""
    with scratch_folders() as scratch:
        values = merge(options, scratch)
        values.pop("out", None)
        spec = task_spec(values.pop("task", None))
        settings = spec.settings.parse(values)
        if not settings.data:
            raise SettingsError(f"Name the data, as in: glotfit check {spec.name} data.csv")
        corpus = read_corpus(spec.name, settings, scratch.work, opens_model=False)
        corpus.findings += _model_findings(spec, settings, corpus)
        yield corpus


def _model_findings(spec: TaskSpec, settings: TrainSettings, corpus: Corpus) -> list[Finding]:
    """What the tokenizer of a pretrained `--model` does to the texts."""
    if not settings.model or settings.model == RECURRENT or not spec.default_lengths:
        return []
    # These import torch, which a check without a model does not wait for.
    from glotfit.models.loading import hub, pretrained
    from glotfit.models.loading.lengths import planned_limits

    with pretrained.quiet_libraries():
        folder = hub.locate(settings.model, Screen().say, weights=False)
        if (folder / MODEL_INFO).is_file() and not (folder / "config.json").is_file():
            return []  # an LSTM run, which has no pretrained tokenizer
        limits = planned_limits(spec.default_lengths, folder, settings)
        return tokenizer_findings(
            spec.data_spec(),
            corpus.train,
            pretrained.load_tokenizer(folder),
            *limits,
            cut=getattr(settings, "long_texts", None) != "windows",
            has_windows=isinstance(settings, LongTextOptions),
        )
