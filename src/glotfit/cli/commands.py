"""Each command: its arguments, and how its result is printed. Heavy imports wait until one runs."""

import json
import os
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from glotfit import api
from glotfit.cli.flags import Parser
from glotfit.config import commands as options
from glotfit.config.train import CorpusOptions
from glotfit.tasks import TASKS, task_spec
from glotfit.terminal import printable

if TYPE_CHECKING:
    from rich.console import Console

    from glotfit.runs.folder import RunFolder

_TASK_HELP = " | ".join(TASKS)
_DATA_HELP = "files, folders, a.txt+b.txt, data/{lang}.csv, file.csv@en, URLs, or - for standard input"


def _stdout() -> "Console":
    from glotfit.report.terminal.screen import plain_console

    return plain_console()


def _stderr() -> "Console":
    from glotfit.report.terminal.screen import plain_console

    return plain_console(stderr=True)


def _leads() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _summarize(run: "RunFolder") -> None:
    from glotfit.report.terminal.scores import print_summary

    if _leads():
        print_summary(run.read_metrics(), str(run), _stdout())


def _add_run(parser: Parser, with_data: bool = False) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    if with_data:
        parser.add_argument("data", metavar="DATA", nargs="+", help=_DATA_HELP)


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_task_and_data(parser: Parser) -> None:
    parser.add_argument("task", metavar="TASK", nargs="?", help=_TASK_HELP)
    parser.add_argument("data", metavar="DATA", nargs="*", help=_DATA_HELP)
    parser.add_argument("--config", metavar="FILE", help="TOML or YAML with any setting; flags win")
    parser.usage = "%(prog)s TASK DATA... [options]"


def _read_task_and_data(parser: Parser, arguments: list[str]) -> dict[str, Any]:
    """A shell expands `--test */test.csv` to several words, and all but the first become training data."""
    values = parser.read(arguments)
    data = values.get("data", [])
    for place, flag in enumerate(arguments):
        if flag in ("--valid", "--test") and set(data) & set(arguments[:place]) and _leads():
            strays = list(takewhile(lambda word: word in data, arguments[place + 2 :]))
            if strays and arguments[place + 1] != "none":
                more = f" and {len(strays) - 1:,} more" if strays[1:] else ""
                _stderr().print(
                    f"Warning: {flag} takes one value, so the training data includes {printable(strays[0])}"
                    f"{more}. To score on several files, repeat {flag}, or write data/{{lang}}/file.csv.",
                    style="yellow",
                )
    return values


def check(parser: Parser, arguments: list[str]) -> None:
    """what is in my data, and what will go wrong?"""
    _add_task_and_data(parser)
    _add_json(parser)
    parser.add_options([CorpusOptions])
    values = _read_task_and_data(parser, arguments)
    from glotfit.commands.check import check

    if values.pop("json", False):
        print(json.dumps(check(values)))
    else:
        check(values, _stdout())


def train(parser: Parser, arguments: list[str]) -> None:
    """check, train, keep the best weights, score them and write a report"""
    _add_task_and_data(parser)
    parser.add_argument("--out", metavar="RUN", help="the run's folder; repeating the command resumes it")
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")
    named = [name for name in arguments[:1] if name in TASKS]
    parser.add_options([task_spec(name).settings for name in named or TASKS])
    values = _read_task_and_data(parser, arguments)
    from glotfit.commands.train import train

    _summarize(train(values))


def resume(parser: Parser, arguments: list[str]) -> None:
    """go on after Ctrl-C, a crash or a move, or extend a run"""
    _add_run(parser)
    parser.add_options([options.ResumeOptions])
    values = parser.read(arguments)
    from glotfit.commands.train import resume

    _summarize(resume(values.pop("run"), values))


def evaluate(parser: Parser, arguments: list[str]) -> None:
    """scores, overall and per language"""
    _add_run(parser, with_data=True)
    _add_json(parser)
    parser.add_options([options.EvaluateOptions])
    values = parser.read(arguments)
    as_json, run = values.pop("json", False), values.pop("run")
    scores = api.evaluate(run, **values)
    if not _leads():
        return
    if as_json:
        print(json.dumps(scores))
    else:
        from glotfit.report.terminal.scores import baseline_name, print_scores
        from glotfit.runs.folder import RunFolder, read_notes

        print_scores(
            "Scores", scores, _stdout(), baseline_name(read_notes(RunFolder(run).model_folder())["task"])
        )


def predict(parser: Parser, arguments: list[str]) -> None:
    """one result per input row, in input order"""
    _add_run(parser, with_data=True)
    parser.add_argument("--out", metavar="FILE", help=".csv, .tsv, .jsonl, .parquet, .npy, or plain lines")
    parser.add_options([options.PredictOptions])
    values: dict[str, Any] = {"out": "-", **parser.read(arguments)}
    api.predict(**values)


def generate(parser: Parser, arguments: list[str]) -> None:
    """sample from a language model"""
    _add_run(parser)
    parser.add_options([options.GenerateOptions])
    text = api.generate(**parser.read(arguments))
    print(printable(text, keep_newlines=True) if sys.stdout.isatty() else text)


def calibrate(parser: Parser, arguments: list[str]) -> None:
    """refit a classifier's probabilities, and choose its thresholds"""
    _add_run(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="*", help="labelled data; by default the validation rows"
    )
    _add_json(parser)
    parser.add_options([options.CalibrateOptions])
    values = parser.read(arguments)
    from glotfit.commands.calibrate import calibrate
    from glotfit.report.terminal.decisions import print_calibration

    as_json = values.pop("json", False)
    result = calibrate(values.pop("run"), values.pop("data", None), values)
    print_calibration(result, _stderr() if as_json else _stdout())
    if as_json:
        print(json.dumps(result))


def compare(parser: Parser, arguments: list[str]) -> None:
    """which run is better, and is it more than noise?"""
    parser.add_argument("runs", metavar="RUN", nargs="+", help="each later run is held against the first")
    _add_json(parser)
    parser.add_options([options.CompareOptions])
    values = parser.read(arguments)
    as_json = values.pop("json", False)
    result = api.compare(values.pop("runs"), **values)
    if as_json:
        print(json.dumps(result))
    else:
        from glotfit.report.terminal.decisions import print_comparison

        print_comparison(result, _stdout())


def export(parser: Parser, arguments: list[str]) -> None:
    """write the model in another tool's format, and check it"""
    _add_run(parser)
    parser.add_options([options.ExportOptions])
    values = parser.read(arguments)
    from glotfit.commands.export import export

    # For Flair, standard output is the file's path alone: scripts read it.
    console = _stderr() if values.get("format") == "flair" else _stdout()
    print(printable(str(export(values.pop("run"), values, console))))


def demo(parser: Parser, arguments: list[str]) -> None:
    """train on the bundled sample and show the result"""
    parser.add_argument("--out", metavar="RUN", help=f"the run's folder (default: {options.DEMO_FOLDER})")
    api.demo(**parser.read(arguments))


COMMANDS: dict[str, Callable[[Parser, list[str]], None]] = {
    command.__name__: command
    for command in (check, train, resume, evaluate, predict, generate, calibrate, compare, export, demo)
}
