"""Train on a folder of texts and labels, and print the accuracy on another."""

import json
import sys
from pathlib import Path

from benchmarks.jobs import MINILM, read_lines
from benchmarks.machine import has_bf16

# Pairs of each kind for each text, as in SetFit's paper. Its library's default takes every pair of texts,
# which is ten times the work at 5 rows a class.
SETFIT_ITERATIONS = 20


def with_glotfit(train: Path, test: Path, out: Path, head: str | None) -> float:
    import glotfit

    data, test_data = (f"{folder}/seq.in+{folder}/label" for folder in (train, test))
    run = glotfit.train("classify", data, test=test_data, out=out, head=head, device="cpu")
    return float(run.metrics["test"]["overall"]["accuracy"])


def with_setfit(train: Path, test: Path, out: Path) -> float:
    import torch
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    def dataset(folder: Path) -> Dataset:
        return Dataset.from_dict(
            {"text": read_lines(folder / "seq.in"), "label": read_lines(folder / "label")}
        )

    model = SetFitModel.from_pretrained(MINILM, device="cpu")
    arguments = TrainingArguments(
        output_dir=str(out),
        num_iterations=SETFIT_ITERATIONS,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    trainer = Trainer(model=model, args=arguments, train_dataset=dataset(train))
    # SetFit's own `use_amp` is fp16, which is for GPUs. Autocast's cache would hide each step's new weights.
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(), cache_enabled=False):
        trainer.train()
        test_rows = dataset(test)
        predictions = model.predict(list(test_rows["text"]))
    right = sum(predicted == label for predicted, label in zip(predictions, test_rows["label"], strict=True))
    return float(right / len(test_rows))


def main() -> None:
    contender, *folders = sys.argv[1:]
    train, test, out = map(Path, folders)
    if contender == "setfit":
        accuracy = with_setfit(train, test, out)
    else:
        accuracy = with_glotfit(train, test, out, "stock" if contender == "stock" else None)
    print(json.dumps({"accuracy": accuracy}))


if __name__ == "__main__":
    main()
