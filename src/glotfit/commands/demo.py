"""`demo`: a whole run on the bundled sample."""

import os
from pathlib import Path
from typing import Any

from glotfit.commands.model import load
from glotfit.commands.predict import predict_texts
from glotfit.commands.train import train
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder

SAMPLE = Path(__file__).parent.parent / "sample"
# In languages that the sample does not have.
UNSEEN = [
    "Mon colis n'est toujours pas arrivé.",
    "パスワードを忘れてログインできません。",
    "Kartımdan iki kez ödeme alınmış.",
    "화면이 깨져서 전원이 켜지지 않아요.",
]


def demo(out: str | os.PathLike[str]) -> tuple[RunFolder, dict[str, dict[str, Any]]]:
    """The run, and its model's result for each of a few texts."""
    Screen().say(
        "Sorting customer messages in six languages. The sample is model-written and model-labelled."
    )
    files = {"data": SAMPLE / "train.csv", "valid": "none", "test": SAMPLE / "test.csv"}
    run = train({"task": "classify", **files, "epochs": 6, "out": out})
    results = predict_texts(load(run.path, {}), UNSEEN, {})
    return run, dict(zip(UNSEEN, results, strict=True))
