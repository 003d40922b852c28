"""Scores as tables: one row for each language, beside the baseline."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from glotfit.data.findings import counted
from glotfit.terminal import printable

_OUT_OF_100 = ("bleu", "chrf", "rouge1", "rouge2", "rougeL", "perplexity")
# The scores that a table shows, if the task has them. metrics.json has the rest.
_SHOWN = (
    *("accuracy", "macro_f1", "roc_auc", "retrieval_accuracy", "alignment_error", "spearman"),
    *_OUT_OF_100,
    *("bits_per_char", "loss"),
)


_TITLES = {
    **{"macro_f1": "macro F1", "roc_auc": "ROC AUC", "spearman": "Spearman correlation", "bleu": "BLEU"},
    **{"chrf": "chrF", "rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"},
    **{"bits_per_char": "bits per character", "forward_retrieval": "retrieval accuracy from the source"},
}


def title_of(name: str, leading: bool = False) -> str:
    """A score's name in prose; `leading` if it begins a sentence."""
    title = _TITLES.get(name, name.replace("_", " "))
    return title[0].upper() + title[1:] if leading and name != "chrf" else title


def format_score(name: str, value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{2 if name in _OUT_OF_100 else 3}f}"


def shown_scores(overall: dict[str, Any]) -> list[str]:
    return [name for name in _SHOWN if overall.get(name) is not None]


def plain_table(words: list[str], numbers: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, title in enumerate([*words, *numbers]):
        table.add_column(title, justify="left" if place < len(words) else "right", overflow="fold")
    return table


def print_scores(title: str, scores: dict[str, Any], console: Console, baseline_name: str) -> None:
    names = shown_scores(scores["overall"])
    table = plain_table(["language"], ["rows", *names])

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
        f"{counted(train['steps'], 'step')} in {train['seconds']:,.0f} s, {rate:,.0f} tokens/s. "
        f"The weights of step {train['best_step']:,} are in {printable(folder)}/model\n"
        f"The report is {printable(folder)}/report.html"
    )
