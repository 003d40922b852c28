"""Folds on Banking77 with 5 rows a class: the folds' averaged weights, against a refit on all rows.

Both are scored on other rows of Banking77's training file, and not on its test rows.
"""

import argparse
import random
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import glotfit
from benchmarks.abstaining import banking_rows
from benchmarks.jobs import read_table
from glotfit.data import Row
from glotfit.engine.learner import assign, trainable
from glotfit.runs.predictions import read_predictions
from glotfit.tasks.classify.folds import ClassifierFolds
from glotfit.tokens import Cuts

VALIDATION_ROWS = 1500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="keep the run in this new folder")
    args = parser.parse_args()

    train = banking_rows(args.data, "train_5")
    trained_texts = {row["text"] for row in train}
    others = [
        {"text": row["text"].lower().strip(), "label": row["category"]}
        for row in read_table(args.data / "banking77/train.csv")
    ]
    valid = random.Random(0).sample(
        [row for row in others if row["text"] not in trained_texts], VALIDATION_ROWS
    )

    def report(name: str, logits: np.ndarray, labels: list[str]) -> None:
        position = {label.lower(): place for place, label in enumerate(labels)}
        truth = torch.tensor([position[row["label"].lower()] for row in valid])
        loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits), truth)
        print(
            f"{name}: accuracy {np.mean(logits.argmax(1) == truth.numpy()):.3f}, loss {loss:.3f}", flush=True
        )

    weights_of_folds = []
    score_fold = ClassifierFolds.outputs

    def score_fold_and_average(folds: ClassifierFolds, fold: int) -> np.ndarray:
        outputs = score_fold(folds, fold)
        classifier = folds.classifier
        weights = trainable(classifier.network)
        weights_of_folds.append({name: weight.detach().clone() for name, weight in weights.items()})
        if len(weights_of_folds) == folds.count:  # the refit starts afresh, so these weights are free
            assign(
                weights, {name: sum(own[name] for own in weights_of_folds) / folds.count for name in weights}
            )
            classifier.network.eval()
            logits = classifier.all_outputs([Row(row["text"]) for row in valid], folds.executor, Cuts())
            report("Averaged weights", logits, list(classifier.labels.names))
        return outputs

    with tempfile.TemporaryDirectory() as scratch:
        with mock.patch.object(ClassifierFolds, "outputs", score_fold_and_average):
            run = glotfit.train("classify", train, test=valid, folds=args.folds, out=args.out or scratch)
        records = read_predictions(run.path / "predictions/test.jsonl")
        report("Refit", np.array([record["output"] for record in records]), glotfit.load(run).labels)
        print(f"Out of fold: accuracy {run.metrics['valid']['overall']['accuracy']:.3f}", flush=True)

        # The rule comes from the folds' models, and is applied to the refitted one.
        (rule,) = glotfit.calibrate(run, max_error=0.1)["abstention"]["thresholds"]
        print(f"--max-error 0.1: out of fold {rule['fitted']}, refit {rule['test']}")


if __name__ == "__main__":
    main()
