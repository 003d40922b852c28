"""Shows the result of `demo`, and what to try next."""

from typing import Any

from rich.console import Console

from glotfit.report.terminal.scores import print_summary


def print_demo(
    metrics: dict[str, Any], folder: str, results: dict[str, dict[str, Any]], console: Console
) -> None:
    """`results` has the classifier's result for each text."""
    print_summary(metrics, folder, console)
    console.print("\nPredictions in languages that it was not trained on", style="bold")
    for text, result in results.items():
        label = result["prediction"]
        console.print(f"  {label:<9} {result[f'p_{label}']:4.0%}  {text}")
    console.print("\nNow your own file, with a column of texts and one of labels", style="bold")
    console.print("  glotfit train classify your-file.csv --out runs/first")
    console.print("  glotfit predict runs/first new-texts.csv --out predictions.csv")
