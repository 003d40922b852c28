"""`evaluate`: a model's scores on labelled data, overall and for each value of the column `--by`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from glotfit.commands.model import LoadedModel, model_for_workers, shared_model
from glotfit.commands.relatives import with_groups
from glotfit.commands.request import scratch_folders
from glotfit.commands.training.data import learned_rows
from glotfit.config.commands import EvaluateOptions, ScoreOptions
from glotfit.config.data import RetrievalOptions
from glotfit.config.ranking import RankingOptions
from glotfit.data import Row, Split, load_split, stage
from glotfit.data.rows.row import UNDETERMINED
from glotfit.events import Notice
from glotfit.metrics.groups import Scores, by_column
from glotfit.models.backends import Executor
from glotfit.models.trimmed import readable_part
from glotfit.predictor import Evaluation, Predictor, VectorPredictor
from glotfit.report.score_tables import used_rows_notes
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs.calibration import CALIBRATED_ROWS, calibrated_among
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.runs.records import EXPORT_INFO, MODEL_INFO
from glotfit.tasks import task_spec
from glotfit.tasks.classify.label_order import check_label_order

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Purpose(Generic[Result]):
    """What the caller wants of an evaluation."""

    extract: Callable[[Evaluation], Result]  # called while the rows are still there to be read
    judges: bool = True  # if so, learned rows are left out, and those that `calibrate` used are counted
    compared: Sequence[Path] = ()  # all the models of a comparison, whose learned rows are left out together
    groups_by: Path | None = None  # the model whose vectors find translations, if intervals are to follow


def evaluate_run(
    run: str | os.PathLike[str], data: Any, options: ScoreOptions, owns_process: bool = False
) -> tuple[str, Scores]:
    """The name of the run's task, and its model's scores."""
    with _with_staged_corpus(options) as options:
        return _load_and_evaluate(run, data, options, _Purpose(_scores), owns_process)


def evaluate(model: LoadedModel, data: Any, options: ScoreOptions) -> Scores:
    """`overall`, `by_lang` and the task's other scores, as in metrics.json."""
    with _with_staged_corpus(options) as options:
        return _evaluate(model, data, options, _Purpose(_scores))


def evaluate_together(
    runs: Sequence[RunFolder], data: Any, options: ScoreOptions, owns_process: bool
) -> list[tuple[Scores, list[Record]]]:
    """Each run's scores and records, on the rows that none has learned. The first one's have all groups."""
    folders = [run.model for run in runs]
    # Training blurs the texts of one class, so the starting model tells translations best.
    encoder = runs[0].start if runs[0].start.is_dir() else runs[0].model
    results: list[tuple[Scores, list[Record]]] = []
    with _with_staged_corpus(options) as options, scratch_folders() as scratch:
        specs = stage(data, scratch.inputs)  # a pipe can be read only once
        for folder in folders:
            purpose = _Purpose(_scores_and_records, compared=folders, groups_by=None if results else encoder)
            results.append(_load_and_evaluate(folder, specs, options, purpose, owns_process)[1])
    return results


def scored_records(run: str | os.PathLike[str], data: Any, options: ScoreOptions) -> list[Record]:
    """Each row's reference and raw output, as a run stores them in predictions/. Learned rows stay."""
    _, records = _load_and_evaluate(run, data, options, _Purpose(_records, judges=False))
    return records


def model_records(model: LoadedModel, data: Any, options: ScoreOptions) -> list[Record]:
    """The same from a model that is open already."""
    return _evaluate(model, data, options, _Purpose(_records, judges=False))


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


def _scores(evaluation: Evaluation) -> Scores:
    return evaluation.scores


def _records(evaluation: Evaluation) -> list[Record]:
    return list(evaluation.records())


def _scores_and_records(evaluation: Evaluation) -> tuple[Scores, list[Record]]:
    return evaluation.scores, _records(evaluation)


def _load_and_evaluate(
    run: str | os.PathLike[str],
    data: Any,
    options: ScoreOptions,
    purpose: _Purpose[Result],
    owns_process: bool = False,
) -> tuple[str, Result]:
    if found := model_for_workers(run, options):
        return found.task, _in_workers(found.folder, data, options, purpose)
    with shared_model(run, options) as model, model.session() if owns_process else nullcontext():
        return model.info.task, _evaluate(model, data, options, purpose)


def _evaluate(model: LoadedModel, data: Any, options: ScoreOptions, purpose: _Purpose[Result]) -> Result:
    if model.workers_to_start(options):
        return _in_workers(model.folder, data, options, purpose)
    screen = model.screen()
    with scratch_folders() as scratch, screen.watching():
        specs = stage(data, scratch.inputs)
        model.warn_of_other_tasks_options(options, screen)
        data_spec = task_spec(model.info.task).data_spec()
        split, findings = load_split(
            data_spec,
            specs,
            model.predictor.data_options(options, labelled=True),
            labels=model.predictor.labels,
            trained_columns=model.info.columns,
            trained_languages=model.info.languages,
            workdir=scratch.work,
        )
        if purpose.groups_by:
            split, found = with_groups(
                split, data_spec, model.predictor.labels, str(purpose.groups_by), options
            )
            findings += found
        print_findings(findings, screen.console)
        split = readable_part(split, model.info, screen.show)
        facts: Scores = {}
        if purpose.judges:
            split, facts = _without_learned(split, purpose.compared or [model.folder])
            if not facts and _may_have_learned(model):
                screen.say(
                    "There is no record here of the rows that this model has learned, so all are scored."
                )
        evaluation = _evaluation(model, split, options, screen)
        check_label_order(model.folder, model.predictor.labels, evaluation)
        for warning in evaluation.warnings:
            screen.show(Notice(warning, warning=True))
        if purpose.judges and (calibrated := calibrated_among(model.run, model.folder, evaluation.records())):
            facts[CALIBRATED_ROWS] = calibrated
        if not purpose.compared:  # `compare` says it once, for all its runs
            for note in used_rows_notes(facts):
                screen.show(Notice(note, warning="all_learned" in facts))
        return purpose.extract(replace(evaluation, scores=evaluation.scores | facts))


def _evaluation(model: LoadedModel, split: Split, options: ScoreOptions, screen: Screen) -> Evaluation:
    if isinstance(model.predictor, VectorPredictor) and _asks_for_search(options):
        from glotfit.commands.evaluate_search import evaluate_search  # it imports Arrow

        return with_by_column(options.by, evaluate_search(model, split, options, screen))
    with model.running(options, screen) as executor:
        evaluation = evaluate_by(options.by, model.predictor, split, executor, options)
    if split.corpora and evaluation.scores["overall"].get("ndcg_at_10") is not None:
        screen.say(_scope_of_vectors(split))
    return evaluation


def _asks_for_search(options: ScoreOptions) -> bool:
    return isinstance(options, RankingOptions) and bool(options.changed(RankingOptions.model_fields))


def _scope_of_vectors(split: Split) -> str:
    scope = "the whole corpus"
    has_languages = len({row.lang for row in split.corpora[0].rows}) > 1
    if has_languages and any(row.extra is None and row.target_lang != UNDETERMINED for row in split):
        scope = "only the texts in its answer's language"
    return (
        f"Scored as in training: the vectors of whole texts alone, with each query searching {scope}. "
        "To score what `search` does, give --match both."
    )


def _may_have_learned(model: LoadedModel) -> bool:
    """Whether it is glotfit's own, and of a task whose runs know their learned rows."""
    is_own = any((model.folder / name).is_file() for name in (MODEL_INFO, EXPORT_INFO))
    return is_own and task_spec(model.info.task).data_spec().keeps_scored_rows_apart


def _without_learned(split: Split, folders: Sequence[Path]) -> tuple[Split, Scores]:
    """The rows that none of the models has learned, or all if there are none; and the keys that say so."""
    known = [learned for learned in map(learned_rows, folders) if learned is not None]
    if not known:
        return split, {}
    is_learned = reduce(or_, known).among(split)
    facts = {"learned_rows": int(is_learned.sum())}
    if is_learned.all():
        return split, facts | {"all_learned": True}
    return split.part(~is_learned), facts


def _in_workers(folder: Path, data: Any, options: ScoreOptions, purpose: _Purpose[Result]) -> Result:
    from glotfit.engine.distributed.launch import in_workers, workers_to_start  # it imports torch

    with scratch_folders() as scratch:
        specs = stage(data, scratch.inputs)
        count = workers_to_start(options.processes)
        return in_workers(count, _evaluate_in_worker, folder, specs, options, purpose)


def _evaluate_in_worker(
    folder: Path, specs: list[str], options: ScoreOptions, purpose: _Purpose[Result]
) -> Result:
    with shared_model(folder, options) as model, model.session():
        return _evaluate(model, specs, options, purpose)
