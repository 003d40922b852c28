"""Scores as tables: one row for each language, beside the baseline."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from glotfit.terminal import printable

_OUT_OF_100 = ("bleu", "chrf", "rouge1", "rouge2", "rougeL", "perplexity")
# The scores that a table shows, if the task has them. metrics.json has the rest.
_SHOWN = (
    *("accuracy", "macro_f1", "roc_auc", "retrieval_accuracy", "alignment_error", "spearman"),
    *_OUT_OF_100,
    *("bits_per_char", "loss"),
)


def format_score(name: str, value: float | None) -> str:
    return "-" if value is None else f"{value:.{2 if name in _OUT_OF_100 else 3}f}"


def print_scores(title: str, scores: dict[str, Any], console: Console, baseline_name: str) -> None:
    names = [name for name in _SHOWN if scores["overall"].get(name) is not None]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("language", overflow="fold")
    for name in ["rows", *names]:
        table.add_column(name, justify="right", overflow="fold")

    def add(
        label: str, own: dict[str, Any], baseline: dict[str, Any] | None, style: str | None = None
    ) -> None:
        cells = [
            format_score(name, own.get(name))
            + (f" ({format_score(name, baseline.get(name))})" if baseline else "")
            for name in names
        ]
        table.add_row(printable(label), f"{own['rows']:,}", *cells, style=style)

    for lang, own in scores["by_lang"].items():
        add(lang, own, scores.get("baseline_by_lang", {}).get(lang))
    if len(scores["by_lang"]) != 1:
        add("overall", scores["overall"], scores.get("baseline"), "bold")
    console.print(title + (f" (in brackets: {baseline_name})" if "baseline" in scores else ""), style="bold")
    console.print(table, soft_wrap=False)
    for name, signature in scores.get("signatures", {}).items():
        console.print(f"{printable(name)}: {signature}", style="dim")


def baseline_name(task: str) -> str:
    return "the majority baseline" if task == "classify" else "the starting model"


def print_summary(metrics: dict[str, Any], folder: str, console: Console) -> None:
    for split, title in (("valid", "Validation"), ("test", "Test")):
        if metrics.get(split):
            print_scores(title, metrics[split], console, baseline_name(metrics["task"]))
    for warning in metrics["warnings"]:
        console.print("Warning: " + printable(warning), style="yellow")
    train = metrics["train"]
    rate = train["tokens"] / max(train["seconds"], 1e-9)
    console.print(
        f"{train['steps']:,} steps in {train['seconds']:,.0f} s, {rate:,.0f} tokens/s. "
        f"The weights of step {train['best_step']:,} are in {printable(folder)}"
    )
