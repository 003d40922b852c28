"""Whether the words of `--explain` are those that decided, and what explaining costs.

It deletes each text's three strongest words, and three at random, and compares how far the answer's
probability falls.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import glotfit
from benchmarks import jobs
from glotfit.tokens.places import word_bounds

DELETED_WORDS = 3
RANDOM_DRAWS = 3
TRAINING_ROWS = 1000
LONE_TEXTS = 30


def rows_of(job: str, data: Path, split: str) -> list[jobs.Record]:
    """The "train", "valid" or "test" rows."""
    if job == "chinese":
        table = jobs.read_table(data / f"sib200/zho_Hans/{'dev' if split == 'valid' else split}.tsv", "\t")
        return [{"text": row["text"], "label": row["category"]} for row in table]
    rows = jobs.jigsaw_rows(data, test=split == "test")
    random.Random(0).shuffle(rows)
    return {"train": rows[:TRAINING_ROWS], "valid": rows[TRAINING_ROWS:], "test": rows}[split]


def without(text: str, words: list[tuple[int, int]]) -> str:
    for start, end in sorted(words, reverse=True):
        text = text[:start] + text[end:]
    return text if text.strip() else "."


def deletion(model: glotfit.Model, texts: list[str]) -> None:
    results = model(texts, explain=True)
    answers = np.array([model.labels.index(row["prediction"]) for row in results])
    before = np.array([row[f"p_{row['prediction']}"] for row in results])

    def falls(deleted: list[list[tuple[int, int]]]) -> np.ndarray:
        after = model.predict_proba(list(map(without, texts, deleted)))
        return before - after[np.arange(len(texts)), answers]

    rng = random.Random(0)
    words = list(map(word_bounds, texts))
    strongest = falls(
        [[(own["start"], own["end"]) for own in row["words"][:DELETED_WORDS]] for row in results]
    )
    draws = [[rng.sample(own, min(DELETED_WORDS, len(own))) for own in words] for _ in range(RANDOM_DRAWS)]
    at_random = np.mean(list(map(falls, draws)), axis=0)

    groups = {"all": np.ones(len(texts), bool)}
    if len(model.labels) == 2:
        groups |= {name: answers == position for position, name in enumerate(model.labels)}
    print("| Answer | Texts | Fall: the strongest | Fall: at random | Ratio |\n|---|---|---|---|---|")
    for name, is_in in groups.items():
        ours, chance = strongest[is_in].mean(), at_random[is_in].mean()
        ratio = f"{ours / chance:.1f}" if chance > 0 else "random words lower nothing"
        print(f"| {name} | {is_in.sum()} | {ours:.4f} | {chance:.4f} | {ratio} |", flush=True)


def cost(model: glotfit.Model, title: str, calls: list[list[str]], **options: Any) -> None:
    """In CPU time on one thread, and in turns."""
    model(calls[0][:2], explain=True, **options)  # it finds the training rows' vectors
    seconds = {False: 0.0, True: 0.0}
    for texts in calls:
        for explain in seconds:
            began = time.process_time()
            model(texts, explain=explain, **options)
            seconds[explain] += time.process_time() - began
    plain, explained = (1000 * own / sum(map(len, calls)) for own in seconds.values())
    print(f"| {title} | {plain:.1f} | {explained:.1f} | {explained / plain:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("jigsaw", "chinese"))
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="choose on valid")
    parser.add_argument("--rows", type=int, default=200, help="how many of its texts")
    parser.add_argument("--run", help="a classifier, in place of a new one")
    parser.add_argument("--texts", type=Path, help="JSON Lines that this run has not learned, for --split")
    args = parser.parse_args()

    rows = jobs.read_records(args.texts) if args.texts else rows_of(args.job, args.data, args.split)
    texts = [row["text"] for row in jobs.spread(rows, args.rows)]
    with tempfile.TemporaryDirectory() as scratch:
        run = args.run or Path(scratch, "run")
        if not args.run:
            train, valid = (rows_of(args.job, args.data, split) for split in ("train", "valid"))
            glotfit.train("classify", train, valid=valid[:100], out=run, epochs=1, preset="fast")
        model = glotfit.load(run, device="cpu", threads=1)
        deletion(model, texts)

        print("\n| Texts | Milliseconds a text | With --explain | Ratio |\n|---|---|---|---|")
        sample = jobs.spread(texts, LONE_TEXTS)
        for precision in ("auto", "int8"):
            cost(model, f"together, {precision}", [sample, sample], precision=precision)
            cost(model, f"one at a time, {precision}", [[text] for text in sample], precision=precision)


if __name__ == "__main__":
    main()
