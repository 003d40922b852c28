"""From class names and unlabelled texts: `--classes` beside transformers' zero-shot pipeline.

The pipeline runs its model once for each class and text, so it is scored on a small sample of the test rows.
glotfit is scored on all of them, and on that sample too. Its seconds include scoring all of them.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean

import glotfit
from benchmarks.jobs import Record, read_table
from glotfit.data.classes import name_as_words

PEER = "facebook/bart-large-mnli"
SAMPLES = {"banking77": 200, "sib200": 600}


def banking77(data: Path, split: str) -> list[Record]:
    return read_table(data / f"banking77/{split}.csv")


def sib200(data: Path, split: str) -> list[Record]:
    return [
        {"text": row["text"], "category": row["category"], "lang": file.parent.name}
        for file in sorted(data.glob(f"sib200/*/{split}.tsv"))
        for row in read_table(file, "\t")
    ]


JOBS = {"banking77": banking77, "sib200": sib200}


class Clock:
    """Wall and CPU seconds since it was made."""

    def __init__(self) -> None:
        self._start = time.perf_counter(), time.process_time()

    def seconds(self) -> str:
        return f"{time.perf_counter() - self._start[0]:.0f} | {time.process_time() - self._start[1]:.0f}"


def accuracy(answers: list[str], rows: list[Record]) -> float:
    return fmean(answer == row["category"] for answer, row in zip(answers, rows, strict=True))


def ours(train: list[Record], test: list[Record], sample: list[Record], classes: list[str]) -> str:
    texts = [{"text": row["text"]} for row in train]
    with tempfile.TemporaryDirectory() as folder:
        clock = Clock()
        run = glotfit.train("classify", texts, classes=classes, test=test, out=Path(folder, "run"))
        seconds = clock.seconds()
        answers = [row["prediction"] for row in glotfit.load(run)([row["text"] for row in sample])]
    overall = run.metrics["test"]["overall"]["accuracy"]
    return f"{overall:.3f} on {len(test):,} | {accuracy(answers, sample):.3f} on {len(sample):,} | {seconds}"


def peer(sample: list[Record], classes: list[str], model: str) -> str:
    """Its seconds are those of the sample alone, without loading the model."""
    from transformers import pipeline

    classify = pipeline("zero-shot-classification", model=model)
    by_words = {name_as_words(name): name for name in classes}
    clock = Clock()
    results = classify([row["text"] for row in sample], list(by_words), batch_size=min(len(classes), 32))
    answers = [by_words[result["labels"][0]] for result in results]
    return f" | {accuracy(answers, sample):.3f} on {len(sample):,} | {clock.seconds()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--sides", nargs="+", choices=["glotfit", "peer"], default=["glotfit", "peer"])
    parser.add_argument("--sample", type=int, help=f"test rows for the peer, in place of {SAMPLES}")
    parser.add_argument("--peer", default=PEER, help="the pipeline's model")
    args = parser.parse_args()

    print("| Job | Side | Test accuracy | On the sample | Seconds | CPU seconds |\n|---|---|---|---|---|---|")
    for job in args.jobs:
        train, test = (JOBS[job](args.data, split) for split in ("train", "test"))
        classes = sorted({row["category"] for row in train})
        sample = random.Random(0).sample(test, args.sample or SAMPLES[job])
        if "glotfit" in args.sides:
            print(f"| {job} | glotfit | {ours(train, test, sample, classes)} |", flush=True)
        if "peer" in args.sides:
            print(f"| {job} | {args.peer} |{peer(sample, classes, args.peer)} |", flush=True)


if __name__ == "__main__":
    main()
