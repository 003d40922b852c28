"""Flair's `LanguageModelTrainer`. Runs in Flair's own environment."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from flair.data import Dictionary
from flair.models import LanguageModel
from flair.trainers.language_model_trainer import LanguageModelTrainer, TextCorpus

from benchmarks.contenders.common import run
from benchmarks.jobs import LSTM, Job
from benchmarks.machine import has_bf16


class TimedTrainer(LanguageModelTrainer):
    """Times from an epoch's first forward pass to its validation: no loading, scoring or saving."""

    seconds = 0.0
    started: float | None = None
    last_loss = math.nan

    def note_forward(self, encoder: torch.nn.Module, _: Any) -> None:
        if encoder.training and self.started is None:
            self.started = time.perf_counter()

    def evaluate(self, *args: Any) -> float:
        if self.started is not None:
            self.seconds += time.perf_counter() - self.started
            self.started = None
        self.last_loss = super().evaluate(*args)
        return self.last_loss


def train(job: Job, data: Path, out: Path, variant: str) -> dict[str, float]:
    text = (data / "train/part").read_text(encoding="utf-8")
    dictionary = Dictionary()
    for character in sorted(set(text)):
        dictionary.add_item(character)
    model = LanguageModel(dictionary, True, hidden_size=LSTM["hidden_size"], nlayers=LSTM["layers"])
    trainer = TimedTrainer(model, TextCorpus(data, dictionary, True, character_level=True))
    model.encoder.register_forward_pre_hook(trainer.note_forward)
    trainer.train(
        out,
        sequence_length=LSTM["sequence_length"],
        mini_batch_size=LSTM["batch_size"],
        max_epochs=LSTM["epochs"],
        use_amp=variant != "default" and has_bf16(),
        num_workers=0,
    )
    bits = trainer.last_loss / math.log(2)  # the last evaluation is of the test text
    return {"seconds": trainer.seconds, "tokens": len(text) * LSTM["epochs"], "bits_per_char": bits}


if __name__ == "__main__":
    run(train)
