"""From 5 rows a class of Banking77: the test accuracy after 400 more from `suggest`, or at random."""

import argparse
import csv
import random
import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import glotfit
from benchmarks.results import Result, Results, add_arguments

ADDED = 400

Rows = list[dict[str, str]]


def published(folder: Path) -> Rows:
    texts, labels = ((folder / name).read_text(encoding="utf-8").splitlines() for name in ("seq.in", "label"))
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]


def pool_beside(first: Rows, data: Path) -> Rows:
    """The other training rows, in lower case like the published ones."""
    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        labels = {" ".join(row["text"].lower().split()): row["category"] for row in csv.DictReader(file)}
    taken = {" ".join(row["text"].split()) for row in first}
    return [{"text": text, "label": label} for text, label in labels.items() if text not in taken]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--start", type=Path, help="a default run on the first rows, to use for every seed")
    add_arguments(parser, "next_rows")
    args = parser.parse_args()

    first = published(args.data / "banking77_few/train_5")
    test = published(args.data / "banking77_few/test")
    pool = pool_beside(first, args.data)

    @cache
    def suggested(start: Path) -> Rows:
        texts = [{"id": number, "text": row["text"]} for number, row in enumerate(pool)]
        return [pool[int(row["id"])] for row in glotfit.suggest(start, texts, count=ADDED)]

    def measure(choice: str, seed: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            if choice == "suggest":
                start = args.start or glotfit.train("classify", first, seed=seed, out=f"{folder}/first").path
                added = suggested(start)
            else:
                added = random.Random(seed).sample(pool, ADDED)
            run = glotfit.train("classify", first + added, seed=seed, out=f"{folder}/second")
            return {"accuracy": glotfit.evaluate(run, test)["overall"]["accuracy"]}

    saved = Results(args.results, args.restart)
    accuracies: dict[str, list[float]] = {"suggest": [], "random": []}
    print("| Seed | Rows | Test accuracy |\n|---|---|---|")
    for seed in args.seeds:
        for choice, values in accuracies.items():
            result = saved.get(
                partial(measure, choice, seed), choice=choice, seed=seed, start=str(args.start)
            )
            values.append(result["accuracy"])
            print(f"| {seed} | {choice} | {result['accuracy']:.4f} |", flush=True)
    for choice, values in accuracies.items():
        print(f"| mean | {choice} | {fmean(values):.4f} |")


if __name__ == "__main__":
    main()
