"""Each command: its arguments, and how its result is printed. Heavy imports wait until one runs."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from glotfit import api
from glotfit.api.support import leads, showing_progress
from glotfit.cli.flags import Parser
from glotfit.config import commands as options
from glotfit.config.data import RetrievalOptions
from glotfit.config.students import DistillOptions
from glotfit.config.train import CorpusOptions
from glotfit.tasks import TASKS, task_spec
from glotfit.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console

    from glotfit.runs.folder import RunFolder

_TASK_HELP = " | ".join(TASKS)
_DATA_HELP = "files, folders, a.txt+b.txt, data/{lang}.csv, file.csv@en, URLs, or - for standard input"
_OUT_HELP = (
    "a path or URL that ends in .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .npy, perhaps with .gz, .bz2, "
    ".xz or .zip; other endings give plain lines (default: JSON Lines on standard output)"
)
_LIST_HELP = (
    "a path or URL that ends in .xlsx, .csv, .tsv, .json, .jsonl or .parquet "
    "(default: JSON Lines on standard output)"
)


def _stdout() -> "Console":
    from glotfit.report.terminal.screen import plain_console

    return plain_console()


def _stderr() -> "Console":
    from glotfit.report.terminal.screen import plain_console

    return plain_console(stderr=True)


def _summarize(run: "RunFolder") -> None:
    from glotfit.report.terminal.scores import print_summary

    if leads():
        print_summary(run.read_metrics(), str(run), _stdout())


def _add_run(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")


def _add_model(parser: Parser, with_data: bool = False) -> None:
    parser.add_argument("run", metavar="RUN", help="a run, a model folder, or a model's name on the hub")
    if with_data:
        parser.add_argument("data", metavar="DATA", nargs="+", help=_DATA_HELP)


def _add_out(parser: Parser) -> None:
    parser.add_argument("--out", metavar="RUN", help="the run's folder; repeating the command resumes it")
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_task_and_data(parser: Parser) -> None:
    parser.add_argument("task", metavar="TASK", nargs="?", help=_TASK_HELP)
    parser.add_argument("data", metavar="DATA", nargs="*", help=_DATA_HELP)
    parser.add_argument("--config", metavar="FILE", help="TOML or YAML with any setting; flags win")
    parser.usage = "%(prog)s TASK DATA... [options]"


def _read_task_and_data(parser: Parser, arguments: list[str]) -> dict[str, Any]:
    values = parser.read(arguments)
    if "task" in values or "config" not in values:
        task_spec(values.get("task"))  # a wrong name is refused before torch is imported
    if leads():
        _warn_of_spilled_files(arguments, values.get("data", []))
    return values


def _warn_of_spilled_files(arguments: list[str], data: list[str]) -> None:
    """A shell expands `--test */test.csv` to several words, and all but the first become training data."""
    for place, flag in enumerate(arguments):
        follows_data = any(word in data for word in arguments[:place])
        if flag not in ("--valid", "--test") or not follows_data:
            continue
        spilled = list(takewhile(lambda word: word in data, arguments[place + 2 :]))
        if not spilled or arguments[place + 1] == "none":
            continue
        files = printable(spilled[0])
        if len(spilled) > 1:
            files += f" and {len(spilled) - 1:,} more"
        _stderr().print(
            f"Warning: {flag} takes one value, so the training data includes {files}. "
            f"To score on several files, repeat {flag}, or write data/{{lang}}/file.csv.",
            style="yellow",
        )


def check(parser: Parser, arguments: list[str]) -> None:
    """what is in my data, and what will go wrong?"""
    _add_task_and_data(parser)
    _add_json(parser)
    parser.add_options([CorpusOptions, RetrievalOptions])
    values = _read_task_and_data(parser, arguments)
    from glotfit.commands.check import checked
    from glotfit.report.terminal.check import print_check

    as_json = values.pop("json", False)
    with showing_progress(), checked(values) as corpus:
        if as_json:
            print(json.dumps(corpus.to_json()))
        else:
            print_check(corpus, _stdout())


def train(parser: Parser, arguments: list[str]) -> None:
    """check, train, keep the best weights, score them and write a report"""
    _add_task_and_data(parser)
    _add_out(parser)
    tasks = list(TASKS)
    if arguments and arguments[0] in TASKS:
        tasks = [arguments[0]]
    parser.add_options([task_spec(name).settings for name in tasks])
    values = _read_task_and_data(parser, arguments)
    from glotfit.commands.train import train

    with showing_progress():
        run = train(values)
    _summarize(run)


def resume(parser: Parser, arguments: list[str]) -> None:
    """go on after Ctrl-C, a crash or a move, or extend a run"""
    _add_run(parser)
    parser.add_options([options.ResumeOptions])
    values = parser.read(arguments)
    from glotfit.commands.train import resume

    with showing_progress():
        run = resume(values.pop("run"), values)
    _summarize(run)


def evaluate(parser: Parser, arguments: list[str]) -> None:
    """scores, overall and per language"""
    _add_model(parser, with_data=True)
    _add_json(parser)
    parser.add_options([options.ScoreOptions])
    values = parser.read(arguments)
    from glotfit.commands.evaluate import evaluate_run
    from glotfit.commands.session import model_session
    from glotfit.report.terminal.scores import print_scores

    as_json = values.pop("json", False)
    with model_session():
        task, scores = evaluate_run(values.pop("run"), values.pop("data"), values)
    if not leads():
        return
    if as_json:
        print(json.dumps(scores))
    else:
        print_scores("Scores", scores, _stdout(), task)


def predict(parser: Parser, arguments: list[str]) -> None:
    """one result per input row, in input order"""
    _add_model(parser, with_data=True)
    parser.add_argument("--out", metavar="FILE", help=_OUT_HELP)
    parser.add_options([options.PredictOptions])
    values = parser.read(arguments)
    from glotfit.commands.predict import predict_run

    predict_run(values.pop("run"), values.pop("data"), values.pop("out", "-"), values, owns_process=True)


def serve(parser: Parser, arguments: list[str]) -> None:
    """answer over HTTP, with a page to try the model"""
    _add_model(parser)
    parser.add_options([options.ServeOptions])
    values = parser.read(arguments)
    from glotfit.commands.serve import serve

    serve(values.pop("run"), values, announce=lambda url: print(url, flush=True), owns_process=True)


def generate(parser: Parser, arguments: list[str]) -> None:
    """sample from a language model"""
    _add_run(parser)
    parser.add_options([options.GenerateOptions])
    values = parser.read(arguments)
    from glotfit.commands.session import model_session

    with model_session():
        text = api.generate(**values)
    if sys.stdout.isatty():
        text = printable(text, keep_newlines=True)
    print(text)


def calibrate(parser: Parser, arguments: list[str]) -> None:
    """refit a classifier's probabilities, and choose its thresholds or when it abstains"""
    _add_run(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="*", help="labelled data; by default the validation rows"
    )
    _add_json(parser)
    parser.add_options([options.CalibrateOptions])
    values = parser.read(arguments)
    from glotfit.commands.calibrate import calibrate
    from glotfit.report.terminal.calibration import print_calibration

    as_json = values.pop("json", False)
    with ExitStack() as stack, showing_progress():
        if "data" in values or "max_error" in values:  # thresholds on stored rows need no torch
            from glotfit.commands.session import model_session

            stack.enter_context(model_session())
        result = calibrate(values.pop("run"), values.pop("data", None), values)
    if as_json:
        print_calibration(result, _stderr())
        print(json.dumps(result))
    else:
        print_calibration(result, _stdout())


def audit(parser: Parser, arguments: list[str]) -> None:
    """which labels are probably wrong?"""
    parser.add_argument("data", metavar="DATA", nargs="+", help=f"a run, or {_DATA_HELP}")
    parser.add_argument("--out", metavar="FILE", help=_LIST_HELP)
    parser.add_options([options.AuditOptions])
    values = parser.read(arguments)
    from glotfit.commands.audit import audit

    audit(values.pop("data"), values.pop("out", "-"), values)


def suggest(parser: Parser, arguments: list[str]) -> None:
    """which rows should I label next?"""
    _add_model(parser, with_data=True)
    parser.add_argument("--out", metavar="FILE", help=_LIST_HELP)
    parser.add_options([options.SuggestOptions])
    values = parser.read(arguments)
    from glotfit.commands.suggest import suggest

    suggest(values.pop("run"), values.pop("data"), values.pop("out", "-"), values, owns_process=True)


def search(parser: Parser, arguments: list[str]) -> None:
    """the texts of a corpus that are nearest to a query, in any language"""
    _add_model(parser)
    parser.add_argument("corpus", metavar="CORPUS", nargs="+", help=_DATA_HELP)
    parser.add_argument("--queries", metavar="FILE", help="many queries; --source names their column")
    parser.add_argument("--out", metavar="FILE", help=_LIST_HELP)
    parser.add_options([options.SearchOptions])
    values = parser.read(arguments)
    from glotfit.commands.search import search

    run, corpus, queries = values.pop("run"), values.pop("corpus"), values.pop("queries", None)
    search(run, corpus, queries, values.pop("out", "-"), values, owns_process=True)


def mine(parser: Parser, arguments: list[str]) -> None:
    """find the translations in two collections that are not aligned"""
    _add_model(parser)
    parser.add_argument("first", metavar="SOURCE", help="a file, a folder or a URL, such as news.txt@de")
    parser.add_argument("second", metavar="TARGET", help="the other collection")
    parser.add_argument("--out", metavar="FILE", help=_LIST_HELP)
    parser.add_options([options.MineOptions])
    values = parser.read(arguments)
    from glotfit.commands.mine import mine

    run, source, target = values.pop("run"), values.pop("first"), values.pop("second")
    mine(run, source, target, values.pop("out", "-"), values, owns_process=True)


def dedupe(parser: Parser, arguments: list[str]) -> None:
    """group near-duplicates, across languages too"""
    _add_model(parser, with_data=True)
    parser.add_argument("--out", metavar="FILE", help=_LIST_HELP)
    parser.add_options([options.DedupeOptions])
    values = parser.read(arguments)
    from glotfit.commands.dedupe import dedupe

    dedupe(values.pop("run"), values.pop("data"), values.pop("out", "-"), values, owns_process=True)


def compare(parser: Parser, arguments: list[str]) -> None:
    """which run is better, and is it more than noise?"""
    parser.add_argument("runs", metavar="RUN", nargs="+", help="each later run is held against the first")
    _add_json(parser)
    parser.add_options([options.CompareOptions])
    values = parser.read(arguments)
    from glotfit.commands.compare import compare
    from glotfit.report.terminal.comparison import print_comparison

    as_json = values.pop("json", False)
    with showing_progress():
        result = compare(values.pop("runs"), values)
    if as_json:
        print(json.dumps(result))
    else:
        print_comparison(result, _stdout())


def export(parser: Parser, arguments: list[str]) -> None:
    """write the model in another tool's format, and check it"""
    _add_model(parser)
    parser.add_options([options.ExportOptions])
    values = parser.read(arguments)
    from glotfit.commands.export import export
    from glotfit.report.terminal.export import print_export

    with showing_progress():
        result = export(values.pop("run"), values)
    # For Flair, standard output is the file's path alone: scripts read it.
    console = _stderr() if values.get("format") == "flair" else _stdout()
    print_export(result.remarks, result.warning, console)
    print(printable(str(result.location)))


def distill(parser: Parser, arguments: list[str]) -> None:
    """train a small, fast student on a classifier's or an embedder's outputs"""
    _add_model(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="*", help="more texts to learn from; they need no labels"
    )
    _add_out(parser)
    parser.add_options([DistillOptions])
    values = parser.read(arguments)
    from glotfit.commands.distill import distill

    with showing_progress():
        run = distill(values.pop("run"), values.pop("data", None), values)
    _summarize(run)


def demo(parser: Parser, arguments: list[str]) -> None:
    """train on the bundled sample and show the result"""
    parser.add_argument("--out", metavar="RUN", help=f"the run's folder (default: {api.DEMO_FOLDER})")
    api.demo(**parser.read(arguments))


COMMANDS: dict[str, Callable[[Parser, list[str]], None]] = {
    command.__name__: command
    for command in (
        check,
        train,
        resume,
        evaluate,
        predict,
        generate,
        calibrate,
        audit,
        suggest,
        search,
        mine,
        dedupe,
        compare,
        distill,
        export,
        serve,
        demo,
    )
}
