"""8-bit training against floats: validation scores over paired seeds, for each kind of model.

The two runs of a seed have the same first weights, batches and dropout, so they differ only in their
products. The jobs are small, so that all of them take about an hour on one core. No test row is read.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import glotfit
from benchmarks import jobs, machine
from benchmarks.results import Result, Results, add_arguments
from glotfit.engine.task import Task
from glotfit.tasks.classify.task import Classify

Rows = tuple[list[Any], list[Any]]  # to train on, and to validate on
COMMENT_CHARACTERS = 160


@dataclass(frozen=True)
class Study:
    task: str
    score: str
    rows: Callable[[Path], Rows]  # from the data folder
    settings: dict[str, Any] = field(default_factory=dict)


def jigsaw(data: Path) -> Rows:
    rows = [row | {"text": row["text"][:COMMENT_CHARACTERS]} for row in jobs.jigsaw_rows(data)]
    return rows[:1120], rows[-1200:]


def sib200(data: Path) -> Rows:
    def rows(split: str) -> list[jobs.Record]:
        return [
            {"id": row["index_id"], "text": row["text"], "label": row["category"], "lang": path.parent.name}
            for path in sorted(data.glob(f"sib200/*/{split}.tsv"))
            for row in jobs.read_table(path, "\t")
        ]

    return jobs.spread(rows("train"), 1200), rows("dev")


def uner(data: Path) -> Rows:
    return jobs.uner_rows(data, "da", "train")[:1280], jobs.uner_rows(data, "da", "dev")


def swahili(data: Path) -> Rows:
    """English and Swahili, which the default model has yet to learn. Two in five pairs are held out."""
    english, swahili = (
        [
            row
            for name in ("train", "dev")
            for row in jobs.read_table(data / f"sib200/{lang}/{name}.tsv", "\t")
        ]
        for lang in ("eng_Latn", "swh_Latn")
    )
    pairs = [{"source": en["text"], "target": sw["text"]} for en, sw in zip(english, swahili, strict=True)]
    return [pair for index, pair in enumerate(pairs) if index % 5 >= 2], pairs[0::5] + pairs[1::5]


def multi30k(data: Path) -> Rows:
    def pairs(split: str, count: int) -> list[jobs.Record]:
        english, german = (jobs.read_lines(data / f"multi30k/{split}.{lang}") for lang in ("en", "de"))
        return [{"source": en, "target": de} for en, de in zip(english, german, strict=True)][:count]

    return pairs("train", 640), pairs("val", 256)


# The stock head starts from chance. A folded one starts as a probe, whose score would hide a poor training.
STUDIES = {
    "jigsaw": Study("classify", "roc_auc", jigsaw, {"head": "stock"}),
    "sib200": Study("classify", "accuracy", sib200, {"head": "stock"}),
    "uner": Study("tag", "f1", uner),
    "pairs": Study(
        "embed",
        "retrieval_accuracy",
        swahili,
        {"source_lang": "en", "target_lang": "sw", "lr": 1e-4, "max_length": 40},
    ),
    "translate": Study(
        "translate",
        "bleu",
        multi30k,
        {"model": "google-t5/t5-small", "source_lang": "en", "target_lang": "de", "beams": 1},
    ),
}


def train(study: Study, data: Path, seed: int, precision: str) -> Result:
    # A classifier's linear baseline would take half as long as its training.
    no_baseline = mock.patch.object(Classify, "with_baselines", Task.with_baselines)
    with tempfile.TemporaryDirectory() as scratch, no_baseline:
        train_rows, valid_rows = study.rows(data)
        metrics = glotfit.train(
            study.task,
            jobs.write_records(Path(scratch, "train.jsonl"), train_rows),
            valid=jobs.write_records(Path(scratch, "valid.jsonl"), valid_rows),
            out=Path(scratch, "run"),
            device="cpu",
            precision=precision,
            seed=seed,
            epochs=1,
            batch_size=16,
            **study.settings,
        ).metrics
    valid = metrics["valid"]
    return {
        "score": valid["overall"][study.score],
        "loss": valid["overall"].get("loss"),
        "start": (valid.get("baseline") or {}).get(study.score),
        "seconds": metrics["train"]["seconds"],
    }


def print_table(results: list[Result], floats: str) -> None:
    print(f"| Job | Score | {floats} | int8 | Mean difference | Its standard error | Loss: {floats}, int8 |")
    print("|---|---|---|---|---|---|---|")
    for name, study in STUDIES.items():
        sides = [
            [run for run in results if (run["job"], run["precision"]) == (name, precision)]
            for precision in (floats, "int8")
        ]
        differences = [ours["score"] - theirs["score"] for theirs, ours in zip(*sides, strict=False)]
        if len(differences) < 2:
            continue
        scores = [", ".join(f"{run['score']:.4g}" for run in side) for side in sides]
        losses = [f"{statistics.mean(run['loss'] for run in side):.4f}" for side in sides if side[0]["loss"]]
        error = statistics.stdev(differences) / len(differences) ** 0.5
        print(
            f"| {name} | {study.score} | {scores[0]} | {scores[1]} "
            f"| {statistics.mean(differences):+.4f} | {error:.4f} | {', '.join(losses)} |"
        )


def main() -> None:
    floats = "bf16" if machine.has_bf16() else "fp32"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--precisions", nargs="+", choices=(floats, "int8"), default=[floats, "int8"])
    add_arguments(parser, "precision")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    results = []
    for seed, name, precision in product(args.seeds, args.jobs, args.precisions):
        measure = partial(train, STUDIES[name], args.data, seed, precision)
        results.append(saved.get(measure, job=name, seed=seed, precision=precision))
        print(json.dumps(results[-1]), file=sys.stderr, flush=True)
    print_table(results, floats)


if __name__ == "__main__":
    main()
