"""Printing scores: what `evaluate`, `train` and `compare` end with."""

from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from glotfit.data.findings import counted
from glotfit.metrics.groups import Scores, has_languages
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.blends import REFIT_NOTE, is_blend, member_tables
from glotfit.report.classes import UNSCORED_NOTE, Survey, class_table, empty_classes_note, next_step
from glotfit.report.comparison import NEW_DATA
from glotfit.report.parts import Table
from glotfit.report.reporter import ReportedTask, find_score
from glotfit.report.results import SPLITS
from glotfit.report.score_tables import (
    TINY_SET,
    folds_note,
    group_table,
    largest_groups,
    refit_note,
    score_cells,
    score_titles,
    used_rows_notes,
)
from glotfit.report.students import agreement_tables
from glotfit.terminal import printable

_MOST_GROUPS = 40
_NAME_CHARACTERS = 60
_VERDICTS = {
    "better": "{run} is better than {against}",
    "worse": "{run} is worse than {against}",
    "unclear": "No difference beyond noise between {run} and {against}",
}


def plain_table(words: list[str], numbers: list[str]) -> RichTable:
    """An empty table with these titles of columns: words on the left, and then numbers."""
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in words:
        table.add_column(title, justify="left", overflow="fold")
    for title in numbers:
        table.add_column(title, justify="right", overflow="fold")
    return table


def print_table(table: Table, console: Console, ends_in_total: bool = False) -> None:
    """The table without its caption. Any cell may hold the user's words."""
    titles = [printable(title) for title in table.titles]
    drawn = plain_table(titles[: table.word_columns], titles[table.word_columns :])
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    if ends_in_total:
        drawn.rows[-1].style = "bold"
    console.print(drawn, soft_wrap=False)


# `evaluate`


def print_scores(title: str, scores: Scores, console: Console, spec: ReportedTask) -> None:
    """One split's scores: a row for each language, with the baseline in brackets."""
    reporter = spec.reporter()
    shown = defined_scores(spec.scores, scores["overall"])
    if scores.get("all_learned"):
        title += " on learned rows"
    elif scores.get("calibrated_rows"):
        title += ", with rows that calibrate used"
    if "baseline" in scores:
        title += f" (in brackets: {reporter.name_baseline(scores)})"
    console.print(title, style="bold")
    _print_languages(scores, shown, console)

    if "by_column" in scores:
        groups, note = largest_groups(scores, _MOST_GROUPS)
        table = group_table(scores["by"], shown, groups, scores.get("baseline_by_column", {}))
        _print_above_caption(replace(table, caption=note), console)
    for table in reporter.score_tables(scores):
        _print_above_caption(table, console)

    if linear := scores.get("linear_baseline"):
        values = ", ".join(
            f"{score.name} {score.format(linear[score.name])}" for score in shown if score.name in linear
        )
        console.print(f"Linear baseline ({linear['name']}), on {counted(linear['rows'], 'row')}: {values}\n")
    for name, signature in scores.get("signatures", {}).items():
        if not has_languages(scores["by_lang"]):
            name = name.rpartition(" ")[2]  # "und-und bleu"
        console.print(f"{printable(name)}: {signature}", style="dim")


def _print_languages(scores: Scores, shown: list[Score], console: Console) -> None:
    by_lang = scores["by_lang"]
    overall = score_cells(shown, scores["overall"], scores.get("baseline"))
    if not has_languages(by_lang):
        print_table(Table(score_titles(shown), [overall], word_columns=0), console)
        return
    table = group_table("language", shown, by_lang, scores.get("baseline_by_lang", {}))
    if len(by_lang) > 1:
        table.rows.append(["overall", *overall])
    print_table(table, console, ends_in_total=len(by_lang) > 1)


def _print_above_caption(table: Table, console: Console) -> None:
    """The first column has values from the data, which may be long."""
    rows = [[name[:_NAME_CHARACTERS], *cells] for name, *cells in table.rows]
    print_table(replace(table, rows=rows), console)
    if table.caption:
        console.print(table.caption, style="dim")


# `train`


def print_summary(metrics: dict[str, Any], folder: str, console: Console, spec: ReportedTask) -> None:
    """What `train` prints at its end, from metrics.json."""
    train = metrics["train"]
    splits = [split for split in ("valid", "test") if metrics.get(split)]
    for split in splits:
        print_scores(SPLITS[split].capitalize(), metrics[split], console, spec)
        for note in used_rows_notes(metrics[split]):
            console.print(note + "\n")
    for table in agreement_tables(train) + member_tables(metrics, spec):
        _print_under_caption(table, console)
    if splits:
        for part in spec.reporter().closing_notes(splits[-1], metrics[splits[-1]]):
            if isinstance(part, Table):
                _print_under_caption(part, console)
            else:
                console.print(printable(part.text))
    elif "classes" in train:
        _print_classes(train["classes"], folder, console)

    for warning in metrics["warnings"]:
        console.print("Warning: " + printable(warning), style="yellow")
    if train.get("refit_step"):
        console.print(REFIT_NOTE if is_blend(metrics) else refit_note(train["refit_step"]))
    if train.get("folds"):
        console.print(folds_note(train["folds"]))
    if is_blend(metrics):
        console.print(
            f"The blend is in {printable(folder)}/model\nThe report is {printable(folder)}/report.html"
        )
        return
    speed = train["tokens"] / max(train["seconds"], 1e-9)
    console.print(
        f"{counted(train['steps'], 'step')} in {train['seconds']:,.0f} s, {speed:,.0f} tokens/s. "
        f"The weights of step {train['best_step']:,} are in {printable(folder)}/model\n"
        f"The report is {printable(folder)}/report.html"
    )


def _print_classes(survey: Survey, folder: str, console: Console) -> None:
    """What a run with `--classes` shows in the place of scores."""
    if survey["rows"]:
        _print_under_caption(class_table(survey), console)
    if note := empty_classes_note(survey):
        console.print(printable(note), style="yellow")
    console.print(printable(f"{UNSCORED_NOTE} {next_step(folder)}".replace("`", "")))


def _print_under_caption(table: Table, console: Console) -> None:
    console.print(table.caption, style="bold")
    print_table(table, console)


# `compare`


def print_comparison(result: dict[str, Any], console: Console, spec: ReportedTask) -> None:
    """The settings that differ, and a verdict and a table for each later run."""
    if result["settings"]:
        titles = ["setting", *result["runs"]]
        rows = [
            [name, *("not set" if value is None else str(value) for value in values)]
            for name, values in result["settings"].items()
        ]
        print_table(Table(titles, rows, word_columns=len(titles)), console)
    else:
        console.print("The settings and the data are the same.\n")

    main_score = find_score(spec, result["score"])
    for comparison in result["comparisons"]:
        verdict = _VERDICTS[comparison["verdict"]].format_map(comparison)
        row_name = "row" if result["split"] == NEW_DATA else f"{SPLITS[result['split']]} row"
        count = comparison["overall"]["rows"]
        scored_rows = counted(count, row_name)
        if result["groups"] < count:
            scored_rows += f" in {counted(result['groups'], 'group')}"
        console.print(f"{printable(verdict)}, by {main_score.title} on {scored_rows}.", style="bold")
        if result["groups"] < TINY_SET:
            few = "groups" if result["groups"] < count else "rows"
            console.print(f"So few {few} cannot show a difference reliably. Compare on more with --data.")
        print_table(_difference_table(comparison, main_score, spec), console)

    if learned := result["learned_rows"]:
        console.print(f"The scores leave out {counted(learned, 'row')} that one of the runs has learned.")
    for run, calibrated in zip(result["runs"], result["calibrated_rows"], strict=True):
        for note in used_rows_notes({"calibrated_rows": calibrated}):
            console.print(f"{printable(run)}: {note}", style="yellow")


def _difference_table(comparison: dict[str, Any], main_score: Score, spec: ReportedTask) -> Table:
    overall = comparison["overall"]
    titles = ["score", "rows", comparison["against"], comparison["run"], "difference", "95% interval", ""]
    rows = [_difference_cells(find_score(spec, name), overall) for name in overall if name != "rows"]
    if len(comparison["by_lang"]) <= 1:
        return Table(titles, rows)
    rows = [["overall", *row] for row in rows]
    # The languages' other scores are in --json.
    for lang, differences in comparison["by_lang"].items():
        rows.append([lang, *_difference_cells(main_score, differences)])
    return Table(["language", *titles], rows, word_columns=2)


def _difference_cells(score: Score, differences: dict[str, Any]) -> list[str]:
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
