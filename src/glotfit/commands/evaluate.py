"""`evaluate`: a model's scores on labelled data."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from glotfit.commands.by_column import evaluate_by
from glotfit.commands.model import LoadedModel, model_for_workers, shared_model
from glotfit.commands.request import given, scratch_folders
from glotfit.commands.session import model_session
from glotfit.config.commands import ScoreOptions
from glotfit.config.data import RetrievalOptions
from glotfit.data import load_split, stage
from glotfit.engine.distributed.launch import in_workers, workers_to_start
from glotfit.events import Notice
from glotfit.predictor import Evaluation
from glotfit.report.terminal.check import print_findings
from glotfit.runs.predictions import Record
from glotfit.tasks import task_spec

Result = TypeVar("Result")
# Takes what the caller wants of an evaluation, while the rows are still there to be read.
Extract = Callable[[Evaluation], Result]


def evaluate_run(
    run: str | os.PathLike[str], data: Any, options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The name of the run's task, and its model's scores."""
    with _staged(dict(options.items())) as options:
        return _evaluate_run(run, data, options, _scores)


def scored_records(run: str | os.PathLike[str], data: Any, options: dict[str, Any]) -> list[Record]:
    """Each row's reference and raw output, as a run stores them in predictions/."""
    _, records = _evaluate_run(run, data, options, _records)
    return records


def model_records(model: LoadedModel, data: Any, options: dict[str, Any]) -> list[Record]:
    """The same from a model that is open already."""
    return _evaluate(model, data, model.parse(ScoreOptions, options), _records)


def evaluate(model: LoadedModel, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`overall`, `by_lang` and the task's other scores, as in metrics.json."""
    with _staged(options) as options:
        return _evaluate(model, data, model.parse(ScoreOptions, options), _scores)


@contextmanager
def _staged(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with files in place of a corpus or qrels that are piped or in memory."""
    with scratch_folders() as scratch:
        names = given(options).keys() & RetrievalOptions.model_fields
        yield options | {name: stage(options[name], scratch.inputs) for name in names}


def _scores(evaluation: Evaluation) -> dict[str, Any]:
    return evaluation.scores


def _records(evaluation: Evaluation) -> list[Record]:
    return list(evaluation.records())


def _evaluate_run(
    run: str | os.PathLike[str], data: Any, options: dict[str, Any], extract: Extract[Result]
) -> tuple[str, Result]:
    parsed = ScoreOptions.parse(given(options))
    if found := model_for_workers(run, parsed):
        return found.task, _in_workers(found.folder, data, parsed, extract)
    with shared_model(run, parsed) as model:
        return model.info.task, _evaluate(model, data, model.parse(ScoreOptions, options), extract)


def _evaluate(model: LoadedModel, data: Any, options: ScoreOptions, extract: Extract[Result]) -> Result:
    if model.workers_to_start(options):
        return _in_workers(model.folder, data, options, extract)
    screen = model.screen()
    with scratch_folders() as scratch, screen.watching():
        specs = stage(data, scratch.inputs)
        model.warn_of_other_tasks_options(options, screen)
        split, findings = load_split(
            task_spec(model.info.task).reading(),
            specs,
            model.predictor.reading(options, labelled=True),
            labels=model.predictor.labels,
            trained_columns=model.info.columns,
            workdir=scratch.work,
        )
        print_findings(findings, screen.console)
        with model.running(options, screen) as runtime:
            evaluation = evaluate_by(options.by, model.predictor, split, runtime, options)
        for warning in evaluation.warnings:
            screen.show(Notice(warning, warning=True))
        return extract(evaluation)


def _in_workers(folder: Path, data: Any, options: ScoreOptions, extract: Extract[Result]) -> Result:
    with scratch_folders() as scratch:
        specs = stage(data, scratch.inputs)
        count = workers_to_start(options.processes)
        return in_workers(count, _evaluate_in_worker, folder, specs, options, extract)


def _evaluate_in_worker(
    folder: Path, specs: list[str], options: ScoreOptions, extract: Extract[Result]
) -> Result:
    with model_session(), shared_model(folder, options) as model:
        return _evaluate(model, specs, options, extract)
