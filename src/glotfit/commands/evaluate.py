"""`evaluate`: a model's scores on labelled data, overall and for each value of the column `--by`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from glotfit.commands.model import LoadedModel, model_for_workers, shared_model
from glotfit.commands.request import scratch_folders
from glotfit.config.commands import EvaluateOptions, ScoreOptions
from glotfit.config.data import RetrievalOptions
from glotfit.data import Row, load_split, stage
from glotfit.events import Notice
from glotfit.metrics.groups import Scores, by_column
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor
from glotfit.report.terminal.check import print_findings
from glotfit.runs.predictions import Record
from glotfit.tasks import task_spec

Result = TypeVar("Result")
# Takes what the caller wants of an evaluation, while the rows are still there to be read.
Extract = Callable[[Evaluation], Result]


def evaluate_run(
    run: str | os.PathLike[str], data: Any, options: ScoreOptions, owns_process: bool = False
) -> tuple[str, dict[str, Any]]:
    """The name of the run's task, and its model's scores."""
    with _with_staged_corpus(options) as options:
        return _load_and_evaluate(run, data, options, _scores, owns_process)


def evaluate(model: LoadedModel, data: Any, options: ScoreOptions) -> dict[str, Any]:
    """`overall`, `by_lang` and the task's other scores, as in metrics.json."""
    with _with_staged_corpus(options) as options:
        return _evaluate(model, data, options, _scores)


def scored_records(run: str | os.PathLike[str], data: Any, options: ScoreOptions) -> list[Record]:
    """Each row's reference and raw output, as a run stores them in predictions/."""
    _, records = _load_and_evaluate(run, data, options, _records)
    return records


def model_records(model: LoadedModel, data: Any, options: ScoreOptions) -> list[Record]:
    """The same from a model that is open already."""
    return _evaluate(model, data, options, _records)


def evaluate_by(
    column: str | None,
    predictor: Predictor,
    rows: Iterable[Row],
    executor: Executor,
    options: EvaluateOptions,
) -> Evaluation:
    """What `predictor.evaluate` gives, with `by_column` among its scores if a column is named."""
    evaluation = predictor.evaluate(rows, executor, options)

    def evaluate_again(positions: np.ndarray) -> Scores:
        wanted = set(positions.tolist())
        part = [row for position, row in enumerate(evaluation.rows) if position in wanted]
        return predictor.evaluate(part, executor, options).scores

    return with_by_column(column, replace(evaluation, scores_of=evaluation.scores_of or evaluate_again))


def with_by_column(column: str | None, evaluation: Evaluation) -> Evaluation:
    """The same for an evaluation that has its `scores_of`."""
    scores = evaluation.scores
    if column is not None and evaluation.scores_of:
        values = [row.by for row in evaluation.rows]
        scores = scores | by_column(column, values, evaluation.scores_of)
    # An evaluation may be kept until a run ends, and `scores_of` holds on to large arrays.
    return replace(evaluation, scores=scores, scores_of=None)


@contextmanager
def _with_staged_corpus(options: ScoreOptions) -> Iterator[ScoreOptions]:
    """The options, with files in place of a corpus or qrels that are piped or in memory."""
    with scratch_folders() as scratch:
        staged = {
            name: stage(getattr(options, name), scratch.inputs) for name in RetrievalOptions.model_fields
        }
        yield options.model_copy(update=staged)


def _scores(evaluation: Evaluation) -> dict[str, Any]:
    return evaluation.scores


def _records(evaluation: Evaluation) -> list[Record]:
    return list(evaluation.records())


def _load_and_evaluate(
    run: str | os.PathLike[str],
    data: Any,
    options: ScoreOptions,
    extract: Extract[Result],
    owns_process: bool = False,
) -> tuple[str, Result]:
    if found := model_for_workers(run, options):
        return found.task, _in_workers(found.folder, data, options, extract)
    with shared_model(run, options) as model, model.session() if owns_process else nullcontext():
        return model.info.task, _evaluate(model, data, options, extract)


def _evaluate(model: LoadedModel, data: Any, options: ScoreOptions, extract: Extract[Result]) -> Result:
    if model.workers_to_start(options):
        return _in_workers(model.folder, data, options, extract)
    screen = model.screen()
    with scratch_folders() as scratch, screen.watching():
        specs = stage(data, scratch.inputs)
        model.warn_of_other_tasks_options(options, screen)
        split, findings = load_split(
            task_spec(model.info.task).data_spec(),
            specs,
            model.predictor.data_options(options, labelled=True),
            labels=model.predictor.labels,
            trained_columns=model.info.columns,
            workdir=scratch.work,
        )
        print_findings(findings, screen.console)
        with model.running(options, screen) as executor:
            evaluation = evaluate_by(options.by, model.predictor, split, executor, options)
        for warning in evaluation.warnings:
            screen.show(Notice(warning, warning=True))
        return extract(evaluation)


def _in_workers(folder: Path, data: Any, options: ScoreOptions, extract: Extract[Result]) -> Result:
    from glotfit.engine.distributed.launch import in_workers, workers_to_start  # it imports torch

    with scratch_folders() as scratch:
        specs = stage(data, scratch.inputs)
        count = workers_to_start(options.processes)
        return in_workers(count, _evaluate_in_worker, folder, specs, options, extract)


def _evaluate_in_worker(
    folder: Path, specs: list[str], options: ScoreOptions, extract: Extract[Result]
) -> Result:
    with shared_model(folder, options) as model, model.session():
        return _evaluate(model, specs, options, extract)
