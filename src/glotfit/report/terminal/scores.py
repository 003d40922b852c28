"""Scores as tables: one row for each language, beside the baseline."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from glotfit.data.findings import counted
from glotfit.metrics.groups import Scores, has_languages
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.html.parts import HtmlTable
from glotfit.report.score_tables import (
    column_lines,
    folds_note,
    refit_note,
    score_cells,
    shown_values,
)
from glotfit.report.self_training import self_training_remark, self_training_table
from glotfit.report.students import agreement_tables
from glotfit.runs.results import SPLITS
from glotfit.tasks import task_spec
from glotfit.terminal import printable

_MOST_VALUES = 40
_VALUE_CHARACTERS = 60


def plain_table(words: list[str], numbers: list[str]) -> Table:
    """An empty table with these titles of columns: words on the left, and then numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in words:
        table.add_column(title, justify="left", overflow="fold")
    for title in numbers:
        table.add_column(title, justify="right", overflow="fold")
    return table


def print_scores(title: str, scores: Scores, console: Console, task: str) -> None:
    """One split's scores, as `evaluate` gives them."""
    spec = task_spec(task)
    shown = defined_scores(spec.scores, scores["overall"])
    titles = ["rows", *(score.name for score in shown)]
    by_lang = scores["by_lang"]
    overall = score_cells(shown, scores["overall"], scores.get("baseline"))
    if has_languages(by_lang):
        table = plain_table(["language"], titles)
        baselines = scores.get("baseline_by_lang", {})
        for lang, values in by_lang.items():
            table.add_row(printable(lang), *score_cells(shown, values, baselines.get(lang)))
        if len(by_lang) > 1:
            table.add_row("overall", *overall, style="bold")
    else:
        table = plain_table([], titles)
        table.add_row(*overall)

    if "baseline" in scores:
        title += f" (in brackets: {spec.reporting().name_baseline(scores)})"
    console.print(title, style="bold")
    console.print(table, soft_wrap=False)
    if "by_column" in scores:
        _print_by_column(scores, shown, console)
    for own in spec.reporting().score_tables(scores):
        _print_table(own, console)
    if linear := scores.get("linear_baseline"):
        values = ", ".join(
            f"{score.name} {score.format(linear.get(score.name))}" for score in shown if score.name in linear
        )
        console.print(f"Linear baseline ({linear['name']}), on {counted(linear['rows'], 'row')}: {values}\n")
    for name, signature in scores.get("signatures", {}).items():
        if not has_languages(by_lang):
            name = name.rpartition(" ")[2]  # "und-und bleu"
        console.print(f"{printable(name)}: {signature}", style="dim")


def _print_table(own: HtmlTable, console: Console) -> None:
    table = plain_table(own.titles[:1], own.titles[1:])
    for name, *cells in own.rows:
        table.add_row(printable(name[:_VALUE_CHARACTERS]), *cells)
    console.print(table, soft_wrap=False)
    if own.caption:
        console.print(own.caption, style="dim")


def _print_by_column(scores: Scores, shown: list[Score], console: Console) -> None:
    values, note = shown_values(scores, _MOST_VALUES)
    table = plain_table([printable(scores["by"])], ["rows", *(score.name for score in shown)])
    for value, *cells in column_lines(shown, scores, values):
        table.add_row(printable(value[:_VALUE_CHARACTERS]), *cells)
    console.print(table, soft_wrap=False)
    if note:
        console.print(note, style="dim")


def _print_under_caption(content: HtmlTable, console: Console) -> None:
    table = plain_table(content.titles[:1], content.titles[1:])
    for name, *cells in content.rows:
        table.add_row(printable(name), *cells)
    console.print(content.caption, style="bold")
    console.print(table, soft_wrap=False)


def print_summary(metrics: dict[str, Any], folder: str, console: Console) -> None:
    """What `train` prints at its end, from metrics.json."""
    for split, title in (("valid", "Validation"), ("test", "Test")):
        if metrics.get(split):
            print_scores(title, metrics[split], console, metrics["task"])
    for agreement in agreement_tables(metrics["train"]):
        _print_under_caption(agreement, console)
    split = "test" if metrics.get("test") else "valid"
    if comparison := (metrics.get(split) or {}).get("self_training"):
        score = task_spec(metrics["task"]).score(comparison["score"])
        if len(comparison["by_lang"]) > 1:
            _print_under_caption(self_training_table(comparison, score), console)
        console.print(printable(self_training_remark(comparison, score, SPLITS[split]).text))
    for warning in metrics["warnings"]:
        console.print("Warning: " + printable(warning), style="yellow")
    train = metrics["train"]
    if train.get("refit_step"):
        console.print(refit_note(train["refit_step"]))
    if train.get("folds"):
        console.print(folds_note(train["folds"]))
    speed = train["tokens"] / max(train["seconds"], 1e-9)
    console.print(
        f"{counted(train['steps'], 'step')} in {train['seconds']:,.0f} s, {speed:,.0f} tokens/s. "
        f"The weights of step {train['best_step']:,} are in {printable(folder)}/model\n"
        f"The report is {printable(folder)}/report.html"
    )
