"""Train a classifier on one file, and print the time that took and its scores on another."""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.jobs import BATCH_SIZE, JOBS, Job, read_records


def with_trainer(job: Job, train: Path, test: Path, out: Path) -> dict[str, float]:
    """One epoch of the tuned `Trainer`."""
    import transformers as hf
    from datasets import Dataset
    from sklearn.metrics import accuracy_score, roc_auc_score

    from benchmarks.contenders.common import trainer_arguments
    from benchmarks.contenders.trainer import LIMIT, classifier_trainer, label_names

    started = time.time()
    rows = read_records(train)
    tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
    trainer = classifier_trainer(job.model, tokenizer, rows, trainer_arguments(job, out, "tuned"))
    figures = {"step_seconds": trainer.train().metrics["train_runtime"], "seconds": time.time() - started}

    names = label_names(rows)
    test_rows = read_records(test)
    truth = [names.index(row["label"]) for row in test_rows]
    inputs = Dataset.from_dict(dict(tokenizer([row["text"] for row in test_rows], **LIMIT)))
    trainer.args.train_sampling_strategy = "random"  # grouping by length would reorder the answers too
    logits = trainer.predict(inputs).predictions
    figures["accuracy"] = float(accuracy_score(truth, logits.argmax(1)))
    if len(names) == 2:
        figures["roc_auc"] = float(roc_auc_score(truth, logits[:, 1] - logits[:, 0]))
    return figures


def estimate_trainer(job: Job, train: Path, out: Path, steps: int) -> dict[str, float]:
    """The time of that epoch, from some of its own batches. A smaller file would be grouped less well."""
    import transformers as hf
    from transformers.trainer_pt_utils import LengthGroupedSampler

    from benchmarks.contenders.common import trainer_arguments
    from benchmarks.contenders.trainer import classifier_trainer

    started = time.time()
    tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
    arguments = trainer_arguments(job, out, "tuned") | {"train_sampling_strategy": "sequential"}
    trainer = classifier_trainer(job.model, tokenizer, read_records(train), arguments)
    lengths = [len(ids) for ids in trainer.train_dataset["input_ids"]]
    order = list(LengthGroupedSampler(BATCH_SIZE, lengths=lengths))
    batches = [
        order[start : start + BATCH_SIZE] for start in range(0, len(order) - BATCH_SIZE + 1, BATCH_SIZE)
    ]
    batches.sort(key=lambda rows: -max(lengths[row] for row in rows))
    typical = [batches[int((step + 0.5) / steps * len(batches))] for step in range(steps)]
    trainer.train_dataset = trainer.train_dataset.select([row for rows in typical for row in rows])
    set_up_seconds = time.time() - started
    step_seconds = trainer.train().metrics["train_runtime"] * len(order) / (steps * BATCH_SIZE)
    return {"step_seconds": step_seconds, "seconds": set_up_seconds + step_seconds}


def with_glotfit(job: Job, train: Path, test: Path, out: Path, seconds: float) -> dict[str, float]:
    """The fast preset, with so many seconds for its steps. Its default length limit is that of the peer."""
    import transformers.modeling_utils  # noqa: F401 - neither contender's clock counts the imports

    import glotfit.commands.train

    started = time.time()
    settings = {"preset": "fast", "valid": "none", "max_minutes": seconds / 60}
    run = glotfit.train("classify", train, out=out, model=job.model, device="cpu", **settings)
    figures = {
        "step_seconds": run.metrics["train"]["seconds"],
        "seconds": (out / "log.jsonl").stat().st_mtime - started,  # up to the last checkpoint
        "epochs": run.metrics["train"]["examples"] / len(read_records(train)),
    }
    return figures | glotfit.evaluate(run, test, device="cpu")["overall"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=("trainer", "estimate", "glotfit"))
    parser.add_argument("--model", required=True)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    job = replace(JOBS["jigsaw"], model=args.model)
    if args.contender == "trainer":
        figures = with_trainer(job, args.train, args.test, args.out)
    elif args.contender == "estimate":
        figures = estimate_trainer(job, args.train, args.out, args.steps)
    else:
        figures = with_glotfit(job, args.train, args.test, args.out, args.seconds)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
