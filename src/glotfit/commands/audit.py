"""`audit`: the rows whose label is probably wrong."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from glotfit.commands.inputs import Data
from glotfit.commands.listing import list_destination, listed_row
from glotfit.commands.model import warn_ignored
from glotfit.commands.request import Scratch, anchored, given, scratch_folders
from glotfit.commands.session import model_session
from glotfit.commands.training.setup import current_settings
from glotfit.config.commands import AuditOptions
from glotfit.config.data import DataOptions
from glotfit.config.models import RECURRENT
from glotfit.data import Corpus, load_corpus, stage
from glotfit.data.output import OutputRow
from glotfit.engine import xla_device
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.errors import DataError, SettingsError
from glotfit.metrics.groups import members
from glotfit.report.terminal.audit import Estimate, print_estimates
from glotfit.report.terminal.check import print_check
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.outputs import Out
from glotfit.runs.predictions import Record
from glotfit.runs.results import Results
from glotfit.runs.urls import RemoteFolder, is_url
from glotfit.tasks import TASKS, task_spec
from glotfit.tasks.curator import Curator, Doubts
from glotfit.tasks.spec import TaskSpec

_SCORE_DECIMALS = 4


@dataclass(frozen=True)
class _Subject:
    """What is audited: data that the user named, or a run's."""

    spec: TaskSpec
    data: Data
    options: AuditOptions
    reading: DataOptions  # a run's settings know of its weights too
    results: Results | None = None
    cross_validation_flags: Sequence[str] = ()  # that the user gave beside a run

    @property
    def curator(self) -> Curator:
        assert self.spec.curator is not None
        return self.spec.curator()


def audit(data: Any, out: Out | None, options: dict[str, Any]) -> list[OutputRow] | None:
    """The doubtful rows, or None after writing them to `out`. `data` may have a run among it."""
    subject = _subject(Data.of(data), anchored(given(options), Path.cwd()))
    paths = [path for path in (subject.options.model, subject.results and subject.results.run.name) if path]
    destination = list_destination(out, subject.data, *paths)
    screen = Screen()
    warn_ignored(subject.options, ["processes"], "`audit` runs in one process", screen)
    with scratch_folders() as scratch, screen.watching():
        corpus = _read(subject, scratch, screen)
        with model_session(), private_random_state():
            doubts = _doubts(subject, corpus, screen)
        rows = _listed(corpus, doubts, subject.options.count)
        estimates = _estimates(corpus, doubts)
    if destination:
        destination.write(rows, empty_header=["file", "line", "text", "label", "suggested", "score"])
    print_estimates(estimates, len(rows), subject.options.count, screen.console)
    return None if destination else rows


def _subject(data: Data, values: dict[str, Any]) -> _Subject:
    options = AuditOptions.parse(values)
    runs = []
    named_data = []
    for part in data.parts:
        if run := _as_run(part):
            runs.append(Results(run.readable()))
        else:
            named_data.append(part)
    if len(runs) > 1:
        raise SettingsError("`audit` takes one run at a time.")
    if runs:
        return _subject_of_run(runs[0], Data(named_data), values)
    # Such a model's vectors have learned the wrong labels, and its folds have not.
    if (run := _as_run(options.model)) and (results := Results(run.readable())).folds:
        return _subject_of_run(results, data, {name: values[name] for name in values if name != "model"})
    spec = next(spec for spec in map(task_spec, TASKS) if spec.curator)
    return _Subject(spec, data, options, options)


def _subject_of_run(results: Results, data: Data, values: dict[str, Any]) -> _Subject:
    """The run's data and settings hold wherever the user is silent."""
    if results.spec.curator is None:
        raise SettingsError(f"`audit` is for classifiers, and {results.run} is a {results.spec.name} run.")
    settings = current_settings(results.run)
    inherited = settings.model_dump(include={"seed", "max_length"})
    if settings.model != RECURRENT:
        inherited["model"] = settings.model
    options = AuditOptions.parse(inherited | values)
    changes = {name: getattr(options, name) for name in values if name in DataOptions.model_fields}
    reading = settings.model_copy(update=changes | {"by": None})
    flags = [options.spelling(name) for name in ("model", "max_length", "folds", "seed") if name in values]
    return _Subject(
        results.spec, data if data.parts else Data(settings.data), options, reading, results, flags
    )


def _as_run(source: object) -> RunFolder | None:
    """The run that `source` names, if it names one."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = getattr(source, "url", None) or os.fsdecode(source)  # a remote run's path is only its mirror
    if not is_url(name):
        return RunFolder(name) if "\0" not in name and RunFolder(name).exists else None
    if name.lower().startswith("http") or PurePosixPath(name).suffix[1:2].isalpha():
        return None
    store = RemoteFolder(name)
    with store.reaching("read"):
        return RunFolder(name) if store.exists("run.json") else None


def _read(subject: _Subject, scratch: Scratch, screen: Screen) -> Corpus:
    try:
        corpus = load_corpus(
            subject.spec.reading(),
            stage(subject.data.value, scratch.inputs),
            subject.reading,
            test=["none"],
            seed=subject.options.seed,
            folds=subject.options.folds,
            workdir=scratch.work,
        )
    except DataError as error:
        if subject.results is None:
            raise
        raise DataError(f"{error}\nIf the run's data has moved, name it after the run.") from None
    print_check(corpus, screen.console, brief=True, use=f"{corpus.rows:,} to audit")
    if obstacle := subject.curator.obstacle(corpus.labels):
        raise SettingsError(f"`audit` cannot judge this data: {obstacle}. If they are, give --label-kind.")
    return corpus


def _doubts(subject: _Subject, corpus: Corpus, screen: Screen) -> Doubts:
    if records := _out_of_fold_records(subject, corpus, screen):
        return subject.curator.judge_records(corpus, records)
    options = subject.options
    if xla_device.is_meant(options.device):
        options = options.model_copy(update={"plain": True})
    runtime = Runtime(options)
    encoder = subject.curator.encoder(corpus, options, screen.show)
    runtime.adapt(encoder, screen.show)
    encoder.network.to(runtime.layout.device).eval()
    return subject.curator.cross_validate(corpus, encoder, runtime, screen.show)


def _out_of_fold_records(subject: _Subject, corpus: Corpus, screen: Screen) -> list[Record] | None:
    """One for each row, if there is a run that has them for these very rows."""
    results = subject.results
    if results is None:
        return None
    has_same_rows = results.record.data["train"].fingerprint == corpus.train.fingerprint
    has_same_labels = list(results.record.check["labels"]) == list(corpus.label_counts)
    if not results.folds:
        reason = "The run has no --folds"
    elif not has_same_rows or not has_same_labels:
        reason = "These are not the rows that the run trained on"
    elif subject.cross_validation_flags:
        reason = f"{subject.cross_validation_flags[0]} is given"
    else:
        screen.say(f"Using the out-of-fold predictions of the run's {results.folds} folds.")
        return results.rows("valid")
    screen.say(f"{reason}, so the rows are cross-validated on frozen vectors.")
    return None


def _listed(corpus: Corpus, doubts: Doubts, count: int | None) -> list[OutputRow]:
    """The most doubtful rows first. By default, as many as are estimated to be wrong."""
    if count is None:
        count = max(round(doubts.scores.sum()), int((doubts.scores >= 0.5).sum()))
    positions = np.argsort(-doubts.scores, kind="stable")[:count].tolist()
    by_position: dict[int, OutputRow] = {position: {} for position in positions}
    for position, row in enumerate(corpus.train):
        if position in by_position:
            score = round(float(doubts.scores[position]), _SCORE_DECIMALS)
            by_position[position] = listed_row(row, doubts.columns(position) | {"score": score})
    return list(by_position.values())


def _estimates(corpus: Corpus, doubts: Doubts) -> dict[str, Estimate]:
    """By language."""
    return {
        lang: Estimate(
            rows=len(positions),
            wrong=float(doubts.scores[positions].sum()),
            explained=float(1 - doubts.loss[positions].sum() / doubts.guessing_loss[positions].sum()),
        )
        for lang, positions in members([row.key for row in corpus.train]).items()
    }
