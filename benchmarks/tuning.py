"""The best model in a budget: `tune`, beside the defaults and an Optuna search over the tuned `Trainer`.

Each time is that of a whole process. glotfit scores the test rows within its budget, and the peer after it.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import jobs, machine
from benchmarks.results import Result, Results, add_arguments

CONTENDERS = ("tune", "default", "optuna")
Splits = dict[str, list[jobs.Record]]


def banking77(shots: int, data: Path) -> Splits:
    def rows(name: str) -> list[jobs.Record]:
        texts, labels = (
            jobs.read_lines(data / "banking77_few" / name / file) for file in ("seq.in", "label")
        )
        return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]

    return {"train": rows(f"train_{shots}"), "test": rows("test")}


def sib200(data: Path) -> Splits:
    def rows(name: str) -> list[jobs.Record]:
        return [
            {"id": row["index_id"], "text": row["text"], "label": row["category"], "lang": path.parent.name}
            for path in sorted(data.glob(f"sib200/*/{name}.tsv"))
            for row in jobs.read_table(path, "\t")
        ]

    return {"train": rows("train"), "valid": rows("dev"), "test": rows("test")}


def jigsaw(data: Path) -> Splits:
    return {"train": jobs.jigsaw_rows(data), "test": jobs.jigsaw_rows(data, test=True)}


@dataclass(frozen=True)
class DataSet:
    splits: Callable[[Path], Splits]
    minutes: float
    score: str = "accuracy"


SETS = {
    "banking77_5": DataSet(partial(banking77, 5), 15),
    "sib200": DataSet(sib200, 30),
    "banking77_10": DataSet(partial(banking77, 10), 15),
    "jigsaw": DataSet(jigsaw, 30, "roc_auc"),
}


def contend(name: str, splits: Splits, minutes: float, threads: int | None) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        for split, rows in splits.items():
            jobs.write_records(Path(scratch, f"{split}.jsonl"), rows)
        command = [sys.executable, "-m", "benchmarks.contenders.searches", name, scratch, str(minutes)]
        measured = machine.measure(command, {"OMP_NUM_THREADS": str(threads)} if threads else None)
    return json.loads(measured.stdout.splitlines()[-1]) | {
        "seconds": measured.seconds,
        "disturbance": measured.disturbance,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["banking77_5", "sib200"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--minutes", type=float, help="the budget; by default each set's own")
    parser.add_argument("--threads", type=int, help="of each contender; by default all cores")
    add_arguments(parser, "tuning")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    print("| Data | Budget, minutes | Contender | Test score | Minutes | Trials | Start | Other load |")
    print("|---|---|---|---|---|---|---|---|")
    for set_name in args.sets:
        data_set = SETS[set_name]
        minutes = args.minutes or data_set.minutes
        for name in args.contenders:
            measure = partial(contend, name, data_set.splits(args.data), minutes, args.threads)
            result = saved.get(measure, data=set_name, contender=name, minutes=minutes, threads=args.threads)
            print(
                f"| {set_name} | {minutes:g} | {name} | {data_set.score} {result[data_set.score]:.3f} "
                f"| {result['seconds'] / 60:.1f} | {len(result['trials'])} | {result['model']} "
                f"| {result['disturbance']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
