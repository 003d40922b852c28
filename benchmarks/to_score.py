"""Does `--preset fast` reach the test score of the tuned `Trainer`'s epoch, in a share of its time?

`Trainer` runs first. glotfit then gets its share as `--max-minutes`, and each is scored once, at its end.
Both times run from reading the rows to the last step, so glotfit's includes fitting its first head.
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

# Of glotfit's time, this much goes to its steps. The rest is for loading and for the first head.
SHARE_OF_STEPS = 0.92


@dataclass(frozen=True)
class Race:
    rows: Callable[..., list[jobs.Record]]  # (data folder, test) -> the rows of that split
    score: str
    margin: float  # how far below the peer's score still counts


RACES = {"jigsaw": Race(jobs.jigsaw_rows, "roc_auc", 0.0), "sib200": Race(jobs.sib200_rows, "accuracy", 0.01)}


def contend(name: str, model: str, train: Path, *options: object) -> Result:
    with tempfile.TemporaryDirectory() as out:
        arguments = [name, "--model", model, "--train", train, "--out", out, *options]
        measured = machine.measure(
            [sys.executable, "-m", "benchmarks.contenders.to_score", *map(str, arguments)]
        )
    return json.loads(measured.stdout.splitlines()[-1]) | {"disturbance": measured.disturbance}


def race(name: str, args: argparse.Namespace, saved: Results, scratch: Path) -> str:
    """A row of the table."""
    score, margin = RACES[name].score, RACES[name].margin
    rows, test_rows = (RACES[name].rows(args.data, test) for test in (False, True))
    if args.rows:
        rows = jobs.spread(rows, args.rows)
        test_rows = jobs.spread(test_rows, args.rows)
    train = jobs.write_records(scratch / "train.jsonl", rows)
    test = jobs.write_records(scratch / "test.jsonl", test_rows)

    key = {"job": name, "model": args.model, "rows": args.rows, "peer_steps": args.peer_steps}
    measure = partial(contend, "trainer", args.model, train, "--test", test)
    if args.peer_steps:
        measure = partial(contend, "estimate", args.model, train, "--steps", args.peer_steps)
    peer = saved.get(measure, contender="trainer", **key)
    seconds = peer["seconds"] * args.share * SHARE_OF_STEPS
    measure = partial(contend, "glotfit", args.model, train, "--test", test, "--seconds", seconds)
    ours = saved.get(measure, contender="glotfit", share=args.share, **key)

    if args.peer_steps:
        peer_cells = f"about {peer['seconds']:.0f} | not measured"
        verdict = "unknown"
    else:
        peer_cells = f"{peer['seconds']:.0f} | {peer[score]:.3f}"
        verdict = "yes" if ours[score] >= peer[score] - margin else "no"
    return (
        f"| {name}, {score} | {peer_cells} | {ours['seconds']:.0f} | {ours[score]:.3f} "
        f"| {ours['epochs']:.2f} | {ours['seconds'] / peer['seconds']:.2f} | {verdict} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--model", default=jobs.MINILM)
    parser.add_argument("--share", type=float, default=0.2 if machine.has_bf16() else 0.3)
    parser.add_argument("--rows", type=int, help="use only so many rows of each split")
    parser.add_argument("--peer-steps", type=int, help="time only so many of Trainer's steps, with no score")
    add_arguments(parser, "to_score")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    print("| Job | Trainer: seconds | score | glotfit: seconds | score | epochs | Time ratio | Reached |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.jobs:
            print(race(name, args, saved, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
