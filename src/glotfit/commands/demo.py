"""`demo`: a whole run on the bundled sample."""

import os
from pathlib import Path

from rich.console import Console

from glotfit.commands.model import load
from glotfit.commands.predict import predict_texts
from glotfit.commands.train import train
from glotfit.report.terminal.scores import print_summary
from glotfit.runs.folder import RunFolder

SAMPLE = Path(__file__).parent.parent / "sample"
# In languages that the sample does not have.
UNSEEN = [
    "Mon colis n'est toujours pas arrivé.",
    "パスワードを忘れてログインできません。",
    "Kartımdan iki kez ödeme alınmış.",
    "화면이 깨져서 전원이 켜지지 않아요.",
]


def demo(out: str | os.PathLike[str], console: Console) -> RunFolder:
    console.print(
        "Sorting customer messages in six languages. The sample is model-written and model-labelled."
    )
    files = {"data": SAMPLE / "train.csv", "valid": "none", "test": SAMPLE / "test.csv"}
    run = train({"task": "classify", **files, "epochs": 6, "out": out})
    print_summary(run.read_metrics(), str(run), console)
    console.print("\nPredictions in languages that it was not trained on", style="bold")
    results = predict_texts(load(run.path, {}), UNSEEN, {})
    for text, result in zip(UNSEEN, results, strict=True):
        label = result["prediction"]
        console.print(f"  {label:<9} {result[f'p_{label}']:4.0%}  {text}")
    console.print("\nNow your own file, with a column of texts and one of labels", style="bold")
    console.print("  glotfit train classify your-file.csv --out runs/first")
    console.print("  glotfit predict runs/first new-texts.csv --out predictions.csv")
    return run
