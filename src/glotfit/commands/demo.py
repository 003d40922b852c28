"""`demo`: a whole run on the bundled sample."""

import os
from pathlib import Path

from glotfit.commands.model import load
from glotfit.commands.predict import predict_texts
from glotfit.commands.train import train
from glotfit.config.commands import LoadOptions, TextOptions
from glotfit.report.terminal.screen import Screen, plain_console
from glotfit.report.terminal.tables import print_summary
from glotfit.runs.folder import RunFolder
from glotfit.tasks import task_spec

SAMPLE = Path(__file__).parent.parent / "sample"
# In languages that the sample does not have.
UNSEEN = [
    "Mon colis n'est toujours pas arrivé.",
    "パスワードを忘れてログインできません。",
    "Kartımdan iki kez ödeme alınmış.",
    "화면이 깨져서 전원이 켜지지 않아요.",
]


def demo(out: str | os.PathLike[str]) -> RunFolder:
    """Train, and print the scores, a few predictions and what to try next."""
    Screen().say(
        "Sorting customer messages in six languages. The sample is model-written and model-labelled."
    )
    files = {"data": SAMPLE / "train.csv", "valid": "none", "test": SAMPLE / "test.csv"}
    run = train({"task": "classify", **files, "epochs": 6, "out": out})
    model = load(run.path, LoadOptions.parse({}))
    results = predict_texts(model, UNSEEN, TextOptions.parse({}))

    console = plain_console()
    print_summary(run.read_metrics(), str(run), console, task_spec("classify"))
    console.print("\nPredictions in languages that it was not trained on", style="bold")
    for text, result in zip(UNSEEN, results, strict=True):
        label = result["prediction"]
        console.print(f"  {label:<9} {result[f'p_{label}']:4.0%}  {text}")
    console.print("\nNow your own file, with a column of texts and one of labels", style="bold")
    console.print("  glotfit train classify your-file.csv --out runs/first")
    console.print("  glotfit predict runs/first new-texts.csv --out predictions.csv")
    return run
