"""Adding a class with 20 rows, and an entity type with 50 sentences, against training on all the data.

The class is one of SIB-200's seven topics, or one of Banking77's intents. The type is ORG in Universal NER's
Danish: the first model's sentences leave it untagged, and the 50 new ones tag nothing else. The run
"complete" has every type tagged in all of them.
"""

import argparse
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import glotfit
from benchmarks.jobs import read_table

NEW_ROWS = 20
NEW_SENTENCES = 50
OLD_SENTENCES = 1000
INTENTS = 30
SIB_LANGUAGES = ("eng_Latn", "deu_Latn", "tur_Latn", "zho_Hans")
Rows = list[dict[str, Any]]


@dataclass
class Job:
    task: str
    old: Rows
    new: Rows
    complete: Rows  # the same texts with all their labels
    scored_old: Rows  # of a classifier: without the new class
    scored: Rows


def class_job(train: Rows, scored: Rows, added: str) -> Job:
    old = [row for row in train if row["label"] != added]
    new = random.Random(0).sample([row for row in train if row["label"] == added], NEW_ROWS)
    return Job("classify", old, new, old + new, [row for row in scored if row["label"] != added], scored)


def sib(data: Path, split: str) -> Job:
    def rows(lang: str, name: str) -> Rows:
        table = read_table(data / "sib200" / lang / f"{name}.tsv", "\t")
        return [{"text": row["text"], "label": row["category"], "lang": lang} for row in table]

    scored = [row for lang in SIB_LANGUAGES for row in rows(lang, split)]
    return class_job(rows("eng_Latn", "train"), scored, added="sports")


def banking(data: Path, split: str) -> Job:
    def rows(name: str) -> Rows:
        table = read_table(data / "banking77" / f"{name}.csv")
        intents = sorted({row["category"] for row in table})[:INTENTS]
        return [
            {"text": row["text"], "label": row["category"]} for row in table if row["category"] in intents
        ]

    train = rows("train")
    scored = rows("test") if split == "test" else train[::5]
    del train[::5]
    return class_job(train, scored, added="card_arrival")


def danish(data: Path, split: str) -> Job:
    def rows(name: str) -> Rows:
        blocks = (data / "uner/da" / f"{name}.iob2").read_text(encoding="utf-8").strip().split("\n\n")
        sentences = [[line.split("\t") for line in block.splitlines() if line[0] != "#"] for block in blocks]
        return [{"tokens": [c[1] for c in cells], "tags": [c[2] for c in cells]} for cells in sentences]

    def only(rows: Rows, types: set[str]) -> Rows:
        return [row | {"tags": [tag if tag[2:] in types else "O" for tag in row["tags"]]} for row in rows]

    train = rows("train")
    random.Random(0).shuffle(train)
    old = train[:OLD_SENTENCES]
    new = [row for row in train[OLD_SENTENCES:] if "B-ORG" in row["tags"]][:NEW_SENTENCES]
    scored = rows(split)
    known = {"PER", "LOC"}
    return Job("tag", only(old, known), only(new, {"ORG"}), old + new, only(scored, known), scored)


JOBS: dict[str, Callable[[Path, str], Job]] = {"sib200": sib, "banking77": banking, "danish": danish}


def old_score(job: Job, run: Path) -> float:
    """Accuracy on the old classes' rows, or F1 over the old types' spans."""
    if job.task == "classify":
        return glotfit.evaluate(run, job.scored_old)["overall"]["accuracy"]
    known = {tag[2:] for row in job.old for tag in row["tags"]}
    counts = [own for name, own in glotfit.evaluate(run, job.scored)["by_type"].items() if name in known]
    right = sum(own["recall"] * own["spans"] for own in counts)
    found = sum(own["recall"] * own["spans"] / own["precision"] for own in counts if own["precision"])
    return 2 * right / (found + sum(own["spans"] for own in counts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--runs", nargs="+", default=["first", "all", "further"])
    parser.add_argument("--out", type=Path, help="keep the runs here, and reuse those that are there")
    args = parser.parse_args()

    job = JOBS[args.job](args.data, args.split)
    out = args.out or Path(tempfile.mkdtemp(prefix="glotfit-"))
    trainings = {
        "first": {"data": job.old},
        "all": {"data": job.old + job.new},
        "complete": {"data": job.complete},
        "further": {"data": job.new, "model": out / "first"},
    }
    for name in args.runs:
        run = out / name
        start = time.process_time()
        if not (run / "metrics.json").exists():
            glotfit.train(job.task, out=run, **trainings[name])
        line = f"{name}: {time.process_time() - start:.0f} CPU s; the old ones {old_score(job, run):.3f}"
        if name != "first":
            scores = glotfit.evaluate(run, job.scored)
            line += f"; all {scores['overall']['accuracy' if job.task == 'classify' else 'f1']:.3f}"
            by_label = scores.get("by_type") or scores["by_label"]
            added = {row["label"] for row in job.new} if job.task == "classify" else {"ORG"}
            line += f"; the new one's F1 {by_label[added.pop()]['f1']:.3f}"
        print(line, flush=True)
    if not args.out:
        shutil.rmtree(out)


if __name__ == "__main__":
    main()
