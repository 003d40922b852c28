"""Every command, declared once. Its Python function and its subcommand follow, as `declaration.py` says.

Each imports its work from `commands/` only when it runs, so that `--help` is quick.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from glotfit.api.declaration import Argument, Caller, Command, TaskSettings, check_path, showing_progress
from glotfit.api.results import Calibration, Check, Comparison, Metrics, Predictions, Rows, Run, SplitScores
from glotfit.api.types import Data, Where
from glotfit.config.base import Options
from glotfit.config.blend import BlendOptions
from glotfit.config.commands import (
    AuditOptions,
    CalibrateOptions,
    CompareOptions,
    ExportOptions,
    GenerateOptions,
    PredictOptions,
    ResumeOptions,
    ScoreOptions,
    SuggestOptions,
)
from glotfit.config.data import ClassesOptions, RetrievalOptions
from glotfit.config.matching import DedupeOptions, MineOptions
from glotfit.config.search import SearchOptions
from glotfit.config.serve import ServeOptions
from glotfit.config.students import DistillOptions
from glotfit.config.train import CorpusOptions
from glotfit.tasks import TASKS, task_spec
from glotfit.terminal import printable

if TYPE_CHECKING:
    from glotfit.runs.folder import RunFolder

Function = TypeVar("Function", bound=Callable[..., Any])

_FILES = "files, folders, a.txt+b.txt, data/{lang}.csv, file.csv@en, URLs, or - for standard input"
_FILES_OR_TABLES = "files, folders or URLs; or a frame, an Arrow table, a dataset or a list of dicts"
_TO_A_FILE = "write the rows to this file, in the format that its ending names, and return None"

_TASK = Argument("TASK", " | ".join(TASKS))
_RUN = Argument("RUN", "the run's folder", is_path=True)
_MODEL = Argument("RUN", "a run, a model folder, an export, or a model's name on the hub", is_path=True)
_DATA = Argument("DATA", _FILES, _FILES_OR_TABLES, many=True)
_CONFIG = Argument(
    "FILE",
    "TOML or YAML with any setting; flags win",
    "a TOML or YAML file with any of these settings; keywords win over it",
    is_path=True,
)
_RUN_OUT = Argument("RUN", "the run's folder; repeating the command resumes it", is_path=True)
_OVERWRITE = Argument("", "replace the run that is in the folder")
_PREDICTIONS_OUT = Argument(
    "FILE",
    "a path or URL that ends in .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .npy, perhaps with .gz, .bz2, "
    ".xz or .zip; other endings give plain lines. A translator writes a file for each target where it has "
    "{lang} (default: JSON Lines on standard output)",
    _TO_A_FILE,
    is_path=True,
    shell_default="-",
)
_ROWS_OUT = Argument(
    "FILE",
    "a path or URL that ends in .xlsx, .csv, .tsv, .json, .jsonl or .parquet "
    "(default: JSON Lines on standard output)",
    _TO_A_FILE,
    is_path=True,
    shell_default="-",
)


# In the order of this file, which is that of `glotfit --help`.
COMMANDS: dict[str, Command] = {}


def command(has_json: bool = False, flags: Sequence[type[Options]] = ()) -> Callable[[Function], Function]:
    """Declare a command.

    Args:
        has_json: whether --json prints the result
        flags: for a command with `TaskSettings`, the options that have flags, if not all of the task's do
    """

    def add(function: Function) -> Function:
        COMMANDS[function.__name__] = Command(function, has_json, flags)
        return function

    return add


@command(has_json=True, flags=[CorpusOptions, ClassesOptions, RetrievalOptions])
def check(
    task: Annotated[str | None, _TASK] = None,
    data: Annotated[Data, _DATA] = None,
    *,
    config: Annotated[Where | None, _CONFIG] = None,
    options: TaskSettings,
    caller: Caller,
) -> Check:
    """What is in my data, and what will go wrong?

    It takes the arguments of `train`, and ignores those that do not bear on the data.
    """
    _check_task(task, config, options)
    from glotfit.commands.check import checked
    from glotfit.report.terminal.check import print_check

    with showing_progress(), checked({"task": task, "data": data, "config": config, **options}) as corpus:
        if caller.wants_tables:
            print_check(corpus, caller.console)
        return cast(Check, corpus.to_json())


@command()
def train(
    task: Annotated[str | None, _TASK] = None,
    data: Annotated[Data, _DATA] = None,
    *,
    out: Annotated[Where | None, _RUN_OUT] = None,
    config: Annotated[Where | None, _CONFIG] = None,
    overwrite: Annotated[bool, _OVERWRITE] = False,
    options: TaskSettings,
    caller: Caller,
) -> Run:
    """Check the data, train, keep the best weights, score them and write a report."""
    _check_task(task, config, options)
    from glotfit.commands.train import train

    request = {"task": task, "data": data, "out": out, "config": config, "overwrite": overwrite, **options}
    with showing_progress():
        folder = train(request)
    return _summarized(folder, caller)


@command()
def tune(
    task: Annotated[str | None, _TASK] = None,
    data: Annotated[Data, _DATA] = None,
    *,
    out: Annotated[Where | None, _RUN_OUT] = None,
    config: Annotated[Where | None, _CONFIG] = None,
    overwrite: Annotated[bool, _OVERWRITE] = False,
    options: TaskSettings,
    caller: Caller,
) -> Run:
    """The best model in --max-minutes: try starting models and settings, then train.

    It takes the arguments of `train`. `max_minutes` is needed, and here limits the whole command. A setting
    that you give, such as `model` or `lr`, is not searched. The run's metrics list the `trials`.
    """
    began = time.monotonic()  # the budget pays for importing torch too
    _check_task(task, config, options)
    from glotfit.commands.tune import tune

    request = {"task": task, "data": data, "out": out, "config": config, "overwrite": overwrite, **options}
    with showing_progress():
        folder = tune(request, began)
    return _summarized(folder, caller)


@command()
def resume(run: Annotated[Where, _RUN], *, options: ResumeOptions, caller: Caller) -> Run:
    """Go on after Ctrl-C, a crash or a move, or extend a run.

    A later `epochs`, `max_steps` or `max_minutes` extends it.
    """
    from glotfit.commands.tune import resume

    with showing_progress():
        folder = resume(_original(run), options)
    return _summarized(folder, caller)


@command(has_json=True)
def evaluate(
    run: Annotated[Where, _MODEL], data: Annotated[Data, _DATA], *, options: ScoreOptions, caller: Caller
) -> SplitScores:
    """Scores on labelled data, overall and for each language.

    Rows that the model has learned are left out, and counted in `learned_rows`.
    """
    from glotfit.commands.evaluate import evaluate_run
    from glotfit.report.terminal.tables import print_scores

    task, scores = evaluate_run(run, data, options, owns_process=caller.owns_process)
    if caller.wants_tables:
        print_scores("Scores", scores, caller.console, task_spec(task))
    return cast(SplitScores, scores)


@command()
def predict(
    run: Annotated[Where, _MODEL],
    data: Annotated[Data, _DATA],
    *,
    out: Annotated[Where | None, _PREDICTIONS_OUT] = None,
    options: PredictOptions,
    caller: Caller,
) -> Predictions:
    """One result for each input row, in input order.

    The results are those of `Model.predict`. Here a string is always a path. For texts, call
    `glotfit.load(run)(texts)`.
    """
    from glotfit.commands.predict import predict_run

    return predict_run(run, data, out, options, owns_process=caller.owns_process)


@command()
def generate(
    run: Annotated[Where, _RUN],
    prompt: Annotated[str, Argument("TEXT", "text to go on from", is_flag=True)] = "",
    *,
    options: GenerateOptions,
    caller: Caller,
) -> str:
    """Sample text from a language model.

    It returns the prompt with its continuation.
    """
    from glotfit.commands.generate import generate_run

    text = generate_run(run, options.updated(prompt=prompt), owns_process=caller.owns_process)
    if caller.is_shell:
        print(printable(text, keep_newlines=True) if sys.stdout.isatty() else text)
    return text


@command(has_json=True)
def calibrate(
    run: Annotated[Where, _RUN],
    data: Annotated[
        Data,
        Argument(
            "DATA", "labelled data; by default the rows named last time, or the validation rows", many=True
        ),
    ] = None,
    *,
    options: CalibrateOptions,
    caller: Caller,
) -> Calibration:
    """Choose a classifier's thresholds or when it abstains, or a tagger's recall."""
    from glotfit.commands.calibrate import calibrate, print_result

    with ExitStack() as stack, showing_progress():
        runs_model = data is not None or options.max_error or options.target_recall  # else it needs no torch
        if runs_model and caller.owns_process:
            from glotfit.commands.session import model_session

            stack.enter_context(model_session())
        result = calibrate(_original(run), data, options)
    print_result(result, caller.console)
    return cast(Calibration, result)


@command()
def audit(
    data: Annotated[
        Data, Argument("DATA", f"a run, or {_FILES}", f"a run, or {_FILES_OR_TABLES}", many=True)
    ],
    *,
    out: Annotated[Where | None, _ROWS_OUT] = None,
    options: AuditOptions,
) -> Rows:
    """Which labels are probably wrong?

    The most doubtful row comes first, and its `score` is the probability that its label is wrong.
    Of a run with folds, the out-of-fold predictions are used.
    """
    from glotfit.commands.audit import audit

    return audit(data, out, options)


@command()
def suggest(
    run: Annotated[Where, _MODEL],
    data: Annotated[Data, _DATA],
    *,
    out: Annotated[Where | None, _ROWS_OUT] = None,
    options: SuggestOptions,
    caller: Caller,
) -> Rows:
    """Which rows should I label next?

    Of the unlabelled rows in `data`, it chooses uncertain and varied ones, spread over the languages.
    """
    from glotfit.commands.suggest import suggest

    return suggest(run, data, out, options, owns_process=caller.owns_process)


_QUERIES = Argument(
    "FILE",
    "many queries; --source names their column",
    "in place of `query`: a file or a table of queries, or a list of texts",
)


@command()
def search(
    run: Annotated[Where, _MODEL],
    corpus: Annotated[Data, Argument("CORPUS", _FILES, _FILES_OR_TABLES, many=True)],
    *,
    queries: Annotated[Data, _QUERIES] = None,
    out: Annotated[Where | None, _ROWS_OUT] = None,
    options: SearchOptions,
    caller: Caller,
) -> Rows:
    """The texts of a corpus that best answer a query, in any language.

    There is a row for each hit of each query, the best first. `score` is what ranked it, `passage` is the
    text's best passage, and `cosine` is that passage's.
    """
    from glotfit.commands.search import search

    return search(run, corpus, queries, out, options, owns_process=caller.owns_process)


_SOURCE = Argument("SOURCE", "a file, a folder or a URL, such as news.txt@de", _FILES_OR_TABLES)


@command()
def mine(
    run: Annotated[Where, _MODEL],
    source: Annotated[Data, _SOURCE],
    target: Annotated[Data, Argument("TARGET", "the other collection")],
    *,
    out: Annotated[Where | None, _ROWS_OUT] = None,
    options: MineOptions,
    caller: Caller,
) -> Rows:
    """Find the translations in two collections that are not aligned.

    The surest pair comes first. `train` can read the rows.
    """
    from glotfit.commands.mine import mine

    return mine(run, source, target, out, options, owns_process=caller.owns_process)


@command()
def dedupe(
    run: Annotated[Where, _MODEL],
    data: Annotated[Data, _DATA],
    *,
    out: Annotated[Where | None, _ROWS_OUT] = None,
    options: DedupeOptions,
    caller: Caller,
) -> Rows:
    """Group near-duplicates, across languages too.

    Each row comes back with its `group`.
    """
    from glotfit.commands.dedupe import dedupe

    return dedupe(run, data, out, options, owns_process=caller.owns_process)


@command(has_json=True)
def compare(
    *runs: Annotated[
        Where | Iterable[Where], Argument("RUN", "each later run is held against the first", many=True)
    ],
    options: CompareOptions,
    caller: Caller,
) -> Comparison:
    """Which run is better, and is it more than noise?

    It gives the settings that differ, and each later run's paired difference from the first.
    With `data`, the runs are scored on those of its rows that none of them has learned.
    """
    paths = _run_paths(runs)
    from glotfit.commands.compare import compare
    from glotfit.report.terminal.tables import print_comparison

    with showing_progress():
        result = compare(paths, options, owns_process=caller.owns_process)
    if caller.wants_tables:
        print_comparison(result, caller.console, task_spec(result["task"]))
    return cast(Comparison, result)


@command()
def blend(
    *runs: Annotated[
        Where | Iterable[Where], Argument("RUN", "classifiers or taggers with the same labels", many=True)
    ],
    options: BlendOptions,
    caller: Caller,
) -> Run:
    """Join runs into an ensemble, which is a run like any other.

    The weights come from validation rows that none of them learned, or are equal.
    """
    paths = _run_paths(runs)
    from glotfit.commands.blend import blend

    with showing_progress():
        folder = blend([_original(path) for path in paths], options)
    return _summarized(folder, caller)


@command()
def distill(
    run: Annotated[Where, _MODEL],
    data: Annotated[
        Data, Argument("DATA", "more texts to learn from; they need no labels", many=True)
    ] = None,
    *,
    options: DistillOptions,
    caller: Caller,
) -> Run:
    """Train a small, fast student on a classifier's or an embedder's outputs.

    `run` is the teacher. One that is no run needs some `data`.
    """
    from glotfit.commands.distill import distill

    with showing_progress():
        folder = distill(run, data, options)
    return _summarized(folder, caller)


@command()
def export(run: Annotated[Where, _MODEL], *, options: ExportOptions, caller: Caller) -> Path | Any:
    """Write the model in another tool's format, and check it.

    It returns the folder, or Flair's file. For a remote `out`, it returns the URL as a string.
    """
    from glotfit.commands.export import export

    with showing_progress():
        result = export(run, options)
    # For Flair, standard output is the file's path alone: scripts read it.
    console = caller.messages if options.format == "flair" else caller.console
    for remark in result.remarks:
        console.print(printable(remark))
    if result.warning:
        console.print(f"Warning: {result.warning}", style="yellow")
    if caller.is_shell:
        print(printable(str(result.location)))
    return result.location


@command()
def serve(
    run: Annotated[
        Where | Iterable[Where],
        Argument("RUN", f"{_MODEL.help}; among several, a request chooses by `model`", many=True),
    ],
    *,
    options: ServeOptions,
    caller: Caller,
) -> None:
    """Answer over HTTP, with a page to try the models.

    `run` may be a list.
    It returns after SIGTERM or Ctrl-C, once the accepted requests are answered or five seconds have passed.
    """
    from glotfit.commands.serve import serve

    serve(_run_paths([run]), options, announce=caller.console.print, owns_process=caller.owns_process)


@command()
def demo(
    out: Annotated[
        Where, Argument("RUN", "the run's folder (default: runs/demo)", is_path=True, is_flag=True)
    ] = "runs/demo",
) -> Run:
    """Train on the bundled sample and show the result."""
    from glotfit.commands.demo import demo

    with showing_progress():
        folder = demo(out)
    return _as_run(folder)


def _check_task(task: str | None, config: Where | None, settings: TaskSettings) -> None:
    """Refuse a wrong name before torch is imported. A config file may name the task instead."""
    if task is not None or config is None:
        task_spec(task).settings.refuse_unused(settings)


def _run_paths(runs: Iterable[Where | Iterable[Where]]) -> list[Where]:
    """Each argument may be a run or a list of runs."""
    paths: list[Where] = []
    for run in runs:
        if isinstance(run, str | os.PathLike) or not isinstance(run, Iterable):
            paths.append(run)
        else:
            paths.extend(run)
    for path in paths:
        check_path(path, "run")
    return paths


def _original(run: Where) -> Where:
    """A change to a remote run must reach the store, and not only the local copy."""
    return run.url if isinstance(run, Run) and run.url else run


def _as_run(folder: "RunFolder") -> Run:
    return Run(folder.path, cast(Metrics, folder.read_metrics()), folder.url)


def _summarized(folder: "RunFolder", caller: Caller) -> Run:
    from glotfit.report.terminal.tables import print_summary

    metrics = folder.read_metrics()
    print_summary(metrics, str(folder), caller.console, task_spec(metrics["task"]))
    return _as_run(folder)
