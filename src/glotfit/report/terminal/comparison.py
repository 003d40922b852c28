"""What `compare` prints."""

from typing import Any

from rich.console import Console

from glotfit.data.findings import counted
from glotfit.metrics.score import Score
from glotfit.report.reporting import find_score
from glotfit.report.score_tables import TINY_SET
from glotfit.report.terminal.scores import plain_table
from glotfit.runs.results import SPLITS
from glotfit.tasks import task_spec
from glotfit.terminal import printable

_VERDICTS = {
    "better": "{run} is better than {against}",
    "worse": "{run} is worse than {against}",
    "unclear": "No difference beyond noise between {run} and {against}",
}


def print_comparison(result: dict[str, Any], console: Console) -> None:
    """The settings that differ, and a verdict and a table for each later run."""
    if result["settings"]:
        table = plain_table(["setting", *map(printable, result["runs"])], [])
        for name, values in result["settings"].items():
            table.add_row(name, *("not set" if value is None else printable(str(value)) for value in values))
        console.print(table, soft_wrap=False)
    else:
        console.print("The settings and the data are the same.\n")
    for comparison in result["comparisons"]:
        _print_one(result, comparison, console)


def _print_one(result: dict[str, Any], comparison: dict[str, Any], console: Console) -> None:
    spec = task_spec(result["task"])
    main_score = find_score(spec, result["score"])
    run = printable(comparison["run"])
    against = printable(comparison["against"])
    overall = comparison["overall"]
    verdict = _VERDICTS[comparison["verdict"]].format(run=run, against=against)
    rows = counted(overall["rows"], f"{SPLITS[result['split']]} row")
    console.print(f"{verdict}, by {main_score.title} on {rows}.", style="bold")
    if overall["rows"] < TINY_SET:
        console.print("So few rows cannot show a difference reliably. Compare on a larger --test.")

    numbers = ["rows", against, run, "difference", "95% interval", ""]
    lines = [_cells(find_score(spec, name), overall) for name in overall if name != "rows"]
    if len(comparison["by_lang"]) > 1:
        table = plain_table(["language", "score"], numbers)
        lines = [["overall", *line] for line in lines]
        # The languages' other scores are in --json.
        for lang, differences in comparison["by_lang"].items():
            lines.append([printable(lang), *_cells(main_score, differences)])
    else:
        table = plain_table(["score"], numbers)
    for line in lines:
        table.add_row(*line)
    console.print(table, soft_wrap=False)


def _cells(score: Score, differences: dict[str, Any]) -> list[str]:
    found = differences[score.name]
    return [
        score.name,
        f"{differences['rows']:,}",
        score.format(found["first"]),
        score.format(found["score"]),
        score.format(found["difference"], "+"),
        " to ".join(score.format(bound, "+") for bound in found["interval"] or [None]),
        found["verdict"] if found["significant"] else "",
    ]
